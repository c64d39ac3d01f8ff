package reconcile

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Changes says what a verification of changes has covered.
type Changes struct {
	// Since is when the last verification began that found the copies right.
	Since time.Time `json:"since"`
	// Count is the inserts, updates and deletes that the logs hold from then on.
	Count int64 `json:"count"`
}

// baseline is where the logs were when the last verification began that found the copies right in every pod.
type baseline struct {
	Started   time.Time `json:"started"`
	LogStarts logStarts `json:"logs"`
}

const baselineOfLogsField = "logs"

func (w *Worker) saveBaseline(ctx context.Context, j *jobRun) error {
	return document.Update(ctx, w.Control.Table(), marksAddress, baselineOfLogsField, func(stored *baseline) error {
		if len(j.LogStarts) == 0 {
			return document.ErrUnchanged
		}
		*stored = baseline{j.Started, j.LogStarts}
		return nil
	})
}

func refuseChanges(format string, args ...any) error {
	return phase.Refuse(phase.GateVerify, "verifier run --repair", "only a whole verification can prove the copy, since "+format, args...)
}

// loadBaseline refuses unless the logs hold every change since.
func (w *Worker) loadBaseline(ctx context.Context) (baseline, error) {
	d, err := document.Load[baseline](ctx, w.Control.Table(), marksAddress, baselineOfLogsField)
	if err != nil {
		return baseline{}, err
	}
	if !d.Exists() {
		return baseline{}, refuseChanges("none has found it right while a binary log was followed")
	}
	marks, err := w.loadMarks(ctx, verifiedField)
	if err != nil {
		return baseline{}, err
	}
	unproven, err := w.unproven(ctx, d.Value.LogStarts, marks)
	if err == nil && len(unproven) > 0 {
		err = refuseChanges("%s may have changed, and %s", unproven[0].Table, unproven[0].Reason)
	}
	return d.Value, err
}

// verifyChanges is verify for the rows that the logs name. It has no ranges, so it is neither shared nor resumed.
func (w *Worker) verifyChanges(ctx context.Context, spec jobSpec, options VerifyOptions, found result) (result, error) {
	spec.split = func(context.Context) ([]job.Range, error) { return nil, nil }
	// The plan comes first, so that a gap is either seen here or is later than the plan.
	j, err := w.choosePlan(ctx, spec, func(plan) (plan, error) { return w.planVerification(ctx, spec) })
	if err != nil {
		return found, err
	}
	defer func() { _ = j.close(context.WithoutCancel(ctx)) }() // or the status would offer to resume it
	since, err := w.loadBaseline(ctx)
	if err != nil {
		return found, err
	}
	found.run, found.AsOf, found.Changes = j, j.Started, &Changes{Since: since.Started}
	v := j.newVerification(spec.state, options)
	v.purges = newPurgeFinder(nil, nil)
	if err := v.scanLogs(ctx, since, &found.Verdict); err != nil {
		return found, err
	}
	if found.wrong, err = v.confirm(ctx, &found.Verdict); err != nil {
		return found, err
	}
	err = v.conclude(ctx, &found, job.Counts{})
	return found, err
}

// scanLogs leaves among the suspects every entry that differs, of the rows that the logs name.
func (v *verification) scanLogs(ctx context.Context, since baseline, verdict *Verdict) error {
	const rowsAtOnce = 2000
	var pacer job.Pacer
	stop := pacer.Obey(ctx, v.pace())
	defer stop()
	err := v.readLogs(ctx, maps.Clone(since.LogStarts), func(batch driver.LogBatch) error {
		if i := slices.IndexFunc(batch.Events, func(e driver.TableEvent) bool { return e.Kind == driver.Gap }); i >= 0 {
			return refuseChanges("the binary log does not hold all changes since %s: %s", since.Started.Format(time.RFC3339), batch.Events[i].Reason)
		}
		verdict.Changes.Count += int64(len(batch.Changes))
		for rows := v.distinctRows(batch.Changes, verdict); len(rows) > 0; {
			err := pacer.Step(ctx, func(ctx context.Context, allowed int) (int, error) {
				some := rows[:min(len(rows), max(allowed, 1), rowsAtOnce)]
				rows = rows[len(some):]
				return len(some), v.checkRows(ctx, some)
			})
			if err != nil {
				return err
			}
		}
		return v.stillCurrent(ctx)
	})
	if isUnavailable(err) {
		return refuseChanges("the binary log is unavailable: %v", err)
	}
	return err
}

// distinctRows returns each row that the changes have made or ended once, unless it has expired. It counts them by id.
func (v *verification) distinctRows(changes []driver.RowChange, verdict *Verdict) (rows []*driver.Row) {
	cutoff := v.schema.Cutoff(time.Now())
	keys, ids := map[events.Key]bool{}, map[string]bool{}
	for _, change := range changes {
		for _, row := range rowsOf(change) {
			if !keys[row.Key] && row.Key.Time >= cutoff {
				keys[row.Key], ids[row.Key.ID] = true, true
				rows = append(rows, row)
			}
		}
	}
	verdict.Checked += int64(len(ids))
	return rows
}

// checkRows compares with the tables as they are now. Cassandra must have a row that is current or purged, and no other.
func (v *verification) checkRows(ctx context.Context, rows []*driver.Row) error {
	fates, err := v.vanished.Judge(ctx, rows)
	if err != nil {
		return err
	}
	var wanted, unwanted []driver.Entry
	for _, row := range rows {
		if fate := fates[row.Key]; fate.Purged || (fate.Current != nil && fate.Current.Key == row.Key) {
			wanted = v.checked.Place(wanted, row)
		} else {
			unwanted = v.checked.Place(unwanted, row)
		}
	}
	differing, err := v.askCassandra(ctx, wanted, unwanted)
	if err != nil {
		return err
	}
	return v.keepDiffering(ctx, suspectsInCassandra(differing))
}
