package rollup

import (
	"context"
	"errors"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/driver"
)

// keySweep asks the events which keys only erased users had.
type keySweep struct {
	*Worker
	pacer job.Pacer
	// since is when the oldest erasure that is not done was requested.
	since time.Time
}

// eventsOf returns what a rollup counts. That is nothing for a stopped one whose index has gone too.
func (k *keySweep) eventsOf(r *rollup) (driver.ReadWriter, error) {
	switch field, built := r.field(k.site.Schema()); {
	case built:
		return k.site.Events(), nil
	case field == "" && r.Dropped:
		return noEvents{}, nil
	}
	return nil, errors.New("its index is not built yet")
}

type noEvents struct{ driver.ReadWriter }

func (noEvents) Read(context.Context, driver.Partition, driver.Range) (driver.Slice, error) {
	return driver.Slice{}, nil
}

// recount brings a series of a stopped rollup up to date, since no mark does. Buckets that have outlived their events stay.
func (k *keySweep) recount(ctx context.Context, r *rollup, s *series) error {
	source, err := k.eventsOf(r)
	if err != nil {
		return err
	}
	t := &task{rollup: r, key: s.key, marked: periods{allTime}}
	err = t.repeat(ctx, func() error {
		t.rows = 0
		if err := k.advanceFrom(ctx, source, s.table, t, false); err != nil {
			return err
		}
		erasure.Advanced(ctx)
		return k.pacer.Wait(ctx, t.rows)
	})
	if err != nil {
		return err
	}
	now, err := loadSeries(ctx, s.table, r.ID, s.key)
	if err == nil {
		*s = *now
	}
	return err
}

// isEmptiedByErasure reports whether a series is empty, and nothing but an erasure explains that.
// Any other key stays, since a rule may be watching its silence.
func (k *keySweep) isEmptiedByErasure(ctx context.Context, r *rollup, s *series) (bool, error) {
	last, now := second(s.Last), time.Now().Unix()
	expired := last < k.cutoff(r, k.since)
	purged := r.mayBePurged && last < min(r.purges.horizon(now), r.Tiers.horizon(len(r.Tiers)-1, now))
	if !s.Counted || s.Lost != 0 || expired || purged {
		return false, nil
	}
	if empty, err := s.isEmpty(ctx, *r); err != nil || !empty {
		return false, err
	}
	source, err := k.eventsOf(r)
	if err != nil {
		return false, err
	}
	// An event that was retracted, or is older than every tier, is still stored. An erased one cannot be read.
	counted := false
	err = driver.EachRow(ctx, source, driver.Partition{Index: r.Index, Value: s.key}, driver.Everything(gapRows), func(row *driver.Row) bool {
		_, counted = r.valueOf(row)
		return !counted
	})
	return err == nil && !counted, err
}
