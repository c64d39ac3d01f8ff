package rollup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Holder has the series whose keys name a user: by being the user's id, or by having counted only that user's events.
//
// Erasing the events empties such a series, and Holder then removes it. Where the key is the id, it also empties the
// buckets that have outlived their events.
type Holder struct {
	Table func() driver.Table
	// IsOfUsers reports whether an index's values are user ids.
	IsOfUsers func(index string) bool
	// WithWorker lends a worker, to read events and to do the work that no tracker does.
	WithWorker func(context.Context, func(context.Context, *Worker) error) error
	// Since returns when the oldest erasure that is not done was requested.
	Since func(context.Context) (time.Time, error)
	// Redact takes keys out of an error's text, since that is stored.
	Redact func(err error, keys ...string) error
	// AtOnce removes the named users' keys without waiting for marks. Those may bring a key back, so another removal must follow.
	AtOnce bool
	// Forget removes what others hold about some keys of a rollup.
	Forget    func(ctx context.Context, rollup string, keys map[string]bool) error
	Positions job.Positions
}

// Name implements erasure.Holder.
func (Holder) Name() string { return "rollup keys" }

// Find implements erasure.Holder.
func (h Holder) Find(ctx context.Context, userIDs []string, visit func(erasure.Held) error) error {
	table := h.Table()
	d, err := loadCatalog(ctx, table)
	if err != nil {
		return err
	}
	for _, r := range h.ofUsers(d.Value) {
		found, err := pickKeys(ctx, table, r, userIDs, isCounted)
		for userID, s := range found {
			if err == nil {
				err = visit(erasure.NewHeld(userID, map[string]any{"rollup": r.Name, "last": time.UnixMicro(s.Last).UTC()}))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (h Holder) ofUsers(c catalog) []rollup {
	return slices.DeleteFunc(c.all(), func(r rollup) bool { return !h.IsOfUsers(r.Index) })
}

// Erase implements erasure.Holder. Only the sweep finds the keys that are not ids.
func (h Holder) Erase(ctx context.Context, list *erasure.List, userIDs []string) (removed int64, err error) {
	table := h.Table()
	d, err := loadCatalog(ctx, table)
	rollups := d.Value.all()
	if len(userIDs) > 0 {
		rollups = h.ofUsers(d.Value)
	}
	if err != nil || len(rollups) == 0 {
		return 0, err
	}
	if d.Value.Moving {
		return 0, errMoveUnfinished
	}
	if len(d.Value.active()) > 0 && !h.AtOnce {
		if err := h.awaitMarks(ctx, table); err != nil {
			return 0, err
		}
	}
	eraseAll := func(ctx context.Context, sweep *keySweep) (err error) {
		for _, r := range rollups {
			erase := func(keys []string) error {
				count, err := h.eraseKeys(ctx, table, list, d.Value, r, keys, sweep)
				if removed += count; err != nil {
					return h.Redact(err, keys...)
				}
				return nil
			}
			if sweep == nil {
				err = erase(userIDs)
			} else {
				err = driver.EachCellPage(ctx, table, listingAddress(r.ID), "", 1000, func(cells []driver.Cell) error { return erase(fieldsOf(cells)) })
			}
			if err != nil {
				return fmt.Errorf("rollup %s: %w", r.Name, err)
			}
		}
		return nil
	}
	if len(userIDs) > 0 {
		err = eraseAll(ctx, nil)
		return removed, err
	}
	since, err := h.Since(ctx)
	if err != nil {
		return 0, err
	}
	err = h.WithWorker(ctx, func(ctx context.Context, w *Worker) error {
		sweep := &keySweep{Worker: w, since: since}
		defer sweep.pacer.Obey(ctx, job.Pace{Table: table})()
		return eraseAll(ctx, sweep)
	})
	if err != nil {
		return removed, err
	}
	return removed, h.checkNothingWaits(ctx, table, list)
}

var errWorkFails = errors.New("the work that waits for the rollups fails; `tracker rollup` says why")

// drain does the work that is waiting. It withholds the cause of a failure, which may quote any key.
func (h Holder) drain(ctx context.Context) error {
	return h.WithWorker(ctx, func(ctx context.Context, w *Worker) error {
		if w.Drain(ctx) != nil {
			return cmp.Or(ctx.Err(), errWorkFails)
		}
		return nil
	})
}

// awaitMarks returns once the marks so far are computed. They hold keys themselves, and would bring a removed head back.
func (h Holder) awaitMarks(ctx context.Context, table driver.Table) error {
	const patience, poll = 3 * time.Second, 100 * time.Millisecond
	began := time.Now()
	for drained := false; ; {
		v := view{fresh: Freshness{Until: began}}
		if _, err := v.limitFreshness(ctx, table); err != nil || !v.fresh.Until.Before(began) {
			return err
		}
		var err error
		switch {
		case drained:
			err = errors.New("the rollups have not caught up yet")
		case time.Since(began) > patience:
			drained, err = true, h.drain(ctx)
		default:
			err = periodic.Sleep(ctx, poll)
		}
		if err != nil {
			return err
		}
	}
}

// checkNothingWaits fails while the trackers have work left that may hold an erased user's key.
func (h Holder) checkNothingWaits(ctx context.Context, table driver.Table, list *erasure.List) error {
	d, err := loadCatalog(ctx, table)
	if err != nil {
		return err
	}
	known, err := loadFaults(ctx, table)
	if err != nil {
		return err
	}
	for _, r := range d.Value.active() {
		if !d.Value.built(r) || slices.ContainsFunc(known, func(f fault) bool { return f.Rollup == r.ID }) {
			if err := h.drain(ctx); err != nil {
				return fmt.Errorf("rollup %s is being built or mended: %w", r.Name, err)
			}
			return fmt.Errorf("rollup %s was being built or mended, so its keys must be looked through again", r.Name)
		}
	}
	return eraseScan(ctx, table, func(span driver.Span, position []byte) bool { return h.Positions.Names(list, span, position) })
}

// eraseScan removes the plan of a build that no rollup waits for, if it holds an unwanted position.
func eraseScan(ctx context.Context, table driver.Table, unwanted func(driver.Span, []byte) bool) error {
	d, err := document.Load[buildPlan](ctx, table, catalogAddress, "scan")
	if err != nil || !d.Exists() {
		return err
	}
	stage := d.Value.stage(table)
	if _, err := stage.Rewind(ctx, func(r job.Range, cursor []byte) bool { return unwanted(r.Span, cursor) }); err != nil {
		return err
	}
	if !slices.ContainsFunc(d.Value.Spans, func(span driver.Span) bool { return unwanted(span, span.Bounds) || unwanted(span, d.Value.Cursor) }) {
		return nil
	}
	if err := stage.Discard(ctx); err != nil {
		return err
	}
	_, err = d.Delete(ctx)
	return err
}

// pickKeys loads some series, and returns those that pick chooses.
func pickKeys(ctx context.Context, table driver.Table, r rollup, keys []string, pick func(context.Context, *series) (bool, error)) (map[string]*series, error) {
	var mu sync.Mutex
	picked := map[string]*series{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, key := range keys {
		group.Go(func() error {
			s, err := loadSeries(ctx, table, r.ID, key)
			chosen := false
			if err == nil {
				chosen, err = pick(ctx, s)
			}
			if errors.Is(err, errDamaged) && !r.Dropped { // the trackers mend it
				_, err = addFaults(ctx, table, wrongSeries(seriesID{r.ID, key}, causeOf(err)))
			} else if errors.Is(err, errDamaged) {
				err = nil
			}
			erasure.Advanced(ctx)
			mu.Lock()
			defer mu.Unlock()
			if chosen {
				picked[key] = s
			}
			return err
		})
	}
	return picked, group.Wait()
}

// eraseKeys takes listed keys with a sweep, and users' ids without one.
func (h Holder) eraseKeys(ctx context.Context, table driver.Table, list *erasure.List, c catalog, r rollup, keys []string, sweep *keySweep) (removed int64, _ error) {
	ofUsers := h.IsOfUsers(r.Index)
	empty, err := pickKeys(ctx, table, r, keys, func(ctx context.Context, s *series) (bool, error) {
		if s.stored == nil { // a listing without a head is what a kill left of a removal
			return sweep != nil, nil
		}
		if sweep != nil && r.Dropped {
			if err := sweep.recount(ctx, &r, s); err != nil {
				return false, err
			}
		}
		// A suppression may have been lifted by now. The buckets that it hides are emptied by their marks.
		if through, erased := list.ErasedThrough(s.key); ofUsers && erased {
			return s.emptyThrough(ctx, r, through)
		}
		if sweep == nil {
			return false, nil
		}
		return sweep.isEmptiedByErasure(ctx, &r, s)
	})
	if err != nil || len(empty) == 0 {
		return 0, err
	}
	names, err := unwatched(ctx, table, c, r, slices.Collect(maps.Keys(empty)))
	if err != nil {
		return 0, err
	}
	// First, since a kill after the removal would leave no lead. And again, for an alert that fired in between.
	if err := h.Forget(ctx, r.Name, names); err != nil {
		return 0, err
	}
	for _, s := range empty {
		erasure.Advanced(ctx)
		if err := s.remove(ctx, r); err == nil {
			removed++
		} else if !errors.Is(err, errConflict) { // otherwise the key has new events
			return removed, err
		}
	}
	return removed, h.Forget(ctx, r.Name, names)
}

// unwatched returns those of a rollup's keys whose alerts go with them. Alerts know a rollup only by its name, which a
// stopped one may share with its successor.
func unwatched(ctx context.Context, table driver.Table, c catalog, r rollup, keys []string) (map[string]bool, error) {
	names := map[string]bool{}
	for _, key := range keys {
		names[asText(key)] = true
	}
	for _, successor := range c.active() {
		if successor.Name != r.Name || successor.ID == r.ID {
			continue
		}
		counted, err := pickKeys(ctx, table, successor, keys, isCounted)
		if err != nil {
			return nil, err
		}
		for key := range counted {
			delete(names, asText(key))
		}
	}
	return names, nil
}

func isCounted(_ context.Context, s *series) (bool, error) { return s.Counted, nil }

// steps lists the tiers that may have buckets, the coarsest first. That includes tiers which the config has lost.
func (s *series) steps(r rollup) []int64 {
	steps := slices.Collect(maps.Keys(s.Changes))
	for _, t := range r.Tiers.withHidden() {
		steps = append(steps, t.Step)
	}
	slices.Sort(steps)
	steps = slices.Compact(steps)
	slices.Reverse(steps)
	return steps
}

func (s *series) isEmpty(ctx context.Context, r rollup) (bool, error) {
	if s.hasCountedChange() {
		return false, nil
	}
	for _, step := range s.steps(r) {
		if buckets, _, err := s.buckets(ctx, step, allTime, math.MaxInt); err != nil || len(buckets) > 0 {
			return false, err
		}
	}
	return true, nil
}

// emptyThrough empties the buckets that hold no event after a Unix microsecond, and reports whether those were all.
func (s *series) emptyThrough(ctx context.Context, r rollup, through int64) (all bool, _ error) {
	all = true
	changed := false
	for _, step := range s.steps(r) {
		buckets, _, err := s.buckets(ctx, step, allTime, math.MaxInt)
		if err != nil {
			return false, err
		}
		for _, b := range buckets {
			if s.Last > through && b.Start+step > second(through) {
				all = false
				continue
			}
			if s.Changes[step] == nil {
				s.Changes[step] = map[int64]summary{}
			}
			s.Changes[step][b.Start], changed = summary{Start: b.Start}, true
		}
	}
	if !changed || all { // the removal needs no commit before it
		return all, nil
	}
	return false, s.commit(ctx)
}

// remove deletes a series that counts nothing. It fails with errConflict if a worker has changed the series.
func (s *series) remove(ctx context.Context, r rollup) error {
	// This stores the emptied buckets, and keeps out the workers that have read the head already.
	if err := s.commit(ctx); err != nil {
		return err
	}
	// Pages go first: a later series starts at revision 1, and could not change them.
	for _, step := range s.steps(r) {
		err := driver.EachCell(ctx, s.table, s.pagesAddress(step), "", func(cell driver.Cell) error {
			if p, _ := decode[page](cell.Value); p.Revision > s.Revision {
				return errConflict
			}
			return s.deleteCell(ctx, s.pagesAddress(step), cell)
		})
		if err != nil {
			return err
		}
	}
	if err := s.deleteCell(ctx, s.headAddress(), driver.Cell{Field: headField, Value: s.stored}); err != nil {
		return err
	}
	if err := s.table.Remove(ctx, listingAddress(s.id), s.key); err != nil {
		return err
	}
	// A worker may have begun the series anew, and listed it, in between.
	now, err := loadSeries(ctx, s.table, s.id, s.key)
	if err != nil || !now.Counted {
		return err
	}
	return list(ctx, s.table, &task{rollup: &r, key: s.key, last: &listing{now.Last, time.Now().UnixMicro()}})
}

func (s *series) deleteCell(ctx context.Context, at driver.Address, cell driver.Cell) error {
	swapped, err := s.table.Swap(ctx, at, cell.Field, cell.Value, nil, 0)
	if err == nil && !swapped {
		return errConflict
	}
	return err
}

// HaveMoved reports whether the rollups need nothing more from the table that held them before this one.
func HaveMoved(ctx context.Context, table driver.Table) (bool, error) {
	d, err := loadCatalog(ctx, table)
	return err == nil && !d.Value.Moving, err
}
