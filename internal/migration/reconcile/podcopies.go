package reconcile

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/driver"
)

// refuseOutdated is for the copies of old rows that only a returning pod has. Unlike other events, they may have been
// removed while it was away. It turns each of those from one that the serving pod lacks into one that the other must lose.
func (v *verification) refuseOutdated(ctx context.Context, differences []difference) error {
	serving := v.FencingToken.Source
	lacked := map[events.Key]*driver.Row{}
	for _, d := range differences {
		if d.kind == Missing && d.in == serving && d.right.Foreign() {
			lacked[d.right.Key] = d.right
		}
	}
	var mu sync.Mutex
	var rows []*driver.Row
	kept := map[events.Key]bool{}
	group, reading := errgroup.WithContext(ctx)
	for key, row := range lacked {
		v.goRead(group, func() error {
			// A pod that has the row in its history has only lost a lookup.
			if own, err := v.get(reading, list{serving, driver.History(key.UserID)}, key); own != nil || err != nil {
				return err
			}
			isKept, err := v.Kept.Has(reading, key)
			mu.Lock()
			defer mu.Unlock()
			rows, kept[key] = append(rows, row), isKept
			return err
		})
	}
	if err := group.Wait(); err != nil || len(rows) == 0 {
		return err
	}
	fates, err := v.fatesOfOutdated(ctx, rows, kept)
	for i := range differences {
		d := &differences[i]
		if fate, outdated := fates[d.entry.Key]; outdated && d.kind == Missing && d.in == serving {
			d.kind, d.in, d.entry.Row = Extra, v.FencingToken.Target, d.right
			d.fate, d.isKept = &fate, kept[d.entry.Key]
		}
	}
	return err
}

// fatesOfOutdated returns the fates of those of the rows that the serving pod is right to lack.
func (v *verification) fatesOfOutdated(ctx context.Context, rows []*driver.Row, kept map[events.Key]bool) (map[events.Key]vanished.Fate, error) {
	others, err := copiesBeside(ctx, v.Stores[v.FencingToken.Source], rows)
	if err != nil {
		return nil, err
	}
	successors := map[place]*driver.Row{}
	for _, other := range others {
		successors[placeOf(other)] = other
	}
	var judged map[events.Key]vanished.Fate
	if site := v.site(); site.Tables != nil && !v.state.Retired {
		if judged, err = site.Vanished().Judge(ctx, rows); err != nil {
			return nil, err
		}
	}
	// MySQL is retired only once the serving pods have every change.
	missedChanges := v.state.Retired && !v.state.Pod(v.FencingToken.Pod).Final
	fates := map[events.Key]vanished.Fate{}
	for _, row := range rows {
		switch fate := judged[row.Key]; {
		case fate.Current != nil && fate.Current.Key == row.Key: // the lost pod alone got it
		case fate.Exists, !fate.Purged && len(fate.Origins) > 0:
			fates[row.Key] = fate
		case kept[row.Key]:
			fates[row.Key] = vanished.Fate{}
		case successors[placeOf(row)] != nil && !v.state.Pod(v.FencingToken.Pod).Final:
			fates[row.Key] = vanished.Fate{Exists: true, Current: successors[placeOf(row)]}
		case missedChanges: // it is kept, since nothing tells what has replaced it
			fates[row.Key] = vanished.Fate{Exists: true}
		}
	}
	return fates, nil
}
