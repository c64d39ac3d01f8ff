package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const aloneJob = "copy of single tables"

// CopiedAlone is the result of CopyAlone.
type CopiedAlone struct {
	job.Counts
	Tables []string
}

// CopyAlone copies and checks each table that is new or was rewritten, unless a follower brings all of it. The tables may
// change meanwhile. It refuses one that was renamed, after copying the others.
func (w *Worker) CopyAlone(ctx context.Context) (copied CopiedAlone, _ error) {
	state, err := w.Control.State(ctx)
	if err != nil || w.Tables == nil || state.Retired || !state.Cassandra.IsBackfilled() {
		return copied, err
	}
	names, err := w.dueAlone(ctx, state)
	if err != nil {
		return copied, err
	}
	renamed, err := w.findRenamed(ctx, names)
	if err != nil {
		return copied, err
	}
	if names = without(names, slices.Collect(maps.Keys(renamed))); len(names) == 0 {
		return copied, cmp.Or(w.closeAbandoned(ctx, aloneJob), refuseRenamed(renamed))
	}
	j, err := w.joinAlone(ctx, names)
	if err != nil {
		return copied, err
	}
	runner := j.newRunner(family.CopyCheckpoints)
	runner.Open = newTableCopier(j).open
	runner.Check = func(ctx context.Context) error {
		if err := j.stillCurrent(ctx); err != nil {
			return err
		}
		return j.checkNoGapSince(ctx, j.plan)
	}
	_, progress, err := runner.Run(ctx)
	if copied.Counts = progress.Counts; err != nil {
		return copied, err
	}
	copied.Tables = slices.Sorted(maps.Keys(j.scannedMarks()))
	return copied, cmp.Or(j.recordAlone(ctx, copied), refuseRenamed(renamed))
}

// dueAlone names the tables that CopyAlone takes. It closes the gaps of rewritten tables that have gone since.
func (w *Worker) dueAlone(ctx context.Context, state phase.State) (names []string, _ error) {
	records, err := w.loadRecords(ctx, state)
	if err != nil {
		return nil, err
	}
	tables, err := w.listTables(ctx) // after the gaps, so that one which has just come does not seem gone
	if err != nil {
		return nil, err
	}
	for _, table := range tables {
		if records.awaitsCopy(table) {
			names = append(names, table.Name())
		}
	}
	for _, follower := range w.Followers() {
		progress := records.logs[follower.Server()]
		isGone := func(gap feed.Gap) bool { return gap.Rewritten && !slices.Contains(names, gap.Table) }
		if slices.ContainsFunc(progress.Gaps, isGone) {
			err = errors.Join(err, follower.CloseGaps(ctx, progress.GapCount, isGone))
		}
	}
	return names, err
}

// joinAlone returns the job under way, or else starts one for the named tables.
func (w *Worker) joinAlone(ctx context.Context, names []string) (*jobRun, error) {
	state, token, err := w.authorise(ctx, phase.State.StartTableCopy)
	if err != nil {
		return nil, err
	}
	spec := jobSpec{aloneJob, state, token, true, func(ctx context.Context) ([]job.Range, error) {
		isNamed := func(span driver.Span) bool { return span.Foreign && slices.Contains(names, span.Name()) }
		return job.Split(ctx, w.Stores[composite.Old], composite.Old, maxCopyRanges, isNamed)
	}}
	return w.choosePlan(ctx, spec, func(stored plan) (next plan, err error) {
		if spec.isMetBy(stored) {
			err := w.checkNoGapSince(ctx, stored)
			if _, outdated := errors.AsType[*phase.Refusal](err); !outdated {
				return stored, err
			}
		}
		if next.LogStarts, err = w.startLogs(ctx); err != nil {
			return next, err
		}
		// The stamp is later than those of the outdated copies, since the followers have just been awaited.
		if next.AsOf, err = w.now(ctx); err != nil {
			return next, err
		}
		return w.newPlan(ctx, spec, next)
	})
}

// checkNoGapSince refuses a plan if one of its tables has had a gap since it began. A follower may have written copies in
// between that are now outdated, and the job's stamp is too old to remove those.
func (w *Worker) checkNoGapSince(ctx context.Context, p plan) error {
	logs, err := w.LogProgress(ctx)
	if err != nil {
		return err
	}
	for name := range p.scannedMarks() {
		start, started := p.LogStarts[serverOf(name)]
		if gap := start.laterGap(logs[serverOf(name)], name); started && gap != nil {
			return phase.Refuse(phase.GateTables, "migrator backfill", "the copy of %s must begin again, as %s", name, gap.Reason)
		}
	}
	return nil
}

// recordAlone stores the tables' marks, and closes the gaps that rewriting them had opened before the job began.
func (j *jobRun) recordAlone(ctx context.Context, copied CopiedAlone) error {
	// The scan has not met the rows that went meanwhile. A follower removes their outdated copies only while the gap is open.
	if err := j.AwaitFollowers(ctx); err != nil {
		return err
	}
	if err := j.stillCurrent(ctx); err != nil {
		return err
	}
	verified, err := j.verifiedAlone(ctx)
	if err != nil {
		return err
	}
	if err := j.saveVerified(ctx, verified); err != nil {
		return err
	}
	if err := j.saveMarks(ctx, copiedField, j.scannedMarks()); err != nil {
		return err
	}
	isMended := func(gap feed.Gap) bool { return gap.Rewritten && slices.Contains(copied.Tables, gap.Table) }
	for _, follower := range j.Followers() {
		if err := follower.CloseGaps(ctx, j.LogStarts[follower.Server()].GapCount, isMended); err != nil {
			return err
		}
	}
	return j.finish(ctx,
		func(state phase.State) (phase.State, error) { return state, state.Honours(j.FencingToken) },
		control.Change{Action: copied.String(), Evidence: []string{copied.Counts.String()}})
}

// verifiedAlone returns marks at which Cassandra is now known to have been right.
//
// The job cannot see that a row was deleted after an earlier attempt had copied it. So the mark is the one from before the
// table's first row was copied, unless rows are never deleted.
func (j *jobRun) verifiedAlone(ctx context.Context) (feed.Position, error) {
	known, knownErr := j.loadKnown(ctx)
	verified, err := j.loadMarks(ctx, verifiedField)
	marks := feed.Position{}
	for name, mark := range j.scannedMarks() {
		if table, mapped := j.Tables.Named(name); mapped && table.Traits().AppendOnly {
			marks[name] = mark
		} else if known[name] != nil && !verified.Has(name) {
			marks[name] = known[name]
		}
	}
	return marks, errors.Join(knownErr, err)
}

func (c CopiedAlone) String() string {
	return fmt.Sprintf("copied and checked %s alone", strings.Join(c.Tables, ", "))
}
