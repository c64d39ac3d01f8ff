package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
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
	// Shared is set if the target also holds events that the source never had, which are then left alone.
	Shared bool
	// Found, if not nil, is called for each finding.
	Found func(Finding) error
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
	return text
}

// verification is a job that compares every entry of both stores with what the source's histories call for.
//
// A first scan fingerprints everything. Only if something is left over does a second scan pick the entries that may
// differ. Each of those is read from the stores, and again after any write that was in flight must have ended.
type verification struct {
	*job
	options VerifyOptions
	// checked is the schema without the indexes that are not built yet.
	checked repository.Schema
	readers chan struct{}
}

// verify runs one comparison of the worker's stores, and records its verdict.
func (w *Worker) verify(ctx context.Context, name string, state phase.State, warrant phase.Warrant, options VerifyOptions) (found result, err error) {
	verdict := &found.Verdict
	verdict.Source, verdict.Target = w.Stores[warrant.Source].Name(), w.Stores[warrant.Target].Name()
	mayBeOwed := warrant.Source == composite.New && state.Rung < phase.SomeReads
	if options.Prune && warrant.Source != warrant.Target && (mayBeOwed || !state.Evidence(warrant.Source).Complete()) {
		return found, phase.Refuse(phase.GateVerify, "verifier run --repair", "%s is not known to be complete, so what it lacks must not be pruned", phase.StoreName(warrant.Source))
	}
	found.job, err = w.join(ctx, jobSpec{name, state, warrant, true, func(ctx context.Context) ([]task, error) {
		// Old tables are compared only with their copies in Cassandra: on the way back they are their own authority.
		all := func(span repository.Span) bool { return !span.Foreign || warrant.Target == composite.New }
		tasks, err := w.split(ctx, warrant.Source, maxVerifySpans, all)
		if err != nil || warrant.Source == warrant.Target {
			return tasks, err
		}
		more, err := w.split(ctx, warrant.Target, maxVerifySpans, all)
		return repository.Interleave(tasks, more), err // which keeps both stores busy
	}})
	if err != nil {
		return found, err
	}
	j := found.job
	v := &verification{job: j, options: options, checked: j.schema, readers: make(chan struct{}, pointReaders)}
	if state.Pod(warrant.Pod).Stage != phase.CatchingUp { // which may have missed part of a build
		v.checked.Indexes = slices.DeleteFunc(slices.Clone(j.schema.Indexes), func(index repository.Index) bool { return index.Building })
	}
	counts, err := v.scan(ctx)
	if verdict.Checked, verdict.Quarantined = counts.Read-counts.Quarantined, counts.Quarantined; err != nil {
		return found, err
	}
	if found.wrong, err = v.confirm(ctx, state, verdict); err != nil {
		return found, err
	}
	if verdict.Verdict = Equal; found.wrong != [2]bool{} {
		verdict.Verdict = Differs
	}
	if v.ofPods() {
		return found, v.recordMatch(ctx, found)
	}
	if !found.wrong[warrant.Target] {
		if err := w.saveMarks(ctx, j.Marks, copiedField, verifiedField); err != nil {
			return found, err
		}
	}
	return found, j.finish(ctx,
		func(state phase.State) (phase.State, error) {
			if warrant.Source == composite.Old {
				state = j.withQuarantine(state, counts)
			}
			return state.RecordVerdict(warrant, found.wrong, j.Started)
		},
		control.Change{Action: phase.Verdict(warrant, found.wrong), Evidence: []string{verdict.String()}})
}

// ofPods reports whether both stores are pods, of which neither is the authority.
func (v *verification) ofPods() bool { return v.Warrant.Peer != "" }

// scan leaves every entry that differs among the suspects, and counts the source's events.
func (v *verification) scan(ctx context.Context) (Counts, error) {
	checkpoints, progress, err := v.runStage(ctx, stageFingerprint, v.openFingerprinter)
	if err != nil {
		return progress.Counts, err
	}
	total := newSketch(v.estimate())
	for _, d := range checkpoints {
		if err := v.loadSketch(ctx, total, d.Value); err != nil {
			return progress.Counts, err
		}
	}
	switch leftOver := total.leftOver(); {
	case leftOver == 0:
		return progress.Counts, nil
	case v.ofPods() && !v.Warrant.AfterBackfill && isFarBehind(total, progress.Scanned):
		return progress.Counts, errFarBehind
	case leftOver > 0.99 && !v.Warrant.AfterBackfill:
		refusal := phase.Refuse(phase.GateBackfill, "migrator status", "%s has not been backfilled, and differs in too many events to list", phase.StoreName(v.Warrant.Target))
		return progress.Counts, errors.Join(refusal, v.close(ctx))
	}
	_, _, err = v.runStage(ctx, stageLocate, func(_ context.Context, t task, _ checkpoint) (handler, error) {
		return handlerFunc(func(ctx context.Context, w window) (Counts, error) {
			var suspects []suspect
			var h hasher
			v.eachTerm(t, w.entries, func(term term) {
				if !v.isRecent(term.Key) && total.suspects(h.hash(term.side, term.Entry)) {
					suspects = append(suspects, newSuspect(t, term))
				}
			})
			return Counts{}, v.keepLasting(ctx, suspects)
		}), nil
	})
	return progress.Counts, err
}
