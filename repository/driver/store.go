// Package driver is the contract that a back end implements: Store, a sorted set of entries, and Table, a small
// wide-row map. Programs that only write and read events use package repository.
package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/events"
)

// Errors that callers can test for. Any other error from a store means that it failed for now: a write may or may
// not have happened, and repeating it is safe.
var (
	// ErrInvalid marks a request that can never succeed: a bad event, cursor or range.
	ErrInvalid = errors.New("invalid request")
	// ErrNotInitialised marks a store that has not been set up.
	ErrNotInitialised = errors.New("store is not initialised")
	// ErrNoTables is the ErrNotInitialised of a back end whose tables do not exist.
	ErrNoTables = fmt.Errorf("%w, as its tables do not exist", ErrNotInitialised)
	// ErrDamaged marks a row that was altered after it was stored.
	ErrDamaged = errors.New("its content does not match its digest")
	// ErrNewerFormat marks data that a later release wrote.
	ErrNewerFormat = errors.New("stored format is newer than this release")
)

// Row is one immutable version of an event. Its key holds a digest of the other fields.
type Row struct {
	Key        events.Key
	Type       string
	Retracted  bool
	Attributes events.Attributes
}

// NewRow returns the row that holds e.
func NewRow(e *events.Event) Row {
	return Row{Key: e.Key(), Type: e.Type, Retracted: e.Retracted, Attributes: e.Attributes}
}

// Event is the inverse of NewRow.
func (r *Row) Event() events.Event {
	return events.Event{
		ID: r.Key.ID, UserID: r.Key.UserID, Time: time.UnixMicro(r.Key.Time).UTC(), Version: r.Key.Version,
		Type: r.Type, Retracted: r.Retracted, Attributes: r.Attributes,
	}
}

// Intact reports whether the content is what the key was made from.
func (r *Row) Intact() bool {
	difference := events.Digest(r.Type, r.Retracted, r.Attributes) ^ r.Key.Digest
	return difference == 0 || difference == foreignDigest
}

// Readable returns ErrDamaged if the row, read from the named store, is not what was stored under its key.
func (r *Row) Readable(store string) error {
	if r.Intact() {
		return nil
	}
	return fmt.Errorf("event %q of user %q is damaged in %s: %w", r.Key.ID, r.Key.UserID, store, ErrDamaged)
}

// WellFormed reports whether the row has the form of an event, even if it was altered.
func (r *Row) WellFormed() bool {
	return r.Intact() || (r.Type != "" && jsontext.Value(r.Attributes.JSON()).IsValid())
}

// Limits of a Partition's fields, in bytes.
const (
	MaxIndexNameBytes  = 64
	MaxIndexValueBytes = 255
)

// Partition names a list of rows: a user's history, or the rows with one value in one index.
type Partition struct {
	Index string // empty for a history
	Value string // the user id, or the indexed value; never empty
}

// History returns the partition that holds all of a user's rows.
func History(userID string) Partition { return Partition{Value: userID} }

// IsHistory tells a user's history from a lookup.
func (p Partition) IsHistory() bool { return p.Index == "" }

// Entry is a row's place in one partition. Entries of the same row share the Row, which nobody may change.
type Entry struct {
	Partition Partition
	*Row
}

// Batch is one write.
type Batch struct {
	// Entries holds every entry of each row together, the history first.
	Entries []Entry
	// Retention, if not zero, lets the store drop a row that long after its event's time, and never sooner.
	Retention time.Duration
	// Remove holds intact entries to delete in the same write, those of each row together. None is also in Entries.
	Remove []Entry
	// AsOf, if not zero, is when the batch was known to be right, by the store's Clock. Cassandra orders the batches that
	// write or remove one entry by it, so that a copy which arrives late cannot undo a removal. Other stores ignore it.
	AsOf time.Time
}

// Changed returns the entries that the batch adds or removes. The caller must not change the slice.
func (b Batch) Changed() []Entry {
	if len(b.Remove) == 0 {
		return b.Entries
	}
	return slices.Concat(b.Entries, b.Remove)
}

// Range selects up to Limit rows with From <= key < Before, counting down from Before.
type Range struct {
	From, Before events.Key
	Limit        int
	// Audit leaves out a row that lies in the range, but that paging through the whole partition would not reach.
	Audit bool
}

// Everything returns the range of all keys.
func Everything(limit int) Range {
	return Range{From: events.Key{Time: math.MinInt64}, Before: events.Key{Time: math.MaxInt64}, Limit: limit}
}

// Only returns the range that holds just key.
func Only(key events.Key) Range { return Range{From: key, Before: key.Next(), Limit: 1} }

// Contains reports whether key lies in r.
func (r Range) Contains(key events.Key) bool {
	return key.Compare(r.From) >= 0 && key.Compare(r.Before) < 0
}

// BoundIn returns a bound that cuts one user's history in the same place, for a store that does not compare users there.
func BoundIn(userID string, bound events.Key) events.Key {
	switch {
	case bound.UserID < userID:
		return bound.Floor()
	case bound.UserID > userID:
		return events.Key{Time: bound.Time, ID: bound.ID + "\x00"}
	}
	return bound
}

// PageBytes is the amount of row content past which a store should end a Slice or a ScanPage early.
const PageBytes = 8 << 20

// Slice is the answer to a Read.
type Slice struct {
	Rows []Row // greatest key first, no key twice
	// More is false only if the range holds nothing further. If it is true, Rows is not empty.
	More bool
	// Store is the name of the store that answered.
	Store string
}

// ReadWriter is the part of a store that serves live traffic. Its methods are safe for concurrent use.
type ReadWriter interface {
	// Put adds and removes entries. If the partition has the key already, the entry replaces that row if it is damaged.
	// When it returns nil they are durable and every later Read sees them. It takes a batch of any size and does not change it.
	Put(ctx context.Context, batch Batch) error
	// Read returns rows of one partition. A row whose content cannot be decoded comes back with only its key.
	// It charges BudgetOf(ctx) for the rows that it keeps.
	Read(ctx context.Context, partition Partition, r Range) (Slice, error)
}

// Span is a part of a store that can be scanned on its own. Checkpoints keep it as JSON.
type Span struct {
	// Server and Table say where the span lies, for progress reports and for limiting a job.
	Server string `json:"server,omitempty"`
	Table  string `json:"table"`
	// Lookups is set if the span holds lookup entries. Otherwise it holds histories.
	Lookups bool `json:"lookups,omitempty"`
	// KeysOnly is set if the entries come without content, because the store keeps that once, in the history.
	KeysOnly bool `json:"keys_only,omitempty"`
	// Foreign is set for a span of a user's own table, which has no lookup entries and is never written.
	Foreign bool `json:"foreign,omitempty"`
	// Bounds means something only to the store that made the span.
	Bounds []byte `json:"bounds,omitempty"`
	// Rows is an estimate, or zero if the store has none.
	Rows int64 `json:"rows,omitempty"`
	// PageBytes, if not zero, asks one Scan for a smaller page than usual, as over a slow link. Checkpoints leave it out.
	PageBytes int `json:"-"`
	// Since, if positive, lets one Scan leave out the entries before that Unix microsecond. Set it to the retention's
	// cutoff, since Cassandra is slow to skip expired rows. Checkpoints leave it out.
	Since int64 `json:"-"`
}

// PageSize returns the bytes past which a Scan of the span should end its page.
func (s Span) PageSize() int { return min(cmp.Or(s.PageBytes, PageBytes), PageBytes) }

// Name returns server/table, or just the table where there is no server.
func (s Span) Name() string { return strings.TrimPrefix(s.Server+"/"+s.Table, "/") }

// ScanPage is the answer to a Scan.
type ScanPage struct {
	Entries []Entry // in no promised order; may be empty before the end
	// Rejected lists the rows of a Foreign span that cannot be events.
	Rejected []Rejected
	// Erased holds the entries of erased users, which a filter has taken out of Entries. A back end leaves it empty.
	Erased []Entry
	// Unreachable holds the lookup entries that Read could not reach, such as those of a dropped index with buckets.
	// Their partitions suit only Erase.
	Unreachable []Entry
	// Next continues the scan, in any process. It is nil at the end of the span.
	Next []byte
}

// Store is a back end: a sorted set of entries. It knows nothing of versions, cursors or what is indexed.
type Store interface {
	ReadWriter
	// Name is "mysql", "cassandra" or "embedded".
	Name() string
	// Split returns spans that do not overlap and together cover every possible entry, about parts for each table.
	Split(ctx context.Context, parts int) ([]Span, error)
	// Scan returns the next few thousand entries of a span, from its start if cursor is nil. A whole scan returns every
	// entry that existed from its start to its end, except a lookup entry that the store knows Read could not reach.
	Scan(ctx context.Context, span Span, cursor []byte) (ScanPage, error)
	// Delete removes entries by partition and key. A later Put brings them back.
	Delete(ctx context.Context, entries []Entry) error
	// Erase removes all entries in the extents, those of lookups first, and keeps no trace of their content.
	// It takes any number of extents, and may be repeated. A later Put brings the entries back.
	Erase(ctx context.Context, extents []Extent) error
}

// TimeScanner is a Store that finds the rows of a period without scanning all others.
type TimeScanner interface {
	// Period returns spans of the history entries with from <= time <= through, in Unix microseconds.
	Period(from, through int64) []Span
}

// Purger is a Store that does not drop expired rows by itself.
type Purger interface {
	// Purge removes the entries older than before, in small steps that leave room for live traffic.
	Purge(ctx context.Context, before time.Time) (rows int64, err error)
}

// OwnStore is a Store with both optional abilities, as MySQL and the embedded store are.
type OwnStore interface {
	Store
	TimeScanner
	Purger
}

// EachRow calls visit for every row in a range of one partition, greatest key first, until it returns false.
// The range's Limit is the size of each read.
func EachRow(ctx context.Context, store ReadWriter, partition Partition, r Range, visit func(*Row) bool) error {
	for {
		slice, err := store.Read(ctx, partition, r)
		if err != nil {
			return err
		}
		for i := range slice.Rows {
			if !visit(&slice.Rows[i]) {
				return nil
			}
			r.Before = slice.Rows[i].Key
		}
		if !slice.More {
			return nil
		}
	}
}

// EachPage scans the whole of a span.
func EachPage(ctx context.Context, store Store, span Span, visit func([]Entry) error) error {
	var cursor []byte
	for {
		page, err := store.Scan(ctx, span, cursor)
		if err != nil {
			return err
		}
		if err := visit(page.Entries); err != nil {
			return err
		}
		if page.Next == nil {
			return nil
		}
		cursor = page.Next
	}
}

// Budget limits the memory that the reads of one request take. Its methods are called concurrently.
type Budget interface {
	// Hold counts more bytes. If they do not fit, it cancels the request's context and returns the cause, so that
	// the failure is not blamed on the store. It never waits, since its caller may hold a connection.
	Hold(bytes int) error
	Release(bytes int)
}

type budgetKey struct{}

// WithBudget returns a context whose reads count against budget.
func WithBudget(ctx context.Context, budget Budget) context.Context {
	return context.WithValue(ctx, budgetKey{}, budget)
}

// BudgetOf returns the budget that a store's Read charges for each row as it keeps it. By default there is no limit.
func BudgetOf(ctx context.Context) Budget {
	if budget, ok := ctx.Value(budgetKey{}).(Budget); ok {
		return budget
	}
	return unlimited{}
}

type unlimited struct{}

func (unlimited) Hold(int) error { return nil }
func (unlimited) Release(int)    {}

// rowOverhead is about what a row takes beside its texts.
const rowOverhead = 128

// Size is about the memory that the row takes.
func (r *Row) Size() int {
	return rowOverhead + len(r.Key.ID) + len(r.Key.UserID) + len(r.Type) + len(r.Attributes.JSON())
}
