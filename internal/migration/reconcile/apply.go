package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// applier makes one server's changes to the copies in Cassandra.
type applier struct {
	*Worker
	vanished *vanished.Tables
	scanner  job.Scanner // not throttled

	mu     sync.Mutex             // a run that has lost its lease may overlap the next
	purges map[string]*purgeWatch // by table
}

func (a *applier) apply(ctx context.Context, progress feed.Progress, batch *feed.Batch) error {
	state, err := a.Control.State(ctx)
	if err != nil {
		return err
	}
	byTable := map[string][]driver.RowChange{}
	var rejected []driver.Rejected
	for _, change := range batch.Changes {
		byTable[change.Table] = append(byTable[change.Table], change)
		if change.Rejected != nil {
			rejected = append(rejected, *change.Rejected)
		}
	}
	renamed, err := a.admitFollowed(ctx, slices.Collect(maps.Keys(byTable)))
	if err != nil {
		return err
	}
	for name, former := range renamed {
		batch.Events = append(batch.Events, driver.TableEvent{
			Kind: driver.Gap, Table: name, Reason: fmt.Sprintf("it changed while it held rows that were copied from %s", former),
		})
		delete(byTable, name)
	}
	all, err := a.outcomesOf(ctx, state, progress, batch, byTable)
	if err != nil {
		return err
	}
	if err := a.write(ctx, a.Schema(state), all, batch.AsOf); err != nil {
		return err
	}
	for _, event := range batch.Events {
		if event.Kind == driver.Dropped {
			if err := a.vanished.NoteDropped(ctx, event.Table, batch.AsOf); err != nil {
				return err
			}
		}
	}
	return errors.Join(a.notePurges(ctx, byTable), a.quarantineFollowed(ctx, rejected))
}

func (a *applier) notePurges(ctx context.Context, byTable map[string][]driver.RowChange) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var found []Purge
	for name, changes := range byTable {
		if table, mapped := a.Tables.Named(name); mapped && table.Traits().PurgedAfter == 0 {
			a.purges[name] = cmp.Or(a.purges[name], &purgeWatch{})
			found = append(found, a.purges[name].add(ctx, table, changes)...)
		}
	}
	return a.savePurges(ctx, found)
}

// outcomesOf works table by table. Two tables can hold the same copy only if ids come from a column, and then they are asked.
func (a *applier) outcomesOf(ctx context.Context, state phase.State, progress feed.Progress, batch *feed.Batch, byTable map[string][]driver.RowChange) (outcomes, error) {
	all := outcomes{}
	var shared, unsure []*driver.Row
	restamp := false
	for name, changes := range byTable {
		table, mapped := a.Tables.Named(name)
		if !mapped {
			continue
		}
		traits, own := table.Traits(), make(outcomes, 2*len(changes))
		mayLackRows := !state.Cassandra.IsBackfilled() || progress.GapOf(name) != nil
		isRewritten := tableLog{Progress: progress, table: name}.rewrite() != nil // even beside a wider gap
		for _, change := range changes {
			own.add(change, traits.PurgedAfter, mayLackRows)
		}
		var copied []driver.Entry
		for key, o := range own {
			if !o.removed {
				copied = append(copied, driver.Entry{Row: o.row})
			}
			if o.removed && traits.IDColumn {
				shared = append(shared, o.row)
			}
			if (o.removed || o.purged) && isRewritten {
				unsure = append(unsure, o.row)
			}
			if _, taken := all[key]; !taken || !o.removed {
				all[key] = o
			}
		}
		widened, err := a.vanished.NoteFollowed(ctx, name, copied)
		if err != nil {
			return nil, err
		}
		restamp = restamp || (widened && traits.IDColumn)
	}
	// Another server's follower may have seen no reason to ask these tables. Its removal must lose to these puts.
	if restamp {
		if err := batch.Restamp(ctx); err != nil {
			return nil, err
		}
	}
	if err := a.addOutdated(ctx, all, unsure); err != nil {
		return nil, err
	}
	replaced, err := a.replaceHistory(ctx, all)
	if err != nil {
		return nil, err
	}
	return all, a.spareShared(ctx, state, all, append(shared, replaced...))
}

// replaceHistory hides the purged copies of the events that have been inserted again with other content, as when a table is
// truncated and reloaded. Otherwise either copy might be served. It returns them.
func (a *applier) replaceHistory(ctx context.Context, all outcomes) (replaced []*driver.Row, _ error) {
	mayHaveHistory, err := a.vanished.MayHaveHistory(ctx)
	if err != nil {
		return nil, err
	}
	var inserted, purged []*driver.Row
	live := map[place]bool{}
	for _, o := range all {
		if o.purged {
			purged = append(purged, o.row)
		}
		if o.isNew && mayHaveHistory(o.row) {
			inserted = append(inserted, o.row)
			live[placeOf(o.row)] = live[placeOf(o.row)] || !o.purged
		}
	}
	copies, err := copiesBeside(ctx, a.Stores[composite.New], inserted)
	for _, row := range append(copies, purged...) {
		isLive, isInserted := live[placeOf(row)]
		if o, decided := all[row.Key]; (!decided && isInserted) || (o.purged && isLive) {
			all.hide(row, time.Now(), true)
			replaced = append(replaced, row)
		}
	}
	return replaced, err
}

// spareShared takes back the removal of each copy that another row still calls for, as when a row moves to an archive table.
func (a *applier) spareShared(ctx context.Context, state phase.State, all outcomes, removed []*driver.Row) error {
	removed = slices.DeleteFunc(removed, func(row *driver.Row) bool { return !all[row.Key].removed })
	if len(removed) == 0 {
		return nil
	}
	logs, err := a.LogProgress(ctx)
	if err != nil {
		return err
	}
	isFollowed := func(table string) bool { return state.Cassandra.IsBackfilled() && logOf(logs, table).delivers() }
	current, err := a.vanished.Current(ctx, removed, isFollowed)
	for _, row := range current {
		all[row.Key] = outcome{row: row}
	}
	return err
}

// addOutdated is for a table that has been rewritten, and not yet copied again. Its copies need not be what the log says
// that its rows were, so it looks for those that share the user, time and id of a removed row. They share its outcome.
func (a *applier) addOutdated(ctx context.Context, all outcomes, removed []*driver.Row) error {
	copies, err := copiesBeside(ctx, a.Stores[composite.New], removed)
	if err != nil {
		return err
	}
	copies = slices.DeleteFunc(copies, func(row *driver.Row) bool { _, decided := all[row.Key]; return decided })
	fates, err := a.vanished.Judge(ctx, copies)
	rewritten := map[place]bool{} // the log has the last word on these, whatever has become of their rows since
	for _, row := range removed {
		rewritten[placeOf(row)] = all[row.Key].removed || all[row.Key].purged
	}
	for _, row := range copies {
		fate := fates[row.Key]
		if (fate.Purged && !rewritten[placeOf(row)]) || (fate.Current != nil && fate.Current.Key == row.Key) {
			continue
		}
		all[row.Key] = outcome{row: row, removed: true}
		if fate.Current == nil {
			all.hide(row, time.Now(), fate.Exists || fate.Purged)
		}
	}
	return err
}

// write keeps the deleted rows before it removes any. An update's put and removal go in one write, unless its user changes.
func (a *applier) write(ctx context.Context, schema driver.Schema, all outcomes, asOf time.Time) error {
	cutoff := schema.Cutoff(time.Now())
	var kept []vanished.Copy
	histories := make([]driver.Entry, 0, len(all))
	for key, o := range all {
		if key.Time < cutoff {
			continue
		}
		if o.kept != nil {
			kept = append(kept, *o.kept)
		}
		histories = append(histories, driver.Entry{Partition: driver.History(key.UserID), Row: o.row})
	}
	if err := a.vanished.Keep(ctx, a.Kept, kept, schema.Retention); err != nil {
		return err
	}
	slices.SortFunc(histories, func(a, b driver.Entry) int {
		return cmp.Or(cmp.Compare(a.Key.UserID, b.Key.UserID), cmp.Compare(a.Key.ID, b.Key.ID))
	})
	target := a.Stores[composite.New]
	return a.scanner.Write(ctx, target.Name(), histories, func(ctx context.Context, some []driver.Entry) error {
		batch := driver.Batch{Retention: schema.Retention, AsOf: asOf}
		for _, entry := range some {
			if all[entry.Key].removed {
				batch.Remove = schema.Place(batch.Remove, entry.Row)
			} else {
				batch.Entries = schema.Place(batch.Entries, entry.Row)
			}
		}
		return target.Put(ctx, batch)
	})
}
