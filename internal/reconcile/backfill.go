package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

const maxCopySpans = 1024

func isHistory(span repository.Span) bool { return !span.Lookups }

// Backfill copies every row of the other store to the target, and derives its lookups there.
// If that was done before in this epoch, it only returns the totals, unless again is set.
func (w *Worker) Backfill(ctx context.Context, target composite.Side, again bool) (Counts, error) {
	state, warrant, err := w.authorise(ctx, func(state phase.State, reports []phase.Report) (phase.Warrant, error) {
		return state.StartBackfill(target, reports)
	})
	if err != nil {
		return Counts{}, err
	}
	name := [...]string{"reverse backfill", "backfill"}[target]
	if state.Evidence(target).IsBackfilled() && !again {
		return w.lastTotals(ctx, name)
	}
	j, err := w.join(ctx, jobSpec{name, state, warrant, again, func(ctx context.Context) ([]task, error) {
		return w.split(ctx, warrant.Source, maxCopySpans, isHistory)
	}})
	if err != nil {
		return Counts{}, err
	}
	counts, err := j.copy(ctx, func(task) composite.Side { return target })
	if err != nil {
		return counts, err
	}
	return counts, j.finish(ctx,
		func(state phase.State) (phase.State, error) { return state.RecordBackfill(warrant, time.Now().UTC()) },
		control.Change{Action: "backfilled " + phase.StoreName(target), Evidence: []string{counts.String()}})
}

func (c Counts) String() string {
	return fmt.Sprintf("%d read, %d written, %d expired, %d quarantined", c.Read, c.Written, c.Expired, c.Quarantined)
}

func (w *Worker) lastTotals(ctx context.Context, name string) (Counts, error) {
	d, err := control.Load[plan](ctx, w.Control.Table(), jobsAddress, name)
	if err != nil {
		return Counts{}, err
	}
	checkpoints, err := control.LoadAll[checkpoint](ctx, w.Control.Table(), d.Value.address(stageCopy))
	return d.Value.progress(name, stageCopy, checkpoints).Counts, err
}

func (j *job) copy(ctx context.Context, target func(task) composite.Side) (Counts, error) {
	_, progress, err := j.runStage(ctx, stageCopy, func(_ context.Context, t task, _ checkpoint) (handler, error) {
		return handlerFunc(func(ctx context.Context, entries []repository.Entry) (Counts, error) {
			return copyRows(ctx, j.Stores[target(t)], j.schema, entries)
		}), nil
	})
	return progress.Counts, err
}

// copyRows writes the rows of history entries, with all their lookups. Markers are copied, but are not events to count.
func copyRows(ctx context.Context, target repository.Store, schema repository.Schema, histories []repository.Entry) (counts Counts, err error) {
	cutoff := schema.Cutoff(time.Now())
	batch := repository.Batch{Entries: make([]repository.Entry, 0, len(histories)*(1+len(schema.Indexes))), Retention: schema.Retention}
	for _, entry := range histories {
		outcome := &counts.Written
		switch {
		case entry.Key.Time < cutoff:
			outcome = &counts.Expired
		case !entry.Intact(): // it could overwrite the last good copy; the verifier lists it
			outcome = &counts.Quarantined
		default:
			batch.Entries = schema.Place(batch.Entries, entry.Row)
		}
		if !entry.Key.Marker {
			counts.Read++
			*outcome++
		}
	}
	if len(batch.Entries) == 0 {
		return counts, nil
	}
	return counts, target.Put(ctx, batch)
}

// BuildIndexes adds the older events to each index that is not built yet, in each store that is written.
// It returns the names of those indexes.
func (w *Worker) BuildIndexes(ctx context.Context) (built []string, counts Counts, err error) {
	state, err := w.Control.State(ctx)
	if err != nil || !slices.ContainsFunc(state.Parts(phase.Index), func(p phase.Part) bool { return p.Stage != phase.Ready }) {
		return nil, counts, err
	}
	state, warrant, err := w.authorise(ctx, phase.State.StartIndexing)
	if err != nil {
		return nil, counts, err
	}
	schema := w.Schema(state)
	schema.Indexes = slices.DeleteFunc(slices.Clone(schema.Indexes), func(index repository.Index) bool {
		return !slices.ContainsFunc(state.Parts(phase.Index), func(p phase.Part) bool { return p.Name == index.Name && p.Stage != phase.Ready })
	})
	for _, index := range schema.Indexes {
		built = append(built, index.Name)
	}
	j, err := w.join(ctx, jobSpec{"index build", state, warrant, false, func(ctx context.Context) (tasks []task, err error) {
		for _, side := range []composite.Side{composite.Old, composite.New} {
			if state.Rung.Writes(side) {
				more, splitErr := w.split(ctx, side, maxCopySpans, isHistory)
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
		func(state phase.State) (phase.State, error) { return state.RecordIndexes(warrant) },
		control.Change{Action: fmt.Sprint("built the indexes ", built), Evidence: []string{counts.String()}})
}
