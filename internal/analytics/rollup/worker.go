package rollup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

// Site is what a worker needs of the process that it runs in. Session implements it.
type Site interface {
	// Table returns the current control table.
	Table() driver.Table
	// State returns the control state that the process has adopted.
	State() phase.State
	// Ready returns nil if the process can read events, and so may take on work.
	Ready() error
	// Events returns the store that holds every acknowledged event.
	Events() driver.Store
	// Schema counts an index as Building until every tracker would find the same events in it.
	Schema() driver.Schema
	// Place returns this worker's position among the live ones, or -1. A wrong answer only wastes or delays work.
	Place(ctx context.Context) (index, of int, err error)
	// Announce returns once every writer reads the catalog again before it acknowledges a write.
	Announce(ctx context.Context, action string) error
	// MarkOldRows returns once the changes to the old tables so far are marked, or have led to a refresh.
	MarkOldRows(ctx context.Context) error
}

// Worker computes the buckets that are marked, and builds new rollups. Any number may work on a site.
type Worker struct {
	// Rows counts the rows that were read, and Changes the changes to a series that were made from them.
	Rows, Changes atomic.Int64

	site          Site
	watcher       *Watcher // nil without old tables
	tables        Tables
	load          *LoadMeter
	writersDiedBy time.Time
	now           func() time.Time

	failures  failures
	whileBusy sync.Mutex      // held by the one piece of work that goes on while ingest is busy
	locks     [256]sync.Mutex // by key, so that a busy series' new events do not keep conflicting with its late ones
}

// Run works until ctx ends. It reports failures and goes on.
func (w *Worker) Run(ctx context.Context, report func(error)) {
	// This comes first, or work would build on buckets that a restore has taken back in time.
	if err := w.checkRestore(ctx); err != nil && ctx.Err() == nil {
		report(err)
	}
	var tasks []periodic.Task
	every := func(interval time.Duration, do func(context.Context) error) {
		tasks = append(tasks, periodic.Task{Do: do, Interval: interval, AfterFailure: time.Second, Report: func(err error) {
			if !errors.Is(err, errIdle) {
				report(err)
			}
		}})
	}
	for id := range queueCount {
		c := &consumer{Worker: w, queue: id}
		every(queueSettings[id].poll, func(ctx context.Context) error {
			_, err := c.work(ctx)
			return err
		})
	}
	every(time.Second, func(ctx context.Context) error { return w.repair(ctx, false) })
	every(time.Second, func(ctx context.Context) error { return w.lead(ctx, report) })
	if w.watcher != nil {
		for _, follower := range w.watcher.Followers() {
			tasks = append(tasks, follower.Task(report))
		}
	}
	periodic.Run(ctx, tasks...)
}

const pollEvery = 5 * time.Second

// lead does the work that needs only one tracker, if no other holds the lease for it. It gives the lease up
// when this tracker is no longer ready, or the control state has moved to another table.
func (w *Worker) lead(ctx context.Context, report func(error)) error {
	if w.site.Ready() != nil {
		return nil
	}
	table := w.table()
	return lease.Named(table, "rollup-leader", phase.LeaseTime).Do(ctx, func(ctx context.Context) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		upkeep := func(ctx context.Context) error {
			if w.site.Ready() != nil || w.table() != table {
				stop()
				return nil
			}
			return errors.Join(w.checkRestore(ctx), w.upkeep(ctx, false), w.drainSpool(ctx))
		}
		build := func(ctx context.Context) error { return w.build(ctx, w.resting) }
		periodic.Run(ctx,
			periodic.Task{Do: upkeep, Interval: time.Second, Report: report},
			periodic.Task{Do: build, Interval: time.Second, Report: report},
			periodic.Task{Do: w.watcher.Poll, Interval: pollEvery, Report: report},
		)
		return nil
	})
}

// Drain does all the work that is waiting, including other workers' shares, and returns.
func (w *Worker) Drain(ctx context.Context) error {
	if err := w.checkRestore(ctx); err != nil && !errors.Is(err, errNoRestoreCounter) {
		return err
	}
	spoolErr := w.drainSpool(ctx) // a failure here holds up nothing else
	if err := w.upkeep(ctx, true); err != nil {
		return err
	}
	if err := w.build(ctx, w.yielding); err != nil {
		return err
	}
	if err := w.drainQueues(ctx); err != nil {
		return err
	}
	if err := w.upkeep(ctx, true); err != nil { // ends a refresh that is now done
		return err
	}
	if spoolErr != nil {
		spoolErr = fmt.Errorf("%w: %w", ErrSetAside, spoolErr)
	}
	return cmp.Or(w.repair(ctx, true), spoolErr)
}

func (w *Worker) drainQueues(ctx context.Context) error {
	for id := range queueCount {
		c := &consumer{Worker: w, queue: id, alone: true}
		// Stop after the round that is open at the start, since writers may go on adding marks.
		for last := int64(-1); ; {
			q, err := c.work(ctx)
			switch {
			case errors.Is(err, errIdle):
				return nil
			case err != nil && !errors.Is(err, ErrSetAside): // repair tries those keys again, and reports them
				return err
			}
			if last < 0 {
				last = q.Open
			}
			if c.empty || q.finished() > last {
				break
			}
		}
	}
	return nil
}

// share returns this worker's shards. They go by position and not by lease: a lease for each shard would cost dozens of
// swaps a second, and would need a protocol to hand shards to a new tracker. Two workers on one shard do no harm, since
// a series changes by compare-and-set, and a dead tracker's shards pass on as soon as it leaves the list of trackers.
func (w *Worker) share(ctx context.Context) (mine shards, err error) {
	index, of, err := w.site.Place(ctx)
	if err != nil || index < 0 {
		return 0, err
	}
	for shard := index; shard < 64; shard += of {
		mine |= 1 << shard
	}
	return mine, nil
}

func (w *Worker) table() driver.Table { return reissuingTable{w.site.Table()} }

// reissuingTable repeats each call that gets no answer, so that a half-open connection holds a worker up for seconds
// only. A Swap whose first attempt did arrive then reports a conflict, and its caller reads the cell again.
type reissuingTable struct{ table driver.Table }

func (t reissuingTable) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	return reissue(ctx, func(ctx context.Context) ([]byte, error) { return t.table.Get(ctx, at, field) })
}

func (t reissuingTable) Slice(ctx context.Context, at driver.Address, after string, limit int) ([]driver.Cell, error) {
	return reissue(ctx, func(ctx context.Context) ([]driver.Cell, error) { return t.table.Slice(ctx, at, after, limit) })
}

func (t reissuingTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.table.Set(ctx, at, cells, ttl) })
}

func (t reissuingTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.table.Remove(ctx, at, fields...) })
}

func (t reissuingTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	return reissue(ctx, func(ctx context.Context) (bool, error) { return t.table.Swap(ctx, at, field, old, next, ttl) })
}

func reissue[T any](ctx context.Context, call func(context.Context) (T, error)) (result T, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		result, err = call(ctx)
		return err
	})
	return result, err
}
