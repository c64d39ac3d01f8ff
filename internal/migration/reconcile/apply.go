package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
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
}

// outcome is what a batch leaves of one copy.
type outcome struct {
	row     *driver.Row
	removed bool
	// kept is set for a removed copy that may be the last of its event.
	kept *vanished.Copy
}

// outcomes holds the last word on each copy. Since keys hold a digest, an update is a removal and a put of another key.
type outcomes map[events.Key]outcome

// add takes the changes in the order of the log. If keepsPurged is set, the copy of a purged row is written.
func (o outcomes) add(change driver.RowChange, purgedAfter time.Duration, keepsPurged bool) {
	before, after := change.Before, change.After
	switch {
	case before == nil:
	case after != nil && after.Key == before.Key: // only a column that is left out has changed
	case after != nil:
		o[before.Key] = outcome{row: before, removed: true}
	case change.IsPurge(purgedAfter):
		if keepsPurged {
			after = before
		}
	default:
		o[before.Key] = outcome{before, true, &vanished.Copy{Row: *before, Hidden: change.Time.UTC(), Replaced: !change.Deleted}}
	}
	if after != nil {
		o[after.Key] = outcome{row: after}
	}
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
	all, err := a.outcomesOf(ctx, state, progress, byTable)
	if err != nil {
		return err
	}
	if err := a.write(ctx, a.Schema(state), all, batch.AsOf); err != nil {
		return err
	}
	for _, event := range batch.Events {
		if event.Kind == driver.Dropped {
			if err := a.vanished.NoteDropped(ctx, event.Table); err != nil {
				return err
			}
		}
	}
	return a.quarantineFollowed(ctx, rejected)
}

// outcomesOf works table by table. Two tables can hold the same copy only if ids come from a column, and then they are asked.
func (a *applier) outcomesOf(ctx context.Context, state phase.State, progress feed.Progress, byTable map[string][]driver.RowChange) (outcomes, error) {
	all := outcomes{}
	var shared, unsure []*driver.Row
	for name, changes := range byTable {
		table, mapped := a.Tables.Named(name)
		if !mapped {
			continue
		}
		traits, own := table.Traits(), make(outcomes, 2*len(changes))
		for _, change := range changes {
			own.add(change, traits.PurgedAfter, !state.Cassandra.IsBackfilled())
		}
		gap := progress.GapOf(name)
		var copied []driver.Entry
		for key, o := range own {
			if !o.removed {
				copied = append(copied, driver.Entry{Row: o.row})
			}
			if o.removed && traits.IDColumn {
				shared = append(shared, o.row)
			}
			if o.removed && gap != nil && gap.Rewritten {
				unsure = append(unsure, o.row)
			}
			if _, taken := all[key]; !taken || !o.removed {
				all[key] = o
			}
		}
		if err := a.vanished.NoteCopied(ctx, name, copied); err != nil {
			return nil, err
		}
	}
	if err := a.addOutdated(ctx, all, unsure); err != nil {
		return nil, err
	}
	return all, a.spareShared(ctx, all, shared)
}

// spareShared takes back the removal of each copy that another row still calls for, as when a row moves to an archive table.
func (a *applier) spareShared(ctx context.Context, all outcomes, removed []*driver.Row) error {
	fates, err := a.vanished.Judge(ctx, removed)
	for key, fate := range fates {
		if fate.Current != nil && fate.Current.Key == key {
			all[key] = outcome{row: fate.Current}
		}
	}
	return err
}

// addOutdated is for a table that has been rewritten, and not yet copied again. Its copies need not be what the log says
// that its rows were, so it looks for those that share the user, time and id of a removed row. They share its outcome.
func (a *applier) addOutdated(ctx context.Context, all outcomes, removed []*driver.Row) error {
	copies, err := a.copiesBeside(ctx, removed)
	if err != nil {
		return err
	}
	copies = slices.DeleteFunc(copies, func(row *driver.Row) bool { _, decided := all[row.Key]; return decided })
	fates, err := a.vanished.Judge(ctx, copies)
	for _, row := range copies {
		fate := fates[row.Key]
		if fate.Purged || (fate.Current != nil && fate.Current.Key == row.Key) {
			continue
		}
		all[row.Key] = outcome{row: row, removed: true}
		if fate.Current == nil {
			all[row.Key] = outcome{row, true, &vanished.Copy{Row: *row, Hidden: time.Now().UTC(), Replaced: fate.Exists}}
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
