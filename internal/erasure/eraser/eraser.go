// Package eraser removes what is stored of erased users, and keeps a receipt of each request.
//
// A request is stored first, with its users in chunks. Each chunk is surveyed and added to the list of erasures, which
// hides it. Then each place removes one chunk after another, at its own pace, and a chunk is deleted once all have done so.
// Last, a sweep that all waiting requests share scans every store for what no history led to.
// Every step may be repeated, so any process can go on from what is stored.
package eraser

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

var (
	// ErrUnknown means that no erasure has the id.
	ErrUnknown = errors.New("there is no erasure with that id")
	// ErrNotSuppressed is the answer to Unsuppress for a user whose new events are stored already.
	ErrNotSuppressed = errors.New("that user is not suppressed")
)

// Eraser is one process's handle on a site's erasures. Its methods are safe for concurrent use.
type Eraser struct {
	Control *control.Control
	// Stores returns the site's stores and pods under a state, without the filter.
	Stores func(phase.State) []Store
	// OldTables lists the old tables, without the filter. It is nil if none is mapped.
	OldTables func(context.Context) ([]OldTable, error)
	Holders   []erasure.Holder
	// Served are those of the holders that trackers read past the filter. They are emptied before the stage Hidden too.
	Served  []erasure.Holder
	Kept    Kept
	Rollups Rollups
	Schema  func(phase.State) driver.Schema
	// Remains says what Crossfade cannot remove from this site, apart from the rows of old tables.
	Remains func(phase.State) []string
	// CheckConfig fails if the site has a place that this process does not know of. Removal is then left to others.
	CheckConfig func(context.Context) error
	// Actor stands in for a Request's.
	Actor string
	// Former is the table that held the control state before MySQL was retired, if the config still has it.
	Former driver.Table

	// Pace is that of all work but the survey of a few users.
	Pace job.Pace
	// Report, if not nil, is told of progress from one goroutine at a time.
	Report func(Progress)

	formerTried atomic.Int64 // when Former was last searched, in Unix seconds
}

// Store is a store, or one pod's copy of it.
type Store struct {
	// Place names it in receipts.
	Place string
	driver.Store
	Side composite.Side
	// Complete is set if it holds every event that is served.
	Complete bool
	// Check, if not nil, fails unless the store may be used. Store may then be nil.
	Check func(context.Context) error
}

// OldTable is a table that only its owner may change.
type OldTable interface {
	driver.ForeignTable
	// Deletion returns the statement that deletes a user's rows, and counts them.
	Deletion(ctx context.Context, userID string) (statement string, rows int64, err error)
}

// Kept is the copies of deleted rows. In Cassandra, the tombstones of their entries still hold their bodies.
type Kept struct {
	// Holder names the holder that has them.
	Holder string
	// Each visits those of some users, or with no users all.
	Each func(ctx context.Context, userIDs []string, visit func([]driver.Row) error) error
}

// Rollups is a rollup.Hook's Mark, and rollup.InUse.
type Rollups struct {
	Mark  func(context.Context, []driver.Entry) error
	InUse func(context.Context) (bool, error)
}

// Progress is how far one step has come. Total is zero if it is not known.
type Progress struct {
	Step        string
	Done, Total int64
	Waiting     string
}

func (e *Eraser) report(p Progress) {
	if e.Report != nil {
		e.Report(p)
	}
}

// Request asks for an erasure.
type Request struct {
	// Users is read once, and may repeat an id. An error refuses the whole request.
	Users iter.Seq2[string, error]
	// Suppress also drops the users' later events.
	Suppress bool
	// DryRun only surveys.
	DryRun bool
	// Actor and Reason go into the receipt and the history. An id that they quote is taken out.
	Actor, Reason string

	// Statement, if not nil, receives the statements for old tables, which otherwise go into the receipt.
	Statement func(Statement) error
	// NotFound, if not nil, receives each user of whom nothing was found.
	NotFound func(userID string)
}

// Users returns some ids as a Request takes them.
func Users(ids ...string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, id := range ids {
			if !yield(id, nil) {
				return
			}
		}
	}
}
