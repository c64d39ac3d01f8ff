package rollup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// ErrSetAside says that work on some key failed and is tried again later, and that the rest was done.
var ErrSetAside = errors.New("a key is set aside")

// task is the marked times of one series.
type task struct {
	rollup  *rollup
	key     string
	marked  spans
	last    *listing // once the series has counted an event
	failure error
}

func (t *task) id() seriesID { return seriesID{t.rollup.ID, t.key} }

func (t *task) setAside(cause error) error {
	return fmt.Errorf("%w: rollup %s, key %.64q: %w", ErrSetAside, t.rollup.Name, t.key, cause)
}

func (s *shift) doTasks(ctx context.Context, table driver.Table, tasks []*task, since time.Time) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(lanePace[s.lane].atOnce)
	for _, t := range tasks {
		if t.failure = s.failures.get(t.id()).cause; t.failure != nil {
			continue
		}
		group.Go(func() error {
			if err := s.doTask(groupCtx, table, t, since); err != nil || s.lane == recentLane {
				return err
			}
			return list(groupCtx, table, t) // at once, since by the end of a slow batch it would undo a newer listing
		})
	}
	if err := group.Wait(); err != nil || s.lane != recentLane {
		return err
	}
	return list(ctx, table, tasks...)
}

// doTask fails only for a cause that other keys share, so that the round waits for the store or for another worker.
func (s *shift) doTask(ctx context.Context, table driver.Table, t *task, since time.Time) (err error) {
	var took time.Duration
	advance := func() error {
		lock := &s.locks[xxhash.Sum64String(t.key)%uint64(len(s.locks))]
		lock.Lock()
		defer lock.Unlock()
		defer func(start time.Time) { took = time.Since(start) }(time.Now())
		return s.advance(ctx, table, t, s.lane == buildLane)
	}
	for len(t.marked) > 0 && err == nil {
		if err = ctx.Err(); err != nil {
			return err
		}
		if s.lane == recentLane && time.Since(since) > yieldFor {
			err = advance()
		} else {
			err = s.yielding(ctx, advance)
		}
		if errors.Is(err, errOvertaken) {
			err = nil
		}
	}
	if err == nil || errors.Is(err, errRedefined) {
		return err
	}
	if !s.canRead(ctx, table, t.rollup) {
		return fmt.Errorf("rollup %s, key %.64q: %w", t.rollup.Name, t.key, err)
	}
	t.failure = err
	s.failures.note(t.id(), err, took)
	return nil
}

// canRead tries a key that has no events.
func (w *Worker) canRead(ctx context.Context, table driver.Table, r *rollup) bool {
	key := rand.Text()
	_, err := loadSeries(ctx, table, r.ID, key)
	if err == nil {
		_, err = w.site.Events().Read(ctx, driver.Lookup(r.Index, key), driver.Everything(1))
	}
	return err == nil
}

// setAside records the tasks that failed as faults. It returns the marks of those for which there is no room.
func (s *shift) setAside(ctx context.Context, table driver.Table, tasks []*task, since time.Time) (marks, error) {
	var failed faults
	for _, t := range tasks {
		if t.failure == nil {
			continue
		}
		f := wrongSeries(t.id(), causeOf(t.failure))
		neverBuilt := s.lane == buildLane && !t.rollup.Serving
		if !neverBuilt && !isUndecodable(t.failure) {
			if len(t.marked) == 0 { // only the move into pages failed, which the next change makes up for
				continue
			}
			f.Wrong, f.Marked = false, span{t.marked[0].From, t.marked[len(t.marked)-1].To}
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
