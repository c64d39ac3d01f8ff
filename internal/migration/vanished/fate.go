package vanished

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// tablesAtOnce is how many tables are asked at the same time.
const tablesAtOnce = 4

// Fate is what has become of the row that a copy was made from.
type Fate struct {
	// Exists is set if a table still has the row. Current is then its event, unless it is rejected or filtered out.
	Exists  bool
	Current *driver.Row
	// Purged is set if the row has vanished, and its copy is history. Otherwise a row that has vanished was deleted,
	// unless it has no Origins. Then nothing is known of it.
	Purged bool
	// Origins names the tables that the copy may have been made from. Named is set if its id says which.
	Origins []string
	Named   bool

	// mayBeReused is set if the copy may be history whose id another row has now.
	mayBeReused bool
}

// Judge returns the fates of some copies, as the primary servers show them now.
func (t *Tables) Judge(ctx context.Context, copies []*driver.Row) (map[events.Key]Fate, error) {
	if len(copies) == 0 {
		return nil, nil
	}
	r, err := t.loadRule(ctx)
	if err != nil {
		return nil, err
	}
	return r.judge(ctx, copies, time.Now())
}

// Current returns those of the copies that some table's row gives now. A table of which every row has been copied
// or is followed is asked only about the hours that it has had rows in.
func (t *Tables) Current(ctx context.Context, copies []*driver.Row, isFollowed func(table string) bool) (current []*driver.Row, _ error) {
	r, err := t.loadRule(ctx)
	if err != nil {
		return nil, err
	}
	toAsk := map[string][]events.Key{}
	for _, row := range copies {
		origins, _ := r.originsOf(row)
		for _, o := range origins {
			hours := r.copied[o.name]
			if o.table != nil && ((hours.From <= row.Key.Time && row.Key.Time < hours.Before) || !isFollowed(o.name)) {
				toAsk[o.name] = append(toAsk[o.name], row.Key)
			}
		}
	}
	err = r.ask(ctx, toAsk, func(key events.Key, row *driver.Row, _, _ bool) {
		if row != nil && row.Key == key {
			current = append(current, row)
		}
	})
	return current, err
}

// judge asks each table once about all the copies that may be its own.
func (r rule) judge(ctx context.Context, copies []*driver.Row, now time.Time) (map[events.Key]Fate, error) {
	fates := make(map[events.Key]Fate, len(copies))
	toAsk := map[string][]events.Key{}
	for _, row := range copies {
		if _, repeated := fates[row.Key]; repeated {
			continue
		}
		origins, named := r.originsOf(row)
		fate := Fate{Purged: r.isHistory(row, now), Named: named}
		for _, o := range origins {
			if named || o.canHave(row.Type) {
				fate.Origins = append(fate.Origins, o.name)
			}
			if o.table != nil {
				toAsk[o.name] = append(toAsk[o.name], row.Key)
			}
		}
		// Each month may count its ids from 1, and so does a table after TRUNCATE.
		mayBeDropped := slices.ContainsFunc(origins, func(o origin) bool { return row.Key.Time < o.droppedBefore })
		fate.mayBeReused = fate.Purged && (len(fate.Origins) != 1 || mayBeDropped)
		fates[row.Key] = fate
	}
	err := r.ask(ctx, toAsk, func(key events.Key, current *driver.Row, holds, gone bool) {
		fate := fates[key]
		if holds {
			fate.noteHolder(key, current)
		} else if gone && !fate.Exists {
			fate.Purged = true
		}
		fates[key] = fate
	})
	return fates, err
}

// ask passes on the answers of tables, one at a time. Gone is set for a table that was dropped since the rule was loaded.
func (r rule) ask(ctx context.Context, byTable map[string][]events.Key, answer func(key events.Key, current *driver.Row, holds, gone bool)) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(tablesAtOnce)
	for name, keys := range byTable {
		group.Go(func() error {
			held, err := r.byName[name].table.Holds(ctx, keys)
			gone := errors.Is(err, driver.ErrTableGone)
			if err != nil && !gone {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, key := range keys {
				current, holds := held[key]
				answer(key, current, holds, gone)
			}
			return nil
		})
	}
	return group.Wait()
}

// noteHolder takes in that a table has a row with the copy's id.
func (f *Fate) noteHolder(copied events.Key, current *driver.Row) {
	hasMoved := current == nil || current.Key.Time != copied.Time || current.Key.UserID != copied.UserID
	if hasMoved && f.mayBeReused {
		return
	}
	if f.Current == nil || (current != nil && current.Key == copied) {
		f.Current = current
	}
	f.Exists, f.Purged = true, false
}
