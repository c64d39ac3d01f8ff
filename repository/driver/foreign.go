package driver

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
)

// foreignDigest is mixed into the digest of a row from a user's own table. Every copy of the row thus shows where it
// came from, without an extra column. Keys hold it, so it must never change.
const foreignDigest = 0x6f6c645f7461626c

// NewForeignRow returns the row for an event that was read from a user's own table.
func NewForeignRow(e *events.Event) Row {
	row := NewRow(e)
	row.Key.Digest ^= foreignDigest
	return row
}

// Foreign reports whether the row is an intact copy of one in a user's own table. The marker of such a row is not.
func (r *Row) Foreign() bool {
	return !r.Key.Marker && events.Digest(r.Type, r.Retracted, r.Attributes)^foreignDigest == r.Key.Digest
}

// Rejected is a row of a user's own table that cannot be an event.
type Rejected struct {
	Row   string `json:"row"` // server/table/primary key
	Cause string `json:"cause"`
}

// ForeignTable is a user's own table on one server. It is only ever read, and its application may still change it.
// Its rows are made by NewForeignRow, and its spans are Foreign. Its methods fail with ErrTableGone while it does not exist.
type ForeignTable interface {
	// Name returns server/table.
	Name() string
	// Read is Store.Read. It leaves out rejected rows, and finds nothing in an index whose field the table lacks.
	Read(ctx context.Context, partition Partition, r Range) (Slice, error)
	// Split and Scan are those of Store. They use the server's replica, if it has one.
	Split(ctx context.Context, parts int) ([]Span, error)
	Scan(ctx context.Context, span Span, cursor []byte) (ScanPage, error)
	// Count counts a span's rows, rejected ones included, without the paging that Scan relies on.
	Count(ctx context.Context, span Span) (int64, error)
	// Holds returns, for each copy whose row the primary still has, however it has changed, that row as it is now.
	// That is nil if the row is no longer an event. It asks for many copies with each query.
	Holds(ctx context.Context, copies []events.Key) (map[events.Key]*Row, error)
	// Traits asks no server.
	Traits() ForeignTraits
	// Mark cheaply describes the table now, on the primary. It returns once the replica has caught up with that.
	Mark(ctx context.Context) (Mark, error)
	// ChangedSince reports whether a row is seen to have been inserted, updated or deleted since the mark was taken.
	ChangedSince(ctx context.Context, mark Mark) (bool, error)
	// Tail returns a span of the rows, on the primary, whose increasing column lies above the mark's less an overlap,
	// since values commit out of order. It fails with ErrInvalid if the table has no such column, or was altered since.
	// The tail since a nil mark is the whole table.
	Tail(ctx context.Context, since Mark) (Span, error)
	// ReplicaLag is zero without a replica, and an error if replication has stopped.
	ReplicaLag(ctx context.Context) (time.Duration, error)
}

// ForeignTraits is what a table's mapping says about the copies of its rows.
type ForeignTraits struct {
	// PurgedAfter, if not zero, is the age from which deleting a row is housekeeping.
	PurgedAfter time.Duration
	// AppendOnly is the owner's promise that rows are never updated or deleted.
	AppendOnly bool
	// IDColumn is set if ids come from a column. Otherwise they start with the table's name.
	IDColumn bool
	// Type is that of every row, or empty if it comes from a column.
	Type string
}

// Mark means something only to the table that made it. Checkpoints keep it.
type Mark []byte

// ErrTableGone means that the primary has answered, and has no such table. A failure or a denial never counts as that.
var ErrTableGone = errors.New("the table does not exist")

// ForeignTables is a user's own tables, which may come and go.
type ForeignTables interface {
	// List returns those that exist now. If a server fails, it returns the tables of the others with the error.
	List(ctx context.Context) ([]ForeignTable, error)
	// Candidates is a cheaper List, which may also return tables that are gone.
	Candidates(ctx context.Context) ([]ForeignTable, error)
	// Named returns the table server/table if that name is mapped, whether the table exists or not.
	Named(name string) (ForeignTable, bool)
}

// FixedTables is ForeignTables that neither come nor go.
type FixedTables []ForeignTable

// List returns them all.
func (f FixedTables) List(context.Context) ([]ForeignTable, error) { return slices.Clone(f), nil }

// Candidates returns them all.
func (f FixedTables) Candidates(ctx context.Context) ([]ForeignTable, error) { return f.List(ctx) }

// Named finds one.
func (f FixedTables) Named(name string) (ForeignTable, bool) {
	for _, table := range f {
		if table.Name() == name {
			return table, true
		}
	}
	return nil, false
}
