package reconcile

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Vanished returns what tells the fates of the old tables' rows.
func (w *Worker) Vanished() *vanished.Tables {
	return &vanished.Tables{Mapped: w.Tables, Known: w.KnownTables, Control: w.Control.Table()}
}

// comparesOldTables reports whether the old tables are what Cassandra's copies are checked against.
func (v *verification) comparesOldTables() bool {
	return v.FencingToken.Source == composite.Old && v.FencingToken.Target == composite.New && !v.ofPods()
}

// purgedIn returns the purged history among the scanned entries of a range.
func (v *verification) purgedIn(ctx context.Context, r job.Range, entries []driver.Entry) (map[events.Key]bool, error) {
	if !v.comparesOldTables() || r.Side != composite.New || r.Lookups {
		return nil, nil
	}
	rows := make([]*driver.Row, len(entries))
	for i, entry := range entries {
		rows[i] = entry.Row
	}
	return v.vanished.Purged(ctx, rows)
}

// sourceWithHistory returns the source, with the purged rows too, since those can be corrected like any other.
func (v *verification) sourceWithHistory() driver.ReadWriter {
	if v.comparesOldTables() {
		return v.vanished.WithHistory(v.Stores[composite.Old], v.Stores[composite.New])
	}
	return v.Stores[v.FencingToken.Source]
}

// judgeCopies returns the fates of the old rows that Cassandra's histories have and the source lacks. A copy that is history
// is put in the place of its row, so that it is no difference, and its lookups are checked against it.
func (v *verification) judgeCopies(ctx context.Context, sources rowSet) (map[events.Key]vanished.Fate, error) {
	if !v.comparesOldTables() {
		return nil, nil
	}
	copies := rowSet{}
	for in, rows := range sources {
		for key, row := range rows {
			if row == nil {
				copies.want(list{composite.New, in.Partition}, key)
			}
		}
	}
	if err := v.readAll(ctx, copies); err != nil {
		return nil, err
	}
	var foreign []*driver.Row
	for _, rows := range copies {
		for _, row := range rows {
			if row != nil && row.Foreign() {
				foreign = append(foreign, row)
			}
		}
	}
	fates, err := v.vanished.Judge(ctx, foreign)
	for _, row := range foreign {
		fate := fates[row.Key]
		cameBack := fate.Current != nil && fate.Current.Key == row.Key
		mayBeAnothersCopy := v.options.Shared && !fate.Exists && !fate.Named
		if fate.Purged || cameBack || mayBeAnothersCopy {
			sources[list{composite.Old, driver.History(row.Key.UserID)}][row.Key] = row
		} else if !fate.Exists && len(fate.Origins) == 0 { // no table is known to have deleted it
			delete(fates, row.Key)
		}
	}
	return fates, err
}

// judgeOrphans returns the keys of the purged rows of which only lookups are intact, and puts those in the place of the rows.
// They are the last copies. It must follow judgeCopies, whose fates it takes.
func (v *verification) judgeOrphans(ctx context.Context, sources, held rowSet, fates map[events.Key]vanished.Fate) (map[events.Key]bool, error) {
	if !v.comparesOldTables() {
		return nil, nil
	}
	history := func(key events.Key) list { return list{composite.Old, driver.History(key.UserID)} }
	var orphans []*driver.Row
	for in, rows := range held {
		for key, row := range rows {
			_, judged := fates[key]
			if in.side == composite.New && !in.IsHistory() && row != nil && !judged && sources[history(key)][key] == nil {
				orphans = append(orphans, row)
			}
		}
	}
	purged, err := v.vanished.Purged(ctx, orphans)
	if err != nil {
		return nil, err
	}
	for _, row := range orphans {
		if !purged[row.Key] || !row.Foreign() {
			continue
		}
		switch halfHidden, err := v.Kept.Has(ctx, row.Key); {
		case err != nil:
			return nil, err
		case halfHidden:
			delete(purged, row.Key)
		default:
			sources[history(row.Key)][row.Key] = row
		}
	}
	return purged, nil
}

// isDeleted reports whether the difference is a copy of an old row that was deleted.
func (d difference) isDeleted() bool { return d.fate != nil && !d.fate.Exists }

// isOutdated reports whether the difference is a copy of an old row that has changed, and is still an event.
func (d difference) isOutdated() bool { return d.fate != nil && d.fate.Current != nil }

// keep stores the copies that a repair is about to remove, unless they are surely outdated. A row with the same key and another
// time may be a new one, as after a TRUNCATE.
func (v *verification) keep(ctx context.Context, differences []difference) error {
	if v.options.Prune {
		return nil
	}
	copies := map[events.Key]vanished.Copy{}
	for _, d := range differences {
		isUpdated := d.isOutdated() && d.fate.Current.Key.Time == d.entry.Key.Time
		if d.fate != nil && !isUpdated && d.entry.Foreign() && !d.isKept {
			copies[d.entry.Key] = vanished.Copy{Row: *d.entry.Row, Hidden: time.Now().UTC(), Replaced: d.fate.Exists}
		}
	}
	return v.vanished.Keep(ctx, v.Kept, slices.Collect(maps.Values(copies)), v.schema.Retention)
}

func (w *Worker) mayHaveKept(state phase.State) bool {
	return w.Tables != nil && w.Kept.Table != nil && state.Rung > phase.MySQL && !state.Retired
}

// showAgain puts back the kept copies that purged_after has come to cover.
func (w *Worker) showAgain(ctx context.Context, state phase.State) (int64, error) {
	if !w.mayHaveKept(state) {
		return 0, nil
	}
	stamp := func() (time.Time, error) { return w.stamp(ctx, state) }
	return w.Vanished().ShowAgain(ctx, w.Kept, w.Stores[composite.New], w.Schema(state), stamp)
}

// EachKept visits the copies that are hidden. It leaves out those whose rows came back and were copied again.
func (w *Worker) EachKept(ctx context.Context, state phase.State, visit func(vanished.Copy) error) error {
	return w.Kept.Each(ctx, w.Schema(state).Cutoff(time.Now()), func(copies []vanished.Copy) error {
		erased, err := w.Control.Erasures().Recent(ctx)
		if err != nil {
			return err
		}
		for _, c := range copies {
			if erased.Covers(c.Key) {
				continue
			}
			served, err := w.Stores[composite.New].Read(ctx, driver.History(c.Key.UserID), driver.Only(c.Key))
			if err == nil && len(served.Rows) == 0 {
				err = visit(c)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
