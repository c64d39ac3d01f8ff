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
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/composite"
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
	seen := seenRows{hashes: map[uint64]struct{}{}}
	err := v.readLogs(ctx, maps.Clone(since.LogStarts), func(batch driver.LogBatch) error {
		if i := slices.IndexFunc(batch.Events, func(e driver.TableEvent) bool { return e.Kind == driver.Gap }); i >= 0 {
			return refuseChanges("the binary log does not hold all changes since %s: %s", since.Started.Format(time.RFC3339), batch.Events[i].Reason)
		}
		changed := seen.add(v.checked, batch.Changes)
		verdict.Changes.Count += int64(len(batch.Changes))
		verdict.Checked = seen.count
		for len(changed) > 0 {
			err := pacer.Step(ctx, func(ctx context.Context, allowed int) (int, error) {
				some := changed[:min(len(changed), max(allowed, 1), rowsAtOnce)]
				changed = changed[len(some):]
				return len(some), v.checkChanged(ctx, some)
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

// changedRow is what a batch of changes adds to the check of one row.
type changedRow struct {
	// lists holds an entry for each list and time at which no earlier change has had the row.
	lists []driver.Entry
	// latest is what the batch leaves of it. Several rows may share an id from a column.
	latest []*driver.Row
}

// seenRows remembers where Cassandra has been searched for copies. A search finds every content that a row has had, and is
// compared with the row as it is now. So one is enough, however often the row has changed.
type seenRows struct {
	hashes map[uint64]struct{}
	hasher hasher
	// count is of the distinct ids.
	count int64
}

// maxSeen bounds the hashes, which take about 40 MiB then. After that, a row may be checked and counted again.
const maxSeen = 1_700_000

func (s *seenRows) isNew(partition driver.Partition, key events.Key) bool {
	hash := s.hasher.hashEntry(composite.New, partition, key)
	_, seen := s.hashes[hash]
	s.hashes[hash] = struct{}{}
	return !seen
}

// add returns the rows of some changes, but for those that have expired.
func (s *seenRows) add(schema driver.Schema, changes []driver.RowChange) []*changedRow {
	if len(s.hashes) > maxSeen {
		clear(s.hashes)
	}
	cutoff := schema.Cutoff(time.Now())
	byID := map[string]*changedRow{}
	var placed []driver.Entry
	for _, change := range changes {
		for _, row := range rowsOf(change) {
			if row.Key.Time < cutoff {
				continue
			}
			if s.isNew(driver.Partition{}, events.Key{ID: row.Key.ID}) {
				s.count++
			}
			changed := byID[row.Key.ID]
			if changed == nil {
				changed = &changedRow{}
				byID[row.Key.ID] = changed
			}
			placed = schema.Place(placed[:0], row)
			for _, entry := range placed {
				if s.isNew(entry.Partition, row.Key.Floor()) {
					changed.lists = append(changed.lists, entry)
				}
			}
			if row == change.After {
				changed.latest = append(changed.latest, row)
			} else {
				changed.latest = slices.DeleteFunc(changed.latest, func(other *driver.Row) bool { return other.Key == row.Key })
			}
		}
	}
	return slices.Collect(maps.Values(byID))
}

// checkChanged compares with the tables as they are now. Cassandra must have all entries of a row that is current, all or
// none of one that is purged, and no other.
func (v *verification) checkChanged(ctx context.Context, changed []*changedRow) error {
	var lists []driver.Entry
	rows := map[events.Key]*driver.Row{}
	for _, c := range changed {
		lists = append(lists, c.lists...)
		for _, row := range c.latest {
			rows[row.Key] = row
		}
	}
	found, err := entriesBeside(ctx, v.Stores[composite.New], lists)
	if err != nil {
		return err
	}
	heldIn := map[events.Key][]driver.Partition{}
	for _, entry := range found {
		rows[entry.Key], heldIn[entry.Key] = entry.Row, append(heldIn[entry.Key], entry.Partition)
	}
	fates, err := v.vanished.Judge(ctx, slices.Collect(maps.Values(rows)))
	if err != nil {
		return err
	}
	differs := map[events.Key]bool{}
	var unmet []driver.Entry
	for key, row := range rows {
		if fates[key].Purged || isCurrent(fates[key], key) {
			isHeld := func(entry driver.Entry) bool { return slices.Contains(heldIn[key], entry.Partition) }
			unmet = append(unmet, slices.DeleteFunc(v.checked.Place(nil, row), isHeld)...)
		} else if heldIn[key] != nil {
			differs[key] = true
		}
	}
	lacking, err := v.askCassandra(ctx, unmet)
	if err != nil {
		return err
	}
	for _, entry := range lacking {
		differs[entry.Key] = true
	}
	var suspects []driver.Entry
	for key := range differs {
		suspects = v.checked.Place(suspects, rows[key]) // the log need not name all of its lists
	}
	return v.keepDiffering(ctx, suspectsInCassandra(suspects))
}

// isCurrent reports whether a table gives the copy with that key now.
func isCurrent(fate vanished.Fate, key events.Key) bool {
	return fate.Current != nil && fate.Current.Key == key
}
