package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const maxVerifyRanges = 512 // each keeps a sketch in the control table

// VerifyOptions says what to do about differences.
type VerifyOptions struct {
	// Repair rewrites what is missing, altered or changed, removes what is surely stale, and hides the copies of deleted rows.
	Repair bool
	// Prune lets Repair also remove rows that may be the last copy of an event. It keeps no copy of a deleted row.
	Prune bool
	// Restore lets Repair copy to MySQL the events that only Cassandra has.
	Restore bool
	// Shared is set if the target also holds events that the source never had, which are then left alone.
	Shared bool
	// Changes checks only the rows of old tables that have changed since the last verification began.
	Changes bool
	// Found, if not nil, is called for each finding.
	Found func(Finding) error

	// existing holds the plans that were there when the command began.
	existing planIDs
	// copies is set once this command has compared the old tables with their copies, by steps of their own.
	copies *Verdict
}

// verification is a job that compares every entry of both stores with what the source's histories call for.
//
// A first scan fingerprints everything. Only if something is left over does a second scan pick the entries that may
// differ. Each of those is read from the stores, and again after any write that was in flight must have ended.
// A follow-up does the same for the events that those scans skipped, or that were written after they began.
type verification struct {
	*jobRun
	options VerifyOptions
	// state is the one under which the command began.
	state phase.State
	// checked is the schema without the indexes that are not built yet.
	checked  driver.Schema
	readers  chan struct{}
	vanished *vanished.Tables
	purges   *purgeFinder
	// mayPrune says whether a run with Prune would be allowed.
	mayPrune bool
	// catchesUp is set if the target is a pod that does not serve yet.
	catchesUp bool
}

// verify runs one comparison of the worker's stores, and records its verdict.
func (w *Worker) verify(ctx context.Context, name string, state phase.State, token phase.FencingToken, options VerifyOptions) (found result, err error) {
	found.Source, found.Target = w.Stores[token.Source].Name(), w.Stores[token.Target].Name()
	if options.Prune && !sourceIsComplete(state, token) {
		return found, phase.Refuse(phase.GateVerify, "verifier run --repair", "%s is not known to be complete, so what it lacks must not be pruned", phase.StoreName(token.Source))
	}
	spec := jobSpec{name, state, token, true, func(ctx context.Context) ([]job.Range, error) {
		// Old tables are compared only with their copies in Cassandra: on the way back they are their own authority.
		all := func(span driver.Span) bool { return !span.Foreign || token.Target == composite.New }
		ofSource := func(span driver.Span) bool { return all(span) && (span.Foreign || !token.Copies) }
		ranges, err := job.Split(ctx, w.Stores[token.Source], token.Source, maxVerifyRanges, ofSource)
		if err != nil || token.Source == token.Target {
			return ranges, err
		}
		more, err := job.Split(ctx, w.Stores[token.Target], token.Target, maxVerifyRanges, all)
		return union.Interleave(ranges, more), err // this order keeps both stores busy
	}}
	if options.Changes {
		return w.verifyChanges(ctx, spec, options, found)
	}
	// If another command replaces the plan, this one joins the new plan.
	for blank := found; ; spec.again = false {
		found, err = w.verifyOnce(ctx, spec, options, blank)
		if err == nil || found.run == nil || found.hasFindings() || !found.run.hasSuccessor(ctx) {
			return found, err
		}
	}
}

// sourceIsComplete reports whether an event that the source lacks is known not to be on its way there.
func sourceIsComplete(state phase.State, token phase.FencingToken) bool {
	mayBeOwed := token.Source == composite.New && state.Rung < phase.SomeReads
	return token.Source == token.Target || token.Copies || (!mayBeOwed && state.Evidence(token.Source).HasAllEvents())
}

// verifyOnce takes one plan to its verdict.
func (w *Worker) verifyOnce(ctx context.Context, spec jobSpec, options VerifyOptions, found result) (result, error) {
	j, unscanned, earlier, err := w.joinVerification(ctx, spec, options.existing)
	if err != nil {
		return found, err
	}
	found.run = j
	found.AsOf = j.Started
	if earlier != nil {
		found.Earlier = []Earlier{*earlier}
	}
	verdict := &found.Verdict
	v := j.newVerification(spec.state, options)
	checkpoints, progress, err := v.scan(ctx)
	verdict.Checked = progress.Read - progress.Quarantined
	verdict.Quarantined = progress.Quarantined
	if err != nil {
		return found, err
	}
	v.purges = newPurgeFinder(j.Ranges, checkpoints)
	for _, c := range checkpoints {
		unscanned.Periods = unscanned.Periods.Union(c.Skipped)
	}
	if unscanned.isEmpty() {
		found.wrong, err = v.confirm(ctx, verdict)
	} else {
		found.wrong, err = v.followUp(ctx, spec, unscanned, checkpoints, verdict)
	}
	if err == nil {
		err = v.checkErased(ctx, checkpoints, &found)
	}
	if err != nil {
		return found, err
	}
	verdict.Purges = v.purges.purges()
	if err := w.savePurges(ctx, verdict.Purges); err != nil {
		return found, err
	}
	err = v.conclude(ctx, &found, progress.Counts)
	return found, err
}

func (j *jobRun) newVerification(state phase.State, options VerifyOptions) *verification {
	token := j.FencingToken
	v := &verification{jobRun: j, options: options, state: state, checked: j.schema, readers: make(chan struct{}, pointReaders), vanished: j.Vanished()}
	v.mayPrune = sourceIsComplete(state, token) && !podsAreEquals(state) && !v.ofPods()
	v.catchesUp = state.Pod(token.Pod).Stage == phase.CatchingUp
	if !v.catchesUp { // a pod that is catching up may have missed part of an index build
		v.checked.Indexes = slices.DeleteFunc(slices.Clone(j.schema.Indexes), func(index driver.Index) bool { return index.Building })
	}
	return v
}

// conclude gives the verdict, and records it.
func (v *verification) conclude(ctx context.Context, found *result, counts job.Counts) (err error) {
	verdict, token := &found.Verdict, v.FencingToken
	if v.coversTables(token) {
		if verdict.Unproven, err = v.leftUnproven(ctx); err != nil {
			return err
		}
	}
	if copies := v.options.copies; copies != nil && copies.Verdict == Differs && !v.ofPods() { // or this step would call Cassandra complete
		found.wrong[composite.New] = true
		verdict.Remedy = cmp.Or(verdict.Remedy, copies.Remedy)
	}
	verdict.Verdict = Equal
	if found.wrong != [2]bool{} {
		verdict.Verdict = Differs
	}
	if v.ofPods() {
		return v.recordMatch(ctx, *found)
	}
	if !found.wrong[token.Target] && !v.options.Changes {
		if err := v.saveMarks(ctx, copiedField, v.Marks); err != nil {
			return err
		}
		if err := v.saveVerified(ctx, v.Marks); err != nil {
			return err
		}
	}
	return v.finish(ctx,
		func(state phase.State) (phase.State, error) {
			if token.Source == composite.Old && !v.options.Changes {
				state = v.withQuarantine(state, counts)
			}
			state, err := state.RecordVerdict(token, found.wrong, v.Started)
			return state.WithRemedy(found.wrong, verdict.Remedy), err
		},
		control.Change{Action: phase.Verdict(token, found.wrong), Evidence: []string{verdict.String()}})
}

// ofPods reports whether both stores are pods, of which neither is the authority.
func (v *verification) ofPods() bool { return v.FencingToken.Peer != "" }

// scan leaves every entry that differs among the suspects, and counts the source's events.
func (v *verification) scan(ctx context.Context) ([]job.Checkpoint, job.Progress, error) {
	first := v.newRunner(family.FingerprintCheckpoints)
	first.Open = v.openFingerprinter
	checkpoints, progress, err := first.Run(ctx)
	if err != nil {
		return checkpoints, progress, err
	}
	total := newSketch(v.Ranges)
	for _, c := range checkpoints {
		if err := v.loadSketch(ctx, total, c.Sketch); err != nil {
			return checkpoints, progress, err
		}
	}
	if err := v.takeOutChurn(ctx, total); err != nil {
		return checkpoints, progress, err
	}
	switch leftOver := total.leftOver(); {
	case leftOver == 0:
		return checkpoints, progress, nil
	case v.ofPods() && !v.FencingToken.AfterBackfill && isFarBehind(total, progress.Scanned):
		return checkpoints, progress, errFarBehind
	case leftOver > 0.99 && !v.FencingToken.AfterBackfill:
		refusal := phase.Refuse(phase.GateBackfill, "migrator status", "%s has not been backfilled, and differs in too many events to list", phase.StoreName(v.FencingToken.Target))
		return checkpoints, progress, errors.Join(refusal, cmp.Or(v.parent, v.jobRun).close(ctx))
	}
	return checkpoints, progress, v.locate(ctx, total)
}
