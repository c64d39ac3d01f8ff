package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// The verdicts.
const (
	Equal      = "equal"
	Differs    = "differs"
	Unverified = "incomplete"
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
	// Found, if not nil, is called for each finding.
	Found func(Finding) error

	// existing holds the plans that were there when the command began.
	existing planIDs
}

// Verdict is the result of a verification. It counts events, however many of an event's entries differ.
type Verdict struct {
	// Verdict is Equal also if all that differed was repaired.
	Verdict string `json:"verdict"`
	// Source is the store that was taken to be right. It is Target too where only one store is written.
	Source   string `json:"source"`
	Target   string `json:"target"`
	Checked  int64  `json:"checked"`
	Missing  int64  `json:"missing"`
	Extra    int64  `json:"extra"`
	Altered  int64  `json:"altered"`
	Stale    int64  `json:"stale"`
	Changed  int64  `json:"changed"`
	Repaired int64  `json:"repaired"`
	// Deleted counts those of Extra that are copies of deleted rows, and Purges says which of them look like a purge.
	Deleted int64   `json:"deleted"`
	Purges  []Purge `json:"purges,omitempty"`
	// ShownAgain counts the kept rows that a repair has put back, since purged_after now covers them.
	ShownAgain int64 `json:"shown_again,omitempty"`
	// Remedy says what to do about the differences that are left, if a plain repair will not do.
	Remedy string `json:"remedy,omitempty"`
	// Quarantined counts the rows of old tables that cannot be events. They do not change the verdict.
	Quarantined int64 `json:"quarantined"`
	// AsOf is when the oldest scan began that the verdict rests on.
	AsOf time.Time `json:"as_of,omitzero"`
	// Unproven lists the old tables that may have changed during the run without Cassandra getting that.
	Unproven []Unproven `json:"unproven,omitempty"`
	// Earlier lists the verifications that had begun before the command did.
	Earlier []Earlier `json:"earlier,omitempty"`
	// Pods is empty for a site in one data centre. Otherwise a difference counts once for each pod that has it.
	Pods []PodVerdict `json:"pods,omitempty"`
}

// result is what one comparison found.
type result struct {
	Verdict
	run *jobRun
	// wrong says which stores are left wrong.
	wrong [2]bool
}

func (v Verdict) String() string {
	text := fmt.Sprintf("%d checked, %d missing, %d extra, %d altered, %d stale", v.Checked, v.Missing, v.Extra, v.Altered, v.Stale)
	if v.Changed > 0 {
		text += fmt.Sprintf(", %d changed", v.Changed)
	}
	text += fmt.Sprintf(", %d repaired", v.Repaired)
	if v.ShownAgain > 0 {
		text += fmt.Sprintf(", %d shown again", v.ShownAgain)
	}
	if v.Quarantined > 0 {
		text += fmt.Sprintf(", %d quarantined", v.Quarantined)
	}
	for _, unproven := range v.Unproven {
		text += "; " + unproven.String()
	}
	for _, earlier := range v.Earlier {
		text += "; " + earlier.String()
	}
	return text
}

// Next says what to do about a verdict of Differs.
func (v Verdict) Next() string {
	if len(v.Purges) > 0 && v.Remedy == "" {
		return "set purged_after if those rows were purged, and then verifier run --repair"
	}
	return cmp.Or(v.Remedy, "verifier run --repair")
}

func (v Verdict) hasFindings() bool { return v.Missing+v.Extra+v.Altered+v.Stale+v.Changed > 0 }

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
		ranges, err := job.Split(ctx, w.Stores[token.Source], token.Source, maxVerifyRanges, all)
		if err != nil || token.Source == token.Target {
			return ranges, err
		}
		more, err := job.Split(ctx, w.Stores[token.Target], token.Target, maxVerifyRanges, all)
		return union.Interleave(ranges, more), err // this order keeps both stores busy
	}}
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
	return token.Source == token.Target || (!mayBeOwed && state.Evidence(token.Source).HasAllEvents())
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
	token := spec.token
	v := &verification{jobRun: j, options: options, state: spec.state, checked: j.schema, readers: make(chan struct{}, pointReaders), vanished: w.Vanished()}
	v.mayPrune = sourceIsComplete(spec.state, token) && !podsAreEquals(spec.state) && !v.ofPods()
	v.catchesUp = spec.state.Pod(token.Pod).Stage == phase.CatchingUp
	if !v.catchesUp { // a pod that is catching up may have missed part of an index build
		v.checked.Indexes = slices.DeleteFunc(slices.Clone(j.schema.Indexes), func(index driver.Index) bool { return index.Building })
	}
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
	if err != nil {
		return found, err
	}
	verdict.Purges = v.purges.purges()
	if err := w.savePurges(ctx, verdict.Purges); err != nil {
		return found, err
	}
	if w.coversTables(token) {
		if verdict.Unproven, err = j.leftUnproven(ctx); err != nil {
			return found, err
		}
	}
	verdict.Verdict = Equal
	if found.wrong != [2]bool{} {
		verdict.Verdict = Differs
	}
	if v.ofPods() {
		return found, v.recordMatch(ctx, found)
	}
	if !found.wrong[token.Target] {
		for _, field := range []string{copiedField, verifiedField} {
			if err := w.saveMarks(ctx, field, j.Marks); err != nil {
				return found, err
			}
		}
	}
	return found, j.finish(ctx,
		func(state phase.State) (phase.State, error) {
			if token.Source == composite.Old {
				state = j.withQuarantine(state, progress.Counts)
			}
			state, err := state.RecordVerdict(token, found.wrong, j.Started)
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

// locate is the second scan, which picks the entries that the sketch of all ranges suspects.
func (v *verification) locate(ctx context.Context, total sketch) error {
	runner := v.newRunner(family.LocateCheckpoints)
	runner.Handle = func(ctx context.Context, r job.Range, w job.Window) (job.Counts, error) {
		var suspects []suspect
		var h hasher
		err := v.eachTerm(ctx, r, v.inScope(r, w).Entries, func(term term) {
			if !v.readsSingly(r, term.Key) && total.suspects(h.hash(term.side, term.Entry)) {
				suspects = append(suspects, newSuspect(r, term))
			}
		})
		if err != nil {
			return job.Counts{}, err
		}
		return job.Counts{}, v.keepDiffering(ctx, suspects)
	}
	_, _, err := runner.Run(ctx)
	return err
}
