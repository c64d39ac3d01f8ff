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
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// Site is what a worker needs of the process that it runs in.
type Site interface {
	// Table returns the table that holds the control state now.
	Table() driver.Table
	// Events returns the store that holds every acknowledged event.
	Events() driver.Store
	// Schema counts an index as Building until every tracker would find the same events in it.
	Schema() driver.Schema
	// Place returns which of how many workers this is. Being wrong wastes work or delays it, and does no other harm.
	Place(ctx context.Context) (index, of int, err error)
	// Announce returns once every writer looks at the catalog again before it acknowledges a write.
	Announce(ctx context.Context, action string) error
	// Busy reports whether ingest needs all that the store can give.
	Busy() bool
	// Pods returns the pods, if the events are read from them.
	Pods() []phase.Pod
	// Spool returns the table where marks may have waited out a failure of Table, or nil if there is none.
	Spool() driver.Table
	// Witness returns a table on another server than Table, or nil if there is none.
	Witness() driver.Table
}

// Worker computes the buckets that are marked, and builds new rollups. Any number may work on a site.
type Worker struct {
	site Site
	now  func() time.Time
	// Rows counts the rows that were read, and Changes the changes to a series that were made from them.
	Rows, Changes atomic.Int64
	// WritersDiedBy may be set to a time such that no write which began before it can still land.
	WritersDiedBy time.Time
	// WithoutMySQL says that the config has no MySQL, from which buckets could still be fetched.
	WithoutMySQL bool

	failures failures

	turn  sync.Mutex      // held by the one piece of work that goes on while ingest is busy
	locks [256]sync.Mutex // by key, so that a busy series' fresh events do not keep overtaking its late ones
}

// NewWorker returns a worker that does nothing until it is run.
func NewWorker(site Site) *Worker {
	return &Worker{site: site, now: func() time.Time { return driver.Steady(time.Now()) }}
}

const (
	// gatherFor is the least time for which marks gather between two rounds.
	gatherFor = 2 * time.Second
	// helpAfter is how long the fresh events wait for a worker that has a lease and gets nowhere.
	helpAfter = 30 * time.Second
	// While ingest is busy, a worker rests yieldRatio times as long as it works, until fresh events have waited yieldFor.
	yieldRatio = 20
	yieldFor   = 5 * time.Minute
)

// Run works until ctx ends. It reports failures and goes on.
func (w *Worker) Run(ctx context.Context, report func(error)) {
	var loops sync.WaitGroup
	repeat := func(pause time.Duration, work func() error) {
		loops.Go(func() {
			for wait := time.Duration(0); periodic.Sleep(ctx, wait) == nil; {
				wait = pause
				if err := work(); err != nil && ctx.Err() == nil {
					if wait = max(pause, time.Second); !errors.Is(err, errIdle) {
						report(err)
					}
				}
			}
		})
	}
	// Before any work, which would count on from buckets that have gone back in time.
	if err := w.witness(ctx); err != nil && ctx.Err() == nil {
		report(err)
	}
	for l := range lanes {
		s := w.shift(l, false)
		repeat(lanePace[l].poll, func() error { _, err := s.work(ctx); return err })
	}
	repeat(time.Second, func() error { return w.build(ctx, false) })
	repeat(time.Second, func() error { return w.mend(ctx, false) })
	repeat(time.Second, func() error { // one tracker is enough for these
		if index, _, err := w.site.Place(ctx); err != nil || index != 0 {
			return err
		}
		return errors.Join(w.witness(ctx), w.upkeep(ctx, false), w.relay(ctx))
	})
	loops.Wait()
}

func (w *Worker) witness(ctx context.Context) error {
	return Witness(ctx, w.site.Table(), w.site.Witness(), false)
}

// Drain does all the work that is waiting, whoever's it is, and returns.
func (w *Worker) Drain(ctx context.Context) error {
	if err := w.witness(ctx); err != nil && !errors.Is(err, errNoWitness) {
		return err
	}
	relayErr := w.relay(ctx) // which holds up nothing else
	if err := w.upkeep(ctx, true); err != nil {
		return err
	}
	if err := w.build(ctx, true); err != nil {
		return err
	}
	if err := w.drainLanes(ctx); err != nil {
		return err
	}
	if err := w.upkeep(ctx, true); err != nil { // which ends a refresh that is done
		return err
	}
	if relayErr != nil {
		relayErr = fmt.Errorf("%w: %w", ErrSetAside, relayErr)
	}
	return cmp.Or(w.mend(ctx, true), relayErr)
}

func (w *Worker) drainLanes(ctx context.Context) error {
	for l := range lanes {
		s := w.shift(l, true)
		// The rounds that are closed and open now hold all that was marked so far.
		for last := int64(-1); ; {
			q, err := s.work(ctx)
			switch {
			case errors.Is(err, errIdle):
				return nil
			case err != nil && !errors.Is(err, ErrSetAside): // mend has the last word on those
				return err
			}
			if last < 0 {
				last = q.Open
			}
			if s.idle || q.finished() > last {
				break
			}
		}
	}
	return nil
}

// share returns the shards that are this worker's.
func (w *Worker) share(ctx context.Context) (mine shards, err error) {
	index, of, err := w.site.Place(ctx)
	for shard := index; err == nil && index >= 0 && shard < 64; shard += of {
		mine |= 1 << shard
	}
	return mine, err
}

// yielding runs a piece of work, and keeps out of ingest's way if that is busy.
func (w *Worker) yielding(ctx context.Context, work func() error) error {
	if !w.site.Busy() {
		return work()
	}
	w.turn.Lock()
	defer w.turn.Unlock()
	start := time.Now()
	err := work()
	for until := time.Now().Add(yieldRatio * time.Since(start)); time.Now().Before(until) && w.site.Busy() && ctx.Err() == nil; {
		_ = periodic.Sleep(ctx, min(time.Until(until), 50*time.Millisecond))
	}
	return err
}

// advance makes one change to a task's series. The head is read before the events are, so if it can still be
// replaced afterwards, nobody has stored a result from a later read.
func (w *Worker) advance(ctx context.Context, table driver.Table, t *task, rewrite bool) error {
	s, err := loadSeries(ctx, table, t.rollup.ID, t.key)
	if err != nil {
		return err
	}
	if s.Edition > t.rollup.Edition {
		return cmp.Or(checkEdition(ctx, table, t.rollup), errStrayEdition)
	}
	ts, now := t.rollup.Tiers.withScratch(), w.now()
	if err := s.spill(ctx, ts); err != nil { // which the last worker may not have lived to do
		return err
	}
	if s.Edition < t.rollup.Edition && s.isAhead(now) { // a build undoes what a wild clock did
		s.Clock = 0
	}
	s.Edition, s.Clock = t.rollup.Edition, max(s.Clock, now.Unix())
	c := w.computation(s, t.rollup, now, rewrite)
	rest, err := c.run(ctx, t.marked)
	if w.Rows.Add(int64(c.rows)); err != nil {
		return err
	}
	if err := s.commit(ctx); err != nil {
		return err
	}
	w.Changes.Add(1)
	if t.marked = rest; s.Counted {
		t.last = &listing{s.Last, now.UnixMicro()}
	}
	return s.spill(ctx, ts)
}

func (w *Worker) computation(s *series, r *rollup, now time.Time, rewrite bool) *computation {
	return &computation{series: s, rollup: r, tiers: r.Tiers.withScratch(), events: w.site.Events(), now: now.UnixMicro(), cutoff: w.cutoff(r, now), rewrite: rewrite}
}

// cutoff returns where retention ends. A longer one counts only once the catalog guards the buckets whose events the
// shorter one has taken.
func (w *Worker) cutoff(r *rollup, now time.Time) int64 {
	cutoff := int64(dawn)
	for _, retention := range []time.Duration{w.site.Schema().Retention, time.Duration(r.retention) * time.Second} {
		if retention != 0 {
			cutoff = max(cutoff, now.Add(-retention).Unix()+1)
		}
	}
	return cutoff
}

var errRedefined = errors.New("a rollup was changed meanwhile, so the work must start again")
