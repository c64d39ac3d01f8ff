// Package job runs long scans of a store.
//
// A job splits the store into ranges, and goes over them in one or more stages. Any number of workers can share a stage.
// A worker takes a range under a lease, reads it a window at a time, and saves a checkpoint after each window, so an
// interrupted job resumes. All workers obey the site's throttle. The caller stores the list of ranges, and gives a
// Runner the function that handles the rows.
package job

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/crossfade/crossfade/internal/migration/period"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Range is the part of a job that one worker does at a time.
type Range struct {
	Side composite.Side `json:"side"`
	driver.Span
	// TailRows is set for the tail of an old table, which may never end. Its scan stops after that many rows.
	TailRows int64 `json:"tail_rows,omitempty"`
}

// Split cuts the wanted parts of a store into ranges. A larger store gets more of them, up to about most in all.
func Split(ctx context.Context, store driver.Store, side composite.Side, most int, wanted func(driver.Span) bool) ([]Range, error) {
	const fewest, rowsPerRange = 8, 5_000_000
	for parts := fewest; ; {
		spans, err := store.Split(ctx, parts)
		if err != nil {
			return nil, err
		}
		var ranges []Range
		var largest int64
		rowsByTable := map[string]int64{}
		for _, span := range spans {
			if wanted(span) {
				ranges = append(ranges, Range{Side: side, Span: span})
				rowsByTable[span.Name()] += span.Rows
				largest = max(largest, rowsByTable[span.Name()])
			}
		}
		needed := min(int(largest/rowsPerRange), most/max(len(rowsByTable), 1)) // each table gets that many
		if parts > fewest || needed <= parts {
			return ranges, nil
		}
		parts = needed
	}
}

// Stage is one pass over a job's ranges.
type Stage struct {
	// Job and Name are shown in reports of progress.
	Job, Name string
	Ranges    []Range
	// Table holds the leases, the throttle, and in Row the checkpoints.
	Table driver.Table
	Row   driver.Address
}

// Discard removes the stage's checkpoints.
func (s Stage) Discard(ctx context.Context) error {
	checkpoints, err := document.LoadAll[Checkpoint](ctx, s.Table, s.Row)
	for _, d := range checkpoints {
		_, deleteErr := d.Delete(ctx)
		err = errors.Join(err, deleteErr)
	}
	return err
}

// Checkpoint is how far one range has come in one stage.
type Checkpoint struct {
	Cursor  []byte `json:"cursor,omitempty"`
	Done    bool   `json:"done,omitempty"`
	Scanned int64  `json:"scanned"`
	Counts  Counts `json:"counts"`
	Fingerprints

	// Owner is the only worker that may store the checkpoint. It counts Beat up every second, and sets Heard by its own
	// clock. That is for reports, and keeps workers of release 0.1.0, which take no leases, away from the range.
	Owner   string    `json:"owner,omitempty"`
	Beat    int64     `json:"beat"`
	Heard   time.Time `json:"heard,omitzero"`
	Problem string    `json:"problem,omitempty"`
	Waiting string    `json:"waiting,omitempty"`
}

// Fingerprints is what the first scan of a verification keeps in a checkpoint. Other stages leave it empty.
type Fingerprints struct {
	// Sketch names the stored sketch of the range up to the checkpoint's cursor.
	Sketch string `json:"sketch,omitempty"`
	// Counted is how many rows the server said that a range of an old table had, before its scan.
	Counted int64 `json:"counted,omitempty"`
	// Erased counts the entries of erased users that the scan has met.
	Erased int64 `json:"erased,omitempty"`
	// Oldest is the time of the oldest row that the scan has met in a range of an old table.
	Oldest *int64 `json:"oldest,omitempty"`
	// Skipped holds the times of the live entries that the scan has left to a follow-up.
	Skipped period.Set `json:"skipped,omitempty"`
}

// loadCheckpoints returns a document for each range, also for those that nobody has begun.
func (s Stage) loadCheckpoints(ctx context.Context) ([]*document.Document[Checkpoint], error) {
	stored, err := document.LoadAll[Checkpoint](ctx, s.Table, s.Row)
	all := make([]*document.Document[Checkpoint], len(s.Ranges))
	for index := range all {
		all[index] = document.New[Checkpoint](s.Table, s.Row, strconv.Itoa(index))
	}
	for _, d := range stored {
		if index, err := strconv.Atoi(d.Field); err == nil && index < len(all) {
			all[index] = d
		}
	}
	return all, err
}
