package rollup

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// Work that may come again and again is followed by a pause restRatio times as long, so that it slows nothing else.
	restRatio = 5
	// forgetFailureAfter is longer than any such pause. By then the series is repaired, or belongs to another worker.
	forgetFailureAfter = 2 * time.Minute
)

// failures holds the series that this worker has failed on. Its rounds skip them, so that only repair waits for them.
type failures struct {
	mu     sync.Mutex
	series map[seriesID]failure
}

type failure struct {
	cause error
	retry time.Time
}

func (f *failures) note(id seriesID, cause error, took time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.series == nil {
		f.series = map[seriesID]failure{}
	}
	f.series[id] = failure{cause, time.Now().Add(min(restRatio*took, time.Minute))}
}

func (f *failures) get(id seriesID) failure {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.series[id]
}

func (f *failures) forget(id seriesID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.series, id)
}

// forgetOld also forgets a series that is due but not in the list of faults, which was full. The rounds then try it again.
func (f *failures) forgetOld(listed faults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.series, func(id seriesID, old failure) bool {
		rested := time.Since(old.retry)
		return rested > forgetFailureAfter || (rested > 0 && listed.of(id) == nil)
	})
}

// repair recomputes the series that have faults: those in this worker's share that are due, or all if it is alone.
func (w *Worker) repair(ctx context.Context, alone bool) error {
	table := w.table()
	list, err := loadFaults(ctx, table)
	if err != nil {
		return err
	}
	w.failures.forgetOld(list)
	if len(list) > 0 && !alone {
		mine, err := w.share(ctx)
		if err != nil {
			return err
		}
		list = slices.DeleteFunc(list, func(f fault) bool {
			return shardOf(string(f.Key))&mine == 0 || time.Now().Before(w.failures.get(f.id()).retry)
		})
	}
	var failed error
	for some := range slices.Chunk(list, 32) {
		err := w.repairBatch(ctx, table, some)
		if err != nil && !errors.Is(err, ErrSetAside) {
			return err
		}
		failed = cmp.Or(failed, err)
	}
	return failed
}

func (w *Worker) repairBatch(ctx context.Context, table driver.Table, some faults) error {
	d, err := loadCatalog(ctx, table)
	if err != nil || d.Value.Moving {
		return err
	}
	failed := make([]error, len(some))
	var group errgroup.Group
	group.SetLimit(4)
	for i, f := range some {
		if r, active := d.Value.withID(f.Rollup); active { // a dropped rollup is built again if it returns
			group.Go(func() error {
				failed[i] = w.repairSeries(ctx, table, &r, f)
				return nil
			})
		}
	}
	_ = group.Wait()
	var repaired, damaged faults
	for i, f := range some {
		if failed[i] == nil {
			repaired = append(repaired, f)
		} else if !f.Wrong && errors.Is(failed[i], errDamaged) {
			damaged = append(damaged, wrongSeries(f.id(), causeOf(errDamaged)))
		}
	}
	if _, err := addFaults(ctx, table, damaged...); err != nil {
		return err
	}
	return cmp.Or(removeFaults(ctx, table, repaired), cmp.Or(failed...))
}

// repairSeries does not take the key's lock. Other keys share that, and would wait for as long as a read of this one hangs.
func (w *Worker) repairSeries(ctx context.Context, table driver.Table, r *rollup, f fault) (err error) {
	t := &task{rollup: r, key: string(f.Key), marked: periods{f.Marked}}
	start := time.Now()
	for f.Wrong {
		err = w.dropDamage(ctx, table, r, t.key)
		if !errors.Is(err, errConflict) {
			break
		}
	}
	if err == nil {
		err = t.repeat(ctx, func() error {
			start = time.Now()
			return w.yielding(ctx, func() error { return w.advance(ctx, table, t, true) })
		})
	}
	if err == nil {
		err = relist(ctx, table, t)
	}
	if err != nil {
		w.failures.note(f.id(), err, time.Since(start))
		return t.setAside(err)
	}
	w.failures.forget(f.id())
	return nil
}

// relist is like list, but also replaces the damaged listing of a series whose events are all gone, since it may still have buckets.
func relist(ctx context.Context, table driver.Table, t *task) error {
	if t.last == nil {
		stored, err := table.Get(ctx, listingAddress(t.rollup.ID), t.key)
		if err != nil {
			return err
		}
		if _, err := decode[listing](stored); errors.Is(err, errDamaged) {
			t.last = &listing{Updated: time.Now().UnixMicro()}
		}
	}
	return list(ctx, table, t)
}

// dropDamage removes the cells of a series that cannot be decoded. If they may have held buckets whose events have
// expired, the head first records that loss.
func (w *Worker) dropDamage(ctx context.Context, table driver.Table, r *rollup, key string) error {
	s, err := loadSeries(ctx, table, r.ID, key)
	headDamaged := errors.Is(err, errDamaged)
	if err != nil && !headDamaged {
		return err
	}
	if s.BuildNumber > r.BuildNumber {
		if err := checkBuild(ctx, table, r); err != nil {
			return err
		}
	}
	now := w.now()
	expired := max(w.cutoff(r, now), r.guard(now.Unix()))
	if headDamaged && expired > minTime {
		s.Lost = expired
	}
	damaged := map[int64][]driver.Cell{} // by step
	for _, t := range r.Tiers.withHidden() {
		damaged[t.Step], err = s.damagedPages(ctx, t.Step, expired)
		if err != nil {
			return err
		}
	}
	if s.stored == nil || headDamaged { // the revision is lost, so take one that is higher than that of any page
		s.Revision = now.UnixMicro()
	}
	if s.isAhead(now) {
		s.Clock = 0
	}
	s.BuildNumber = min(s.BuildNumber, r.BuildNumber)
	if err := s.commit(ctx); err != nil {
		return err
	}
	for step, cells := range damaged {
		for _, cell := range cells {
			if _, err := table.Swap(ctx, s.pagesAddress(step), cell.Field, cell.Value, nil, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// damagedPages returns the pages of a tier that cannot be decoded, and notes in the head what is lost before expired.
func (s *series) damagedPages(ctx context.Context, step, expired int64) (damaged []driver.Cell, err error) {
	err = driver.EachCellPage(ctx, s.table, s.pagesAddress(step), "", 100, func(cells []driver.Cell) error {
		s.Paged = true
		for _, cell := range cells {
			_, err := decode[page](cell.Value)
			if errors.Is(err, errDamaged) {
				damaged = append(damaged, cell)
			} else if err != nil {
				return err
			}
			covers := pageOf(step, pageStart(cell.Field))
			if s.stored == nil && expired > minTime { // there is a page, so the head was lost
				s.Lost = expired
			} else if err != nil && covers.From < expired {
				s.Lost = max(s.Lost, min(covers.To, expired))
			}
		}
		return nil
	})
	return damaged, err
}
