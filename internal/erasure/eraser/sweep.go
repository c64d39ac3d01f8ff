package eraser

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// After a sweep, the next waits a second for each restRate entries that it scanned, up to longestRest.
	restRate    = 20_000
	longestRest = 12 * time.Hour
	// mostRanges bounds the checkpoints of one store, and mostSwept the requests of one sweep.
	mostRanges = 256
	mostSwept  = 50_000
)

// sweep is the scan that is under way, or else says when the next may begin.
type sweep struct {
	ID string `json:"id,omitempty"`
	// Requests were removed before it began.
	Requests []string `json:"requests,omitempty"`
	// Epoch is the state's. The ranges count only while that stays the same.
	Epoch   int64                  `json:"epoch,omitempty"`
	Ranges  map[string][]job.Range `json:"ranges,omitempty"`
	Done    []string               `json:"done,omitempty"` // places
	Scanned int64                  `json:"scanned,omitempty"`
	Removed int64                  `json:"removed,omitempty"`
	Problem string                 `json:"problem,omitempty"`

	RestUntil time.Time `json:"rest_until,omitzero"`
}

type sweepDocument = document.Document[sweep]

func (e *Eraser) loadSweep(ctx context.Context) (*sweepDocument, error) {
	return document.Load[sweep](ctx, e.Control.CurrentTable(), family.ErasureSweep.Row(""), "sweep")
}

// Sweep runs or resumes a sweep to its end, if a request waits for one and no other process is at it.
// It does nothing during the rest that follows the last one. Trackers call it every second.
func (e *Eraser) Sweep(ctx context.Context) error { return e.sweep(ctx, true) }

func (e *Eraser) sweep(ctx context.Context, rests bool) error {
	isDue := func(d *sweepDocument) bool { // a rest that is too long was timed by a wrong clock
		left := time.Until(d.Value.RestUntil)
		return !rests || left <= 0 || left > longestRest
	}
	d, err := e.loadSweep(ctx)
	if err != nil || !isDue(d) {
		return err
	}
	if waiting, err := d.Table.Slice(ctx, unsweptRow, "", 1); err != nil || (len(waiting) == 0 && d.Value.ID == "") {
		return err
	}
	if err := e.CheckConfig(ctx); err != nil {
		return err
	}
	return lease.Named(d.Table, "erasure sweep", leaseTTL).Do(ctx, func(ctx context.Context) error {
		state, err := e.Control.State(ctx)
		if err == nil {
			err = d.Reload(ctx)
		}
		if err != nil || !isDue(d) {
			return err
		}
		r := e.newRun(state)
		defer r.close()
		err = r.sweep(ctx, d)
		if err != nil && ctx.Err() == nil && d.Reload(ctx) == nil && d.Value.Problem != err.Error() {
			d.Value.Problem = err.Error()
			_ = save(ctx, d) // the caller reports the failure too
		}
		return err
	})
}

func (r *run) sweep(ctx context.Context, d *sweepDocument) error {
	s := &d.Value
	if s.ID == "" || s.Epoch != r.state.Epoch {
		if err := r.beginSweep(ctx, d); err != nil {
			return err
		}
	}
	// The sweep erases for every request, so none may still be waiting for a tracker to hide its rows.
	list, err := r.Control.Erasures().Refresh(ctx)
	if err == nil {
		err = r.Control.Erasures().Await(ctx, list.Len())
	}
	if err != nil {
		return err
	}
	once := func(place string, work func() (int64, error)) error {
		if slices.Contains(s.Done, place) {
			return nil
		}
		removed, err := work()
		if err != nil {
			return fmt.Errorf("sweep %s: %w", place, err)
		}
		s.Done, s.Removed, s.Problem = append(s.Done, place), s.Removed+removed, ""
		return save(ctx, d)
	}
	var failures error
	for _, store := range r.stores {
		failures = errors.Join(failures, once(store.Place, func() (int64, error) { return r.sweepStore(ctx, d, store, list) }))
	}
	if failures != nil {
		return failures
	}
	if err := discardCheckpoints(ctx, d); err != nil { // their cursors may hold an erased row's key
		return err
	}
	for _, holder := range r.Holders {
		failures = errors.Join(failures, once(holder.Name(), func() (int64, error) { return r.eraseHeld(ctx, holder, nil) }))
	}
	if failures != nil {
		return failures
	}
	return r.endSweep(ctx, d)
}

func (r *run) beginSweep(ctx context.Context, d *sweepDocument) error {
	if err := discardCheckpoints(ctx, d); err != nil {
		return err
	}
	var requests []string
	err := driver.EachCell(ctx, d.Table, unsweptRow, "", func(cell driver.Cell) error {
		requests = append(requests, cell.Field)
		return nil
	})
	if err != nil {
		return err
	}
	d.Value = sweep{ID: rand.Text(), Requests: requests[max(len(requests)-mostSwept, 0):], Epoch: r.state.Epoch}
	return save(ctx, d)
}

func stageOf(d *sweepDocument, place string) job.Stage {
	return job.Stage{Job: "sweep", Name: place, Ranges: d.Value.Ranges[place], Table: d.Table, Row: family.SweepCheckpoints.Row(d.Value.ID + " " + place)}
}

func discardCheckpoints(ctx context.Context, d *sweepDocument) error {
	for place := range d.Value.Ranges {
		if err := stageOf(d, place).Discard(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) sweepStore(ctx context.Context, d *sweepDocument, store Store, list *erasure.List) (removed int64, err error) {
	if err := store.check(ctx); err != nil {
		return 0, err
	}
	s := &d.Value
	if s.Ranges[store.Place] == nil {
		ranges, err := job.Split(ctx, store, store.Side, mostRanges, func(driver.Span) bool { return true })
		if err != nil {
			return 0, err
		}
		if s.Ranges == nil {
			s.Ranges = map[string][]job.Range{}
		}
		s.Ranges[store.Place] = ranges
		if err := save(ctx, d); err != nil {
			return 0, err
		}
	}
	scanned := withUnreachable{store.Store}
	runner := &job.Runner{Stage: stageOf(d, store.Place), Stores: []driver.Store{scanned, scanned}, Yield: r.Pace.Yield}
	runner.Options = job.Options{Parallel: 2, Rate: r.Pace.Rate, RetryFor: 5 * time.Second, Report: func(p job.Progress) {
		r.report(Progress{Step: "sweeping " + store.Place, Done: int64(p.SpansDone), Total: int64(p.Spans), Waiting: p.Waiting})
	}}
	runner.Check = func(ctx context.Context) error {
		state, err := r.Control.State(ctx)
		if err == nil && (state.Epoch != r.state.Epoch || state.Retired != r.state.Retired) {
			return fmt.Errorf("%w, as the phase has changed", job.ErrRestart)
		}
		return err
	}
	var advanced sync.Once
	runner.Handle = func(ctx context.Context, _ job.Range, w job.Window) (job.Counts, error) {
		counts, err := r.sweepWindow(ctx, store, list, w.Entries)
		if err == nil {
			advanced.Do(func() { err = clearProblem(ctx, d) })
		}
		return counts, err
	}
	_, progress, err := runner.Run(ctx)
	if err == nil {
		s.Scanned += progress.Scanned
	}
	return progress.Written, err
}

// clearProblem keeps a scan that has resumed, and may take hours, from counting as stuck.
func clearProblem(ctx context.Context, d *sweepDocument) error {
	if d.Value.Problem == "" {
		return nil
	}
	d.Value.Problem = ""
	return save(ctx, d)
}

func (r *run) sweepWindow(ctx context.Context, store Store, list *erasure.List, entries []driver.Entry) (job.Counts, error) {
	covered := slices.DeleteFunc(entries, func(entry driver.Entry) bool { return !list.Covers(entry.Key) })
	if len(covered) == 0 {
		return job.Counts{}, nil
	}
	var lookups []driver.Entry
	for _, entry := range covered {
		if entry.Partition.IsHistory() { // MySQL's lookups cannot be read without it
			_, own := r.place(list, []driver.Row{*entry.Row})
			lookups = append(lookups, own...)
		} else {
			lookups = append(lookups, entry)
		}
	}
	return job.Counts{Written: int64(len(covered))}, r.erase(ctx, store, lookups, erasure.Extents(list, slices.Concat(covered, lookups)))
}

// withUnreachable also scans the entries that no read leads to.
type withUnreachable struct{ driver.Store }

func (s withUnreachable) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	page, err := s.Store.Scan(ctx, span, cursor)
	page.Entries = append(page.Entries, page.Unreachable...)
	return page, err
}

func (r *run) endSweep(ctx context.Context, d *sweepDocument) error {
	for _, id := range d.Value.Requests {
		closed, err := document.Load[Receipt](ctx, d.Table, receiptsRow, id)
		if err != nil {
			return err
		}
		if !closed.Exists() { // it is about to be stored, and will wait for the next sweep
			continue
		}
		if receipt := closed.Value; receipt.Stage != Done {
			receipt.Stage, receipt.Done, receipt.Swept = Done, now(), d.Value.Removed
			if err := setCell(ctx, d.Table, receiptsRow, id, receipt); err != nil {
				return err
			}
		}
		if err := d.Table.Remove(ctx, unsweptRow, id); err != nil {
			return err
		}
	}
	d.Value = sweep{RestUntil: now().Add(min(time.Duration(d.Value.Scanned/restRate)*time.Second, longestRest))}
	return save(ctx, d)
}
