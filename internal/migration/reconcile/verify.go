package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// The verdicts.
const (
	Equal      = "equal"
	Differs    = "differs"
	Unverified = "incomplete"
)

const maxVerifySpans = 512 // each keeps a sketch in the control table

// VerifyOptions says what to do about differences.
type VerifyOptions struct {
	// Repair rewrites what is missing or altered, and removes what is surely stale.
	Repair bool
	// Prune lets Repair also remove rows that may be the last copy of an event.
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
	Repaired int64  `json:"repaired"`
	// Quarantined counts the rows of old tables that cannot be events. They do not change the verdict.
	Quarantined int64 `json:"quarantined"`
	// AsOf is when the oldest scan began that the verdict rests on.
	AsOf time.Time `json:"as_of,omitzero"`
	// Earlier lists the verifications that had begun before the command did.
	Earlier []Earlier `json:"earlier,omitempty"`
	// Pods is empty for a site in one data centre. Otherwise a difference counts once for each pod that has it.
	Pods []PodVerdict `json:"pods,omitempty"`
}

// result is what one comparison found.
type result struct {
	Verdict
	job *job
	// wrong says which stores are left wrong.
	wrong [2]bool
}

func (v Verdict) String() string {
	text := fmt.Sprintf("%d checked, %d missing, %d extra, %d altered, %d stale, %d repaired", v.Checked, v.Missing, v.Extra, v.Altered, v.Stale, v.Repaired)
	if v.Quarantined > 0 {
		text += fmt.Sprintf(", %d quarantined", v.Quarantined)
	}
	for _, earlier := range v.Earlier {
		text += "; " + earlier.String()
	}
	return text
}

// hasFindings reports whether any have been listed.
func (v Verdict) hasFindings() bool { return v.Missing+v.Extra+v.Altered+v.Stale > 0 }

// verification is a job that compares every entry of both stores with what the source's histories call for.
//
// A first scan fingerprints everything. Only if something is left over does a second scan pick the entries that may
// differ. Each of those is read from the stores, and again after any write that was in flight must have ended.
// A follow-up does the same for the events that those scans skipped, or that were written after they began.
type verification struct {
	*job
	options VerifyOptions
	// checked is the schema without the indexes that are not built yet.
	checked driver.Schema
	readers chan struct{}
}

// verify runs one comparison of the worker's stores, and records its verdict.
func (w *Worker) verify(ctx context.Context, name string, state phase.State, token phase.FencingToken, options VerifyOptions) (found result, err error) {
	found.Source, found.Target = w.Stores[token.Source].Name(), w.Stores[token.Target].Name()
	mayBeOwed := token.Source == composite.New && state.Rung < phase.SomeReads
	if options.Prune && token.Source != token.Target && (mayBeOwed || !state.Evidence(token.Source).HasAllEvents()) {
		return found, phase.Refuse(phase.GateVerify, "verifier run --repair", "%s is not known to be complete, so what it lacks must not be pruned", phase.StoreName(token.Source))
	}
	spec := jobSpec{name, state, token, true, func(ctx context.Context) ([]task, error) {
		// Old tables are compared only with their copies in Cassandra: on the way back they are their own authority.
		all := func(span driver.Span) bool { return !span.Foreign || token.Target == composite.New }
		tasks, err := w.split(ctx, token.Source, maxVerifySpans, all)
		if err != nil || token.Source == token.Target {
			return tasks, err
		}
		more, err := w.split(ctx, token.Target, maxVerifySpans, all)
		return driver.Interleave(tasks, more), err // which keeps both stores busy
	}}
	for blank := found; ; spec.again = false {
		found, err = w.verifyOnce(ctx, spec, options, blank)
		if err == nil || found.job == nil || found.hasFindings() || !found.job.hasSuccessor(ctx) {
			return found, err
		}
	}
}

// verifyOnce takes one plan to its verdict.
func (w *Worker) verifyOnce(ctx context.Context, spec jobSpec, options VerifyOptions, found result) (result, error) {
	j, unscanned, earlier, err := w.joinVerification(ctx, spec, options.existing)
	if err != nil {
		return found, err
	}
	found.job, found.AsOf = j, j.Started
	if earlier != nil {
		found.Earlier = []Earlier{*earlier}
	}
	verdict, token := &found.Verdict, spec.token
	v := &verification{job: j, options: options, checked: j.schema, readers: make(chan struct{}, pointReaders)}
	if spec.state.Pod(token.Pod).Stage != phase.CatchingUp { // which may have missed part of a build
		v.checked.Indexes = slices.DeleteFunc(slices.Clone(j.schema.Indexes), func(index driver.Index) bool { return index.Building })
	}
	checkpoints, counts, err := v.scan(ctx)
	if verdict.Checked, verdict.Quarantined = counts.Read-counts.Quarantined, counts.Quarantined; err != nil {
		return found, err
	}
	for _, d := range checkpoints {
		unscanned.Periods = unscanned.Periods.Union(d.Value.Skipped)
	}
	if unscanned.isEmpty() {
		found.wrong, err = v.confirm(ctx, spec.state, verdict)
	} else {
		found.wrong, err = v.followUp(ctx, spec, unscanned, checkpoints, verdict)
	}
	if err != nil {
		return found, err
	}
	if verdict.Verdict = Equal; found.wrong != [2]bool{} {
		verdict.Verdict = Differs
	}
	if v.ofPods() {
		return found, v.recordMatch(ctx, found)
	}
	if !found.wrong[token.Target] {
		if err := w.saveMarks(ctx, j.Marks, copiedField, verifiedField); err != nil {
			return found, err
		}
	}
	return found, j.finish(ctx,
		func(state phase.State) (phase.State, error) {
			if token.Source == composite.Old {
				state = j.withQuarantine(state, counts)
			}
			return state.RecordVerdict(token, found.wrong, j.Started)
		},
		control.Change{Action: phase.Verdict(token, found.wrong), Evidence: []string{verdict.String()}})
}

// ofPods reports whether both stores are pods, of which neither is the authority.
func (v *verification) ofPods() bool { return v.FencingToken.Peer != "" }

// scan leaves every entry that differs among the suspects, and counts the source's events.
func (v *verification) scan(ctx context.Context) ([]*checkpointDoc, Counts, error) {
	checkpoints, progress, err := v.runStage(ctx, stageFingerprint, v.openFingerprinter)
	if err != nil {
		return checkpoints, progress.Counts, err
	}
	total := newSketch(v.estimate())
	for _, d := range checkpoints {
		if err := v.loadSketch(ctx, total, d.Value); err != nil {
			return checkpoints, progress.Counts, err
		}
	}
	switch leftOver := total.leftOver(); {
	case leftOver == 0:
		return checkpoints, progress.Counts, nil
	case v.ofPods() && !v.FencingToken.AfterBackfill && isFarBehind(total, progress.Scanned):
		return checkpoints, progress.Counts, errFarBehind
	case leftOver > 0.99 && !v.FencingToken.AfterBackfill:
		refusal := phase.Refuse(phase.GateBackfill, "migrator status", "%s has not been backfilled, and differs in too many events to list", phase.StoreName(v.FencingToken.Target))
		return checkpoints, progress.Counts, errors.Join(refusal, cmp.Or(v.parent, v.job).close(ctx))
	}
	_, _, err = v.runStage(ctx, stageLocate, func(_ context.Context, t task, _ checkpoint) (handler, error) {
		return handlerFunc(func(ctx context.Context, w window) (Counts, error) {
			var suspects []suspect
			var h hasher
			v.eachTerm(t, v.inScope(t, w).entries, func(term term) {
				if !v.readsSingly(t, term.Key) && total.suspects(h.hash(term.side, term.Entry)) {
					suspects = append(suspects, newSuspect(t, term))
				}
			})
			return Counts{}, v.keepLasting(ctx, suspects)
		}), nil
	})
	return checkpoints, progress.Counts, err
}
