package rollup

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/crossfade/crossfade/repository/driver"
)

// bucketID names a bucket within a series.
type bucketID struct{ step, start int64 }

func (b bucketID) period() period { return period{b.start, b.start + b.step} }

func (b bucketID) compare(other bucketID) int {
	return cmp.Or(cmp.Compare(b.step, other.step), cmp.Compare(b.start, other.start))
}

// difference is a bucket as it is stored, and as the events make it.
type difference struct{ stored, computed summary }

// comparison is what computing some times of a series again would change.
type comparison struct {
	differences map[bucketID]difference
	counted     bool // set if the series has had events, and so must be listed
}

// compare computes buckets as a build would, and stores nothing. Expired events are therefore treated as in a build.
func (v *verification) compare(ctx context.Context, r *rollup, key string, marked periods) (comparison, error) {
	stored, err := loadSeries(ctx, v.table, r.ID, key)
	if err != nil {
		return comparison{}, err
	}
	now := v.now()
	trial := *stored
	if stored.isAhead(now) {
		return comparison{}, errClockAhead
	}
	trial.Clock = max(trial.Clock, now.Unix())
	found := comparison{differences: map[bucketID]difference{}}
	for len(marked) > 0 {
		// Each step starts from the differences alone, so memory does not grow with the buckets that are right.
		trial.Changes = withDifferences(stored.Changes, found.differences)
		c := v.computation(&trial, r, now, true)
		marked, err = c.run(ctx, marked)
		if err != nil {
			return found, err
		}
		if err := found.update(ctx, stored, trial.Changes); err != nil {
			return found, err
		}
		if err := v.scanner.Wait(ctx, c.rows); err != nil {
			return found, err
		}
	}
	found.counted = trial.Counted
	return found, nil
}

func withDifferences(changes map[int64]map[int64]summary, differences map[bucketID]difference) map[int64]map[int64]summary {
	all := map[int64]map[int64]summary{}
	for step, buckets := range changes {
		all[step] = maps.Clone(buckets)
	}
	for id, d := range differences {
		if all[id.step] == nil {
			all[id.step] = map[int64]summary{}
		}
		all[id.step][id.start] = d.computed
	}
	return all
}

// update compares computed buckets with those of a series.
func (c *comparison) update(ctx context.Context, s *series, computed map[int64]map[int64]summary) error {
	var ids []bucketID
	for step, buckets := range computed {
		for start := range buckets {
			ids = append(ids, bucketID{step, start})
		}
	}
	stored, err := s.pick(ctx, ids)
	for id, have := range stored {
		if want := computed[id.step][id.start]; have == want {
			delete(c.differences, id)
		} else {
			c.differences[id] = difference{have, want}
		}
	}
	return err
}

// pick returns the named buckets. One that is not stored is returned empty.
func (s *series) pick(ctx context.Context, ids []bucketID) (map[bucketID]summary, error) {
	picked := map[bucketID]summary{}
	var page period
	var step int64
	var inPage map[int64]summary
	for _, id := range slices.SortedFunc(slices.Values(ids), bucketID.compare) {
		if change, inHead := s.Changes[id.step][id.start]; inHead {
			picked[id] = change
			continue
		}
		if id.step != step || !page.holds(id.start) {
			step, page = id.step, pageOf(id.step, id.start)
			buckets, _, err := s.buckets(ctx, step, page, math.MaxInt)
			if err != nil {
				return nil, err
			}
			inPage = byStart(buckets)
		}
		picked[id] = cmp.Or(inPage[id.start], summary{Start: id.start})
	}
	return picked, nil
}

// addPending adds the marks and intents that a table holds for some series. A mark only ever moves to a later round, and
// is written there before it is removed, so reading the rounds in order finds every one that is not done.
func addPending(ctx context.Context, table driver.Table, pending marks, wanted func(key string) bool) error {
	for id := range queueCount {
		d, err := loadCatalog(ctx, table)
		for number := d.Value.Queues[id].finished(); err == nil && number <= d.Value.Queues[id].Open; number++ {
			err = driver.EachCellPage(ctx, table, id.round(number), "", 100, func(cells []driver.Cell) error {
				return pending.addCells(cells, wanted)
			})
			if err == nil {
				err = d.Reload(ctx)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m marks) addCells(cells []driver.Cell, wanted func(key string) bool) error {
	for _, cell := range cells {
		stored, err := decode[marks](cell.Value)
		if err != nil {
			return err
		}
		for id, keys := range stored {
			for key, list := range keys {
				if wanted(key) {
					m.add(id, key, list...)
					m[id][key] = m[id][key].merged()
				}
			}
		}
	}
	return nil
}
