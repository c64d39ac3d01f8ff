package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const maxCopySpans = 1024

func isOwnHistory(span driver.Span) bool { return !span.Lookups && !span.Foreign }

// Backfill copies every row of the other store to the target, and derives its lookups there. Unless again is set, a
// store that is backfilled gets only the old tables that have changed unfollowed, or else just the totals are returned.
func (w *Worker) Backfill(ctx context.Context, target composite.Side, again bool) (Counts, error) {
	if target == composite.Old {
		if err := w.Control.AwaitStandby(ctx); err != nil {
			return Counts{}, err
		}
	}
	state, token, err := w.authorise(ctx, func(state phase.State, reports []phase.Report) (phase.FencingToken, error) {
		return state.StartBackfill(target, reports)
	})
	if err != nil {
		return Counts{}, err
	}
	name, whole := [...]string{"reverse backfill", "backfill"}[target], again || !state.Evidence(target).IsBackfilled()
	var changed []string
	if !whole && target == composite.New {
		if changed, err = w.Unfollowed(ctx); err != nil {
			return Counts{}, err
		}
	}
	if !whole && len(changed) == 0 {
		return w.lastTotals(ctx, name)
	}
	if !whole {
		name = "catch-up"
	}
	j, err := w.join(ctx, jobSpec{name, state, token, again || !whole, func(ctx context.Context) ([]task, error) {
		return w.split(ctx, token.Source, maxCopySpans, func(span driver.Span) bool {
			return !span.Lookups && (whole || (span.Foreign && slices.Contains(changed, span.Name())))
		})
	}})
	if err != nil {
		return Counts{}, err
	}
	counts, err := j.copy(ctx, func(task) composite.Side { return target })
	if err != nil {
		return counts, err
	}
	copied := maps.Clone(j.Marks)
	maps.DeleteFunc(copied, func(table string, _ driver.Mark) bool {
		return !whole && !slices.ContainsFunc(j.Tasks, func(t task) bool { return t.Name() == table })
	})
	if err := w.saveMarks(ctx, copied, copiedField); err != nil {
		return counts, err
	}
	return counts, j.finish(ctx, func(state phase.State) (phase.State, error) {
		if target == composite.New && len(copied) == len(w.Tables) { // a list of some tables must not replace that of all
			state = j.withQuarantine(state, counts)
		}
		return state.RecordBackfill(token, time.Now().UTC())
	}, control.Change{Action: "backfilled " + phase.StoreName(target), Evidence: []string{counts.String()}})
}

func (c Counts) String() string {
	return fmt.Sprintf("%d read, %d written, %d expired, %d quarantined", c.Read, c.Written, c.Expired, c.Quarantined)
}

func (w *Worker) lastTotals(ctx context.Context, name string) (Counts, error) {
	d, err := document.Load[plan](ctx, w.Control.Table(), jobsAddress, name)
	if err != nil {
		return Counts{}, err
	}
	checkpoints, err := document.LoadAll[checkpoint](ctx, w.Control.Table(), d.Value.address(stageCopy))
	return d.Value.progress(name, stageCopy, checkpoints).Counts, err
}

func (j *job) copy(ctx context.Context, target func(task) composite.Side) (Counts, error) {
	_, progress, err := j.runStage(ctx, stageCopy, func(_ context.Context, t task, _ checkpoint) (handler, error) {
		return handlerFunc(func(ctx context.Context, w window) (Counts, error) {
			if target(t) == composite.Old { // the old tables still hold their own rows
				w.entries = slices.DeleteFunc(w.entries, func(entry driver.Entry) bool { return entry.Foreign() })
			}
			counts, damaged, err := j.portion.copyRows(ctx, j.Stores[target(t)], j.schema, w.entries)
			if err != nil {
				return counts, err
			}
			left, err := j.quarantine(ctx, append(w.rejected, damaged...))
			counts.Add(left)
			return counts, err
		}), nil
	})
	return progress.Counts, err
}

// copyRows writes the rows of history entries, with all their lookups. Markers are copied, but are not events to count.
// It leaves out damaged rows, which could overwrite the last good copy, and returns them uncounted.
func copyRows(ctx context.Context, target driver.Store, schema driver.Schema, histories []driver.Entry) (counts Counts, damaged []driver.Rejected, err error) {
	cutoff := schema.Cutoff(time.Now())
	batch := driver.Batch{Entries: make([]driver.Entry, 0, len(histories)*(1+len(schema.Indexes))), Retention: schema.Retention}
	for _, entry := range histories {
		outcome := &counts.Written
		switch key := entry.Key; {
		case key.Time < cutoff:
			outcome = &counts.Expired
		case !entry.Intact():
			damaged = append(damaged, driver.Rejected{
				Row: fmt.Sprintf("user %q, id %q", key.UserID, key.ID), Cause: "its content was changed after it was stored; `verifier run --repair` restores it if a copy is left",
			})
			continue
		default:
			batch.Entries = schema.Place(batch.Entries, entry.Row)
		}
		if !entry.Key.Marker {
			counts.Read++
			*outcome++
		}
	}
	if len(batch.Entries) > 0 {
		err = target.Put(ctx, batch)
	}
	return counts, damaged, err
}

// BuildIndexes adds the older events to each index that is not built yet, in each store that is written.
// It returns the names of those indexes.
func (w *Worker) BuildIndexes(ctx context.Context) (built []string, counts Counts, err error) {
	state, err := w.Control.State(ctx)
	if err != nil || !slices.ContainsFunc(state.Parts(phase.Index), func(p phase.Part) bool { return p.Stage != phase.Ready }) {
		return nil, counts, err
	}
	state, token, err := w.authorise(ctx, phase.State.StartIndexing)
	if err != nil {
		return nil, counts, err
	}
	schema := w.Schema(state)
	schema.Indexes = slices.DeleteFunc(slices.Clone(schema.Indexes), func(index driver.Index) bool {
		return !slices.ContainsFunc(state.Parts(phase.Index), func(p phase.Part) bool { return p.Name == index.Name && p.Stage != phase.Ready })
	})
	for _, index := range schema.Indexes {
		built = append(built, index.Name)
	}
	j, err := w.join(ctx, jobSpec{"index build", state, token, false, func(ctx context.Context) (tasks []task, err error) {
		for _, side := range []composite.Side{composite.Old, composite.New} {
			if state.Rung.Writes(side) {
				more, splitErr := w.split(ctx, side, maxCopySpans, isOwnHistory)
				tasks, err = append(tasks, more...), errors.Join(err, splitErr)
			}
		}
		return tasks, err
	}})
	if err != nil {
		return nil, counts, err
	}
	j.schema = schema
	if counts, err = j.copy(ctx, func(t task) composite.Side { return t.Side }); err != nil {
		return nil, counts, err
	}
	return built, counts, j.finish(ctx,
		func(state phase.State) (phase.State, error) { return state.RecordIndexes(token) },
		control.Change{Action: fmt.Sprint("built the indexes ", built), Evidence: []string{counts.String()}})
}
