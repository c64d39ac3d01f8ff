package rollup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository"
)

// ErrSetAside says that work on some key failed and waits for a later round, and that the rest was done.
var ErrSetAside = errors.New("a key is set aside, and holds the freshness back")

// restRatio is how many times as long as a key took to fail it is left alone, so that timeouts do not slow every round.
const restRatio = 5

// task is the marked times of one series.
type task struct {
	rollup *rollup
	key    string
	marked spans
	last   *listing // once the series has counted an event
	rest            // if it has failed
}

type rest struct {
	failure error
	until   time.Time
}

func (s *shift) doTasks(ctx context.Context, table repository.Table, tasks []*task, since time.Time) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(lanePace[s.lane].atOnce)
	for _, t := range tasks {
		if earlier := s.resting[[2]string{t.rollup.ID, t.key}]; time.Now().Before(earlier.until) {
			t.rest = earlier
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
func (s *shift) doTask(ctx context.Context, table repository.Table, t *task, since time.Time) (err error) {
	var took time.Duration
	advance := func() error {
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
	err = fmt.Errorf("rollup %s, key %.64q: %w", t.rollup.Name, t.key, err)
	if !s.canRead(ctx, table, t.rollup) {
		return err
	}
	t.rest = rest{fmt.Errorf("%w: %w", ErrSetAside, err), time.Now().Add(min(restRatio*took, time.Minute))}
	return nil
}

// canRead tries a key that has no events.
func (s *shift) canRead(ctx context.Context, table repository.Table, r *rollup) bool {
	key := rand.Text()
	_, err := loadSeries(ctx, table, r.ID, key)
	if err == nil {
		_, err = s.site.Events().Read(ctx, repository.Lookup(r.Index, key), repository.Everything(1))
	}
	return err == nil
}

// setAside returns what is left of the tasks that failed, and why one of them did.
func (s *shift) setAside(tasks []*task) (left marks, failure error) {
	now := time.Now()
	maps.DeleteFunc(s.resting, func(_ [2]string, r rest) bool { return now.After(r.until) })
	left = marks{}
	for _, t := range tasks {
		if t.failure != nil && len(t.marked) > 0 {
			left.add(t.rollup.ID, t.key, t.marked...)
			s.resting[[2]string{t.rollup.ID, t.key}], failure = t.rest, cmp.Or(failure, t.failure)
		}
	}
	return left, failure
}

// list records the tasks' series for Keys.
func list(ctx context.Context, table repository.Table, tasks ...*task) error {
	listings := map[string][]repository.Cell{}
	for _, t := range tasks {
		if t.last != nil {
			listings[t.rollup.ID] = append(listings[t.rollup.ID], repository.Cell{Field: t.key, Value: encode(t.last)})
		}
	}
	for id, cells := range listings {
		if err := table.Set(ctx, listingAddress(id), cells, 0); err != nil {
			return err
		}
	}
	return nil
}
