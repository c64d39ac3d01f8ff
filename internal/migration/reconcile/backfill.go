package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const maxCopyRanges = 1024

func isOwnHistory(span driver.Span) bool { return !span.Lookups && !span.Foreign }

// catchUpJob copies some of the old tables, after the backfill.
const catchUpJob = "catch-up"

// Backfill copies every row of the other store to the target, and derives its lookups there. If that was done before and
// again is not set, it copies only the old tables that are new, or have changed with no follower. If there are none, it
// returns the old totals.
func (w *Worker) Backfill(ctx context.Context, target composite.Side, again bool) (job.Counts, error) {
	if target == composite.Old {
		if err := w.Control.AwaitStandby(ctx); err != nil {
			return job.Counts{}, err
		}
	}
	state, token, err := w.authoriseBackfill(ctx, target)
	if err != nil {
		return job.Counts{}, err
	}
	name := [...]string{"reverse backfill", "backfill"}[target]
	if again || !state.Evidence(target).IsBackfilled() {
		return w.copySpans(ctx, jobSpec{name: name, state: state, token: token, again: again}, func(span driver.Span) bool { return !span.Lookups })
	}
	if target == composite.New && w.Tables != nil {
		names, err := w.behind(ctx, state)
		if err != nil {
			return job.Counts{}, err
		}
		if len(names) > 0 {
			return w.copyTables(ctx, state, token, names)
		}
		if err := w.closeAbandoned(ctx, catchUpJob); err != nil {
			return job.Counts{}, err
		}
	}
	return w.lastTotals(ctx, name)
}

// copyTables copies some old tables alone. It refuses one that was renamed, after copying the others.
func (w *Worker) copyTables(ctx context.Context, state phase.State, token phase.FencingToken, names []string) (counts job.Counts, _ error) {
	renamed, err := w.findRenamed(ctx, names)
	if err != nil {
		return counts, err
	}
	names = without(names, slices.Collect(maps.Keys(renamed)))
	if len(names) > 0 {
		counts, err = w.copySpans(ctx, jobSpec{name: catchUpJob, state: state, token: token, again: true}, func(span driver.Span) bool {
			return span.Foreign && slices.Contains(names, span.Name())
		})
	}
	return counts, cmp.Or(err, refuseRenamed(renamed))
}

// copySpans joins or starts a job that copies the wanted spans of its source, and records that.
func (w *Worker) copySpans(ctx context.Context, spec jobSpec, wanted func(driver.Span) bool) (job.Counts, error) {
	token, target := spec.token, spec.token.Target
	spec.split = func(ctx context.Context) ([]job.Range, error) {
		return job.Split(ctx, w.Stores[token.Source], token.Source, maxCopyRanges, wanted)
	}
	j, err := w.join(ctx, spec)
	if err != nil {
		return job.Counts{}, err
	}
	counts, err := j.copy(ctx, func(job.Range) composite.Side { return target })
	if err != nil {
		return counts, err
	}
	copied := j.scannedMarks()
	if err := w.saveMarks(ctx, copiedField, copied); err != nil {
		return counts, err
	}
	change := control.Change{Action: "backfilled " + phase.StoreName(target), Evidence: []string{counts.String()}}
	if spec.name == catchUpJob {
		change.Evidence = append(change.Evidence, "only "+strings.Join(slices.Sorted(maps.Keys(copied)), ", "))
	}
	return counts, j.finish(ctx, func(state phase.State) (phase.State, error) {
		if target == composite.New && (spec.name != catchUpJob || len(copied) == len(j.Marks)) { // a list of some tables must not replace that of all
			state = j.withQuarantine(state, counts)
		}
		return state.RecordBackfill(token, time.Now().UTC())
	}, change)
}

func (w *Worker) authoriseBackfill(ctx context.Context, target composite.Side) (phase.State, phase.FencingToken, error) {
	return w.authorise(ctx, func(state phase.State, reports []phase.Report) (phase.FencingToken, error) {
		return state.StartBackfill(target, reports)
	})
}

func (w *Worker) lastTotals(ctx context.Context, name string) (job.Counts, error) {
	last, err := w.loadPlan(ctx, name)
	if err != nil {
		return job.Counts{}, err
	}
	progress, err := last.stage(w.Control.Table(), name, family.CopyCheckpoints).Progress(ctx)
	return progress.Counts, err
}

// copy runs the stage that writes the rows of each range to its target.
func (j *jobRun) copy(ctx context.Context, targetOf func(job.Range) composite.Side) (job.Counts, error) {
	runner := j.newRunner(family.CopyCheckpoints)
	runner.Handle = func(ctx context.Context, r job.Range, w job.Window) (job.Counts, error) {
		target := targetOf(r)
		if target == composite.Old { // the old tables still hold their own rows
			w.Entries = slices.DeleteFunc(w.Entries, func(entry driver.Entry) bool { return entry.Foreign() })
		}
		if r.Foreign {
			if err := j.Vanished().NoteScanned(ctx, r.Name(), w.Entries, j.AsOf); err != nil {
				return job.Counts{}, err
			}
		}
		counts, damaged, err := copyRows(ctx, &runner.Scanner, j.Stores[target], j.schema, w.Entries)
		if err != nil {
			return counts, err
		}
		quarantined, err := j.quarantine(ctx, append(w.Rejected, damaged...))
		counts.Add(quarantined)
		return counts, err
	}
	_, progress, err := runner.Run(ctx)
	return progress.Counts, err
}

// copyRows writes the rows of history entries, with all their lookups. Markers are copied, but are not counted as events.
// It leaves out damaged rows, which could overwrite the last good copy, and returns them uncounted.
func copyRows(ctx context.Context, scanner *job.Scanner, target driver.Store, schema driver.Schema, histories []driver.Entry) (total job.Counts, damaged []driver.Rejected, err error) {
	err = scanner.Write(ctx, target.Name(), histories, func(ctx context.Context, some []driver.Entry) error {
		batch, counts, leftOut := prepareCopy(schema, some)
		if len(batch.Entries) > 0 {
			if err := target.Put(ctx, batch); err != nil {
				return err
			}
		}
		total.Add(counts)
		damaged = append(damaged, leftOut...)
		return nil
	})
	return total, damaged, err
}

func prepareCopy(schema driver.Schema, histories []driver.Entry) (batch driver.Batch, counts job.Counts, damaged []driver.Rejected) {
	cutoff := schema.Cutoff(time.Now())
	batch = driver.Batch{Entries: make([]driver.Entry, 0, len(histories)*(1+len(schema.Indexes))), Retention: schema.Retention}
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
	return batch, counts, damaged
}

// BuildIndexes adds the older events to each index that is not built yet, in each store that is written.
// It returns the names of those indexes.
func (w *Worker) BuildIndexes(ctx context.Context) (built []string, counts job.Counts, err error) {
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
	j, err := w.join(ctx, jobSpec{"index build", state, token, false, func(ctx context.Context) (ranges []job.Range, err error) {
		for _, side := range []composite.Side{composite.Old, composite.New} {
			if state.Rung.Writes(side) {
				more, splitErr := job.Split(ctx, w.Stores[side], side, maxCopyRanges, isOwnHistory)
				ranges = append(ranges, more...)
				err = errors.Join(err, splitErr)
			}
		}
		return ranges, err
	}})
	if err != nil {
		return nil, counts, err
	}
	j.schema = schema
	if counts, err = j.copy(ctx, func(r job.Range) composite.Side { return r.Side }); err != nil {
		return nil, counts, err
	}
	return built, counts, j.finish(ctx,
		func(state phase.State) (phase.State, error) { return state.RecordIndexes(token) },
		control.Change{Action: fmt.Sprint("built the indexes ", built), Evidence: []string{counts.String()}})
}
