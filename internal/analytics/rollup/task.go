package rollup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

var (
	// ErrSetAside says that work on some key failed and is tried again later, and that the rest was done.
	ErrSetAside = errors.New("a key is set aside")

	errRedefined    = errors.New("a rollup was changed meanwhile, so the work must start again")
	errUnknownBuild = fmt.Errorf("%w: it is of a build that never began", errDamaged)
)

// task is the marked times of one series.
type task struct {
	rollup  *rollup
	key     string
	marked  periods
	last    *listing      // set once the series has counted an event
	took    time.Duration // by the last call of advance
	rows    int           // read since the throttle was last told
	failure error
}

func (t *task) id() seriesID { return seriesID{t.rollup.ID, t.key} }

func (t *task) setAside(cause error) error {
	return fmt.Errorf("%w: rollup %s, key %.64q: %w", ErrSetAside, t.rollup.Name, t.key, cause)
}

func (c *consumer) doTasks(ctx context.Context, table driver.Table, tasks []*task, since time.Time) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(queueSettings[c.queue].atOnce)
	for _, t := range tasks {
		t.failure = c.failures.get(t.id()).cause
		if t.failure != nil {
			continue
		}
		group.Go(func() error {
			if err := c.doTask(groupCtx, table, t, since); err != nil || c.queue == recentQueue {
				return err
			}
			return list(groupCtx, table, t) // now, since after a slow batch it could overwrite a newer listing
		})
	}
	if err := group.Wait(); err != nil || c.queue != recentQueue {
		return err
	}
	return list(ctx, table, tasks...)
}

// doTask returns an error only if other keys would fail too. The round then waits for the store, or for another worker.
// A failure of this key alone is left in the task.
func (c *consumer) doTask(ctx context.Context, table driver.Table, t *task, since time.Time) error {
	advance := func() error {
		lock := &c.locks[xxhash.Sum64String(t.key)%uint64(len(c.locks))]
		lock.Lock()
		defer lock.Unlock()
		return c.advance(ctx, table, t, c.queue == buildQueue)
	}
	err := t.repeat(ctx, func() error {
		if c.queue == recentQueue && time.Since(since) > yieldFor {
			return advance()
		}
		err := c.yielding(ctx, advance)
		rows := t.rows
		t.rows = 0
		return cmp.Or(c.pacer.Wait(ctx, rows), err)
	})
	if err == nil || errors.Is(err, errRedefined) || ctx.Err() != nil {
		return err
	}
	if !c.canRead(ctx, table, t.rollup) {
		return fmt.Errorf("rollup %s, key %.64q: %w", t.rollup.Name, t.key, err)
	}
	t.failure = err
	c.failures.note(t.id(), err, t.took)
	return nil
}

// repeat calls advance until no marked time is left. A conflict with another worker is not a failure.
func (t *task) repeat(ctx context.Context, advance func() error) error {
	for len(t.marked) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := advance(); err != nil && !errors.Is(err, errConflict) {
			return err
		}
	}
	return nil
}

// advance makes one change to a task's series. It reads the head before the events. So if the head is still unchanged
// at the commit, no worker has stored a result from a later read.
func (w *Worker) advance(ctx context.Context, table driver.Table, t *task, rewrite bool) error {
	return w.advanceFrom(ctx, w.site.Events(), table, t, rewrite)
}

func (w *Worker) advanceFrom(ctx context.Context, source driver.ReadWriter, table driver.Table, t *task, rewrite bool) error {
	defer func(start time.Time) { t.took = time.Since(start) }(time.Now())
	s, err := loadSeries(ctx, table, t.rollup.ID, t.key)
	if err != nil {
		return err
	}
	if s.BuildNumber > t.rollup.BuildNumber {
		return cmp.Or(checkBuild(ctx, table, t.rollup), errUnknownBuild)
	}
	ts, now := t.rollup.Tiers.withHidden(), w.now()
	if err := s.flush(ctx, ts); err != nil { // the last worker may have died between its commit and its flush
		return err
	}
	if s.BuildNumber < t.rollup.BuildNumber && s.isAhead(now) { // a build resets a clock that was far ahead
		s.Clock = 0
	}
	s.BuildNumber = t.rollup.BuildNumber
	s.Clock = max(s.Clock, now.Unix())
	c := w.computation(s, t.rollup, now, rewrite)
	c.events = source
	rest, err := c.run(ctx, t.marked)
	w.Rows.Add(int64(c.rows))
	t.rows += c.rows
	if err != nil {
		return err
	}
	if err := s.commit(ctx); err != nil {
		return err
	}
	w.Changes.Add(1)
	t.marked = rest
	if s.Counted {
		t.last = &listing{s.Last, now.UnixMicro()}
	}
	return s.flush(ctx, ts)
}

// checkBuild returns errRedefined if another build of a rollup has begun since it was read.
func checkBuild(ctx context.Context, table driver.Table, r *rollup) error {
	d, err := loadCatalog(ctx, table)
	if current, _ := d.Value.withID(r.ID); err == nil && current.BuildNumber != r.BuildNumber {
		return errRedefined
	}
	return err
}

// canRead tells a failing key from a failing store, by reading a key that has no events.
func (w *Worker) canRead(ctx context.Context, table driver.Table, r *rollup) bool {
	key := rand.Text()
	_, err := loadSeries(ctx, table, r.ID, key)
	if err == nil {
		_, err = w.site.Events().Read(ctx, driver.Lookup(r.Index, key), driver.Everything(1))
	}
	return err == nil
}

// setAside records the tasks that failed as faults. It returns the marks of those for which there is no room.
func (c *consumer) setAside(ctx context.Context, table driver.Table, tasks []*task, since time.Time) (marks, error) {
	var failed faults
	for _, t := range tasks {
		if t.failure == nil {
			continue
		}
		f := wrongSeries(t.id(), causeOf(t.failure))
		neverBuilt := c.queue == buildQueue && !t.rollup.Serving
		if !neverBuilt && !isUndecodable(t.failure) {
			if len(t.marked) == 0 { // only the flush failed, and the next change repeats that
				continue
			}
			f.Wrong = false
			f.Marked = period{t.marked[0].From, t.marked[len(t.marked)-1].To}
		}
		f.Since = since
		failed = append(failed, f)
	}
	excess, err := addFaults(ctx, table, failed...)
	left := marks{}
	for _, f := range excess {
		left.add(f.Rollup, string(f.Key), f.Marked)
	}
	return left, err
}

// failureOf returns why one of the tasks failed, if any did.
func failureOf(tasks []*task) error {
	for _, t := range tasks {
		if t.failure != nil {
			return t.setAside(t.failure)
		}
	}
	return nil
}

// list records the tasks' series for Keys.
func list(ctx context.Context, table driver.Table, tasks ...*task) error {
	listings := map[string][]driver.Cell{}
	for _, t := range tasks {
		if t.last != nil {
			listings[t.rollup.ID] = append(listings[t.rollup.ID], driver.Cell{Field: t.key, Value: encode(t.last)})
		}
	}
	for id, cells := range listings {
		if err := table.Set(ctx, listingAddress(id), cells, 0); err != nil {
			return err
		}
	}
	return nil
}
