package rollup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// restRatio is how many times as long as some work took it is left alone afterwards, so that it slows nothing else.
	restRatio = 5
	// forgetFailureAfter outlasts the longest rest. By then another worker has the series, or has mended it.
	forgetFailureAfter = 2 * time.Minute
)

// failures holds the series that this worker has failed on. Its rounds pass them by, so that only mend waits for them.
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

// forgetOld also lets the rounds try a series again that found no room among the faults.
func (f *failures) forgetOld(listed faults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.series, func(id seriesID, old failure) bool {
		rested := time.Since(old.retry)
		return rested > forgetFailureAfter || (rested > 0 && listed.of(id) == nil)
	})
}

// mend computes the series that have faults again: those of this worker's share that have rested, or alone all.
func (w *Worker) mend(ctx context.Context, alone bool) error {
	table := w.site.Table()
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
		err := w.mendSome(ctx, table, some)
		if err != nil && !errors.Is(err, ErrSetAside) {
			return err
		}
		failed = cmp.Or(failed, err)
	}
	return failed
}

func (w *Worker) mendSome(ctx context.Context, table driver.Table, some faults) error {
	d, err := loadCatalog(ctx, table)
	if err != nil || d.Value.Moving {
		return err
	}
	failed := make([]error, len(some))
	var group errgroup.Group
	group.SetLimit(4)
	for i, f := range some {
		if r, active := d.Value.withID(f.Rollup); active { // one that comes back is built again
			group.Go(func() error {
				failed[i] = w.mendSeries(ctx, table, &r, f)
				return nil
			})
		}
	}
	_ = group.Wait()
	var mended, damaged faults
	for i, f := range some {
		if failed[i] == nil {
			mended = append(mended, f)
		} else if !f.Wrong && errors.Is(failed[i], errDamaged) {
			damaged = append(damaged, wrongSeries(f.id(), causeOf(errDamaged)))
		}
	}
	if _, err := addFaults(ctx, table, damaged...); err != nil {
		return err
	}
	return cmp.Or(removeFaults(ctx, table, mended), cmp.Or(failed...))
}

// mendSeries takes no lock, which it would hold against other series for as long as a read hangs.
func (w *Worker) mendSeries(ctx context.Context, table driver.Table, r *rollup, f fault) (err error) {
	t := &task{rollup: r, key: string(f.Key), marked: spans{f.Marked}}
	start := time.Now()
	for f.Wrong {
		if err = w.dropDamage(ctx, table, r, t.key); !errors.Is(err, errOvertaken) {
			break
		}
	}
	for err == nil && len(t.marked) > 0 {
		start = time.Now()
		err = w.yielding(ctx, func() error { return w.advance(ctx, table, t, true) })
		if errors.Is(err, errOvertaken) {
			err = ctx.Err()
		}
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

// relist also replaces the damaged listing of a series whose events are all gone, since it may still have buckets.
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

// dropDamage takes the cells that cannot be decoded out of a series. If they may have held buckets whose events have
// expired, the head first records that.
func (w *Worker) dropDamage(ctx context.Context, table driver.Table, r *rollup, key string) error {
	s, err := loadSeries(ctx, table, r.ID, key)
	if err != nil && !errors.Is(err, errDamaged) {
		return err
	}
	headDamaged := err != nil
	if s.Edition > r.Edition {
		if err := checkEdition(ctx, table, r); err != nil {
			return err
		}
	}
	now := w.now()
	expired := max(w.cutoff(r, now), r.guard(now.Unix()))
	if headDamaged && expired > dawn {
		s.Lost = expired
	}
	type place struct {
		at   driver.Address
		cell driver.Cell
	}
	var damaged []place
	for _, t := range r.Tiers.withScratch() {
		err := driver.EachCellPage(ctx, table, s.pagesAddress(t.Step), "", 100, func(cells []driver.Cell) error {
			for _, cell := range cells {
				_, err := decode[page](cell.Value)
				if errors.Is(err, errDamaged) {
					damaged = append(damaged, place{s.pagesAddress(t.Step), cell})
				} else if err != nil {
					return err
				}
				covers := pageOf(t.Step, pageStart(cell.Field))
				if s.stored == nil && expired > dawn { // a page outlived its head
					s.Lost = expired
				} else if err != nil && covers.From < expired {
					s.Lost = max(s.Lost, min(covers.To, expired))
				}
				s.Paged = true
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if s.stored == nil || headDamaged { // a revision that no page has reached
		s.Revision = now.UnixMicro()
	}
	if s.isAhead(now) {
		s.Clock = 0
	}
	s.Edition = min(s.Edition, r.Edition)
	if err := s.commit(ctx); err != nil {
		return err
	}
	for _, p := range damaged {
		if _, err := table.Swap(ctx, p.at, p.cell.Field, p.cell.Value, nil, 0); err != nil {
			return err
		}
	}
	return nil
}

// checkEdition returns errRedefined if a rollup has changed since it was read.
func checkEdition(ctx context.Context, table driver.Table, r *rollup) error {
	d, err := loadCatalog(ctx, table)
	if current, _ := d.Value.withID(r.ID); err == nil && current.Edition != r.Edition {
		return errRedefined
	}
	return err
}

var errStrayEdition = fmt.Errorf("%w: it is of a build that never began", errDamaged)
