// Package reconcile copies, verifies and repairs a site's stores. Each job is a list of spans with checkpoints in the
// control table, so it resumes where it stopped and any number of workers can share it.
package reconcile

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// Worker runs jobs on a site.
type Worker struct {
	Control *control.Control
	// Stores is indexed by composite.Side. A store that the site does not have is nil.
	Stores [2]driver.Store
	// Tables are the old tables, which the Old store reads and scans too.
	Tables []driver.ForeignTable
	// Admits, if not nil, refuses a state that this worker's config does not fit.
	Admits func(phase.State) error
	// Schema returns the schema under a state.
	Schema func(phase.State) driver.Schema

	// Lanes is how many spans are worked on at once. Zero means DefaultLanes.
	Lanes int
	// Only, if not nil, picks the spans that this worker does. While others are left, a job ends with ErrPartial.
	Only func(driver.Span) bool
	// Rate limits the rows a second that this worker scans, unless it is 0 or the site has a Throttle.
	Rate   int64
	Limits Limits
	// Patience is how long a span may keep failing before the job gives it up. Zero means a minute.
	Patience time.Duration
	// Grace is how long a difference must last to count while trackers write. Zero means longer than any write attempt.
	Grace time.Duration
	// Report, if not nil, is called about once a second.
	Report func(Progress)

	// beforeCatchUp holds the plans that nobody was working on when CatchUp was first called.
	beforeCatchUp planIDs
}

// DefaultLanes keeps both stores busy from one small machine.
const DefaultLanes = 4

// Counts says what became of the events that a job read: Read = Written + Expired + Quarantined for a copy.
type Counts struct {
	Read        int64 `json:"read"`
	Written     int64 `json:"written"`
	Expired     int64 `json:"expired"`
	Quarantined int64 `json:"quarantined"`
	// Fingerprint sums the hashes of the quarantined rows.
	Fingerprint uint64 `json:"fingerprint,omitempty,string"`
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Read += other.Read
	c.Written += other.Written
	c.Expired += other.Expired
	c.Quarantined += other.Quarantined
	c.Fingerprint += other.Fingerprint
}

// Progress is how far a job has come, over all its workers.
type Progress struct {
	Job   string `json:"job"`
	Stage string `json:"stage"`
	Counts
	Spans     int `json:"spans"`
	SpansDone int `json:"spans_done"`
	// Scanned counts entries. Estimate is the stores' guess at how many there are, or 0 if they have none.
	Scanned  int64 `json:"scanned"`
	Estimate int64 `json:"estimate"`
	Workers  int   `json:"workers"`
	// Servers splits the spans and the entries up, by name.
	Servers []ServerProgress `json:"servers"`
	// Problem is why a span is failing, if one is.
	Problem string `json:"problem,omitempty"`
	// Waiting is why a worker yields, if one does.
	Waiting string `json:"waiting,omitempty"`
}

// authorise waits until the rule allows a job, and returns the state under which it did.
func (w *Worker) authorise(ctx context.Context, rule func(phase.State, []phase.Report) (phase.FencingToken, error)) (state phase.State, token phase.FencingToken, err error) {
	err = control.Patiently(ctx, func() (err error) {
		if state, err = w.Control.Advance(ctx); err != nil {
			return err
		}
		reports, err := w.Control.Reports(ctx)
		if err == nil && w.Admits != nil { // advancing may just have made a part required
			err = w.Admits(state)
		}
		if err == nil {
			token, err = rule(state, reports)
		}
		return err
	})
	return state, token, err
}
