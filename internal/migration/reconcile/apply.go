package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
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
	byTable := groupByTable(batch.Changes)
	var rejected []driver.Rejected
	for _, change := range batch.Changes {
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

// groupByTable keeps each table's changes in order. It copies none if they are all of one table.
func groupByTable(changes []driver.RowChange) map[string][]driver.RowChange {
	byTable := map[string][]driver.RowChange{}
	for len(changes) > 0 {
		name, end := changes[0].Table, 1
		for end < len(changes) && changes[end].Table == name {
			end++
		}
		if earlier, seen := byTable[name]; seen {
			byTable[name] = append(earlier, changes[:end]...)
		} else {
			byTable[name] = slices.Clip(changes[:end])
		}
		changes = changes[end:]
	}
	return byTable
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
		copied := make([]driver.Entry, 0, len(changes))
		for _, o := range own {
			if !o.removed {
				copied = append(copied, driver.Entry{Row: o.row})
			}
			if o.removed && traits.IDColumn {
				shared = append(shared, o.row)
			}
			if (o.removed || o.purged) && isRewritten {
				unsure = append(unsure, o.row)
			}
		}
		all = all.merge(own)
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
	ordered := make([]hashedOutcome, 0, len(all))
	for key, o := range all {
		if key.Time < cutoff {
			continue
		}
		if o.kept != nil {
			kept = append(kept, *o.kept)
		}
		ordered = append(ordered, hashedOutcome{maphash.Comparable(eventSeed, [2]string{key.UserID, key.ID}), o.row, o.removed})
	}
	if err := a.vanished.Keep(ctx, a.Kept, kept, schema.Retention); err != nil {
		return err
	}
	slices.SortFunc(ordered, func(a, b hashedOutcome) int { return cmp.Compare(a.event, b.event) })
	histories := make([]driver.Entry, len(ordered))
	removed := make(map[*driver.Row]bool, len(ordered)/2)
	for i, o := range ordered {
		histories[i] = driver.Entry{Partition: driver.History(o.row.Key.UserID), Row: o.row}
		if o.removed {
			removed[o.row] = true
		}
	}
	target := a.Stores[composite.New]
	return a.scanner.Write(ctx, target.Name(), histories, func(ctx context.Context, some []driver.Entry) error {
		perRow := 1 + len(schema.Indexes)
		batch := driver.Batch{Retention: schema.Retention, AsOf: asOf}
		batch.Entries = make([]driver.Entry, 0, perRow*min(len(some), len(histories)-len(removed)))
		batch.Remove = make([]driver.Entry, 0, perRow*min(len(some), len(removed)))
		for _, entry := range some {
			if removed[entry.Row] {
				batch.Remove = schema.Place(batch.Remove, entry.Row)
			} else {
				batch.Entries = schema.Place(batch.Entries, entry.Row)
			}
		}
		return target.Put(ctx, batch)
	})
}

// hashedOutcome sorts the copies of an event together, several times faster than their keys would.
type hashedOutcome struct {
	event   uint64
	row     *driver.Row
	removed bool
}

var eventSeed = maphash.MakeSeed()
