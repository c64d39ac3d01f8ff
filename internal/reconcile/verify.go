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
)

// The verdicts.
const (
	Equal      = "equal"
	Differs    = "differs"
	Unverified = "incomplete"
)

const maxVerifySpans = 64 // each keeps a sketch in the control table

// VerifyOptions says what to do about differences.
type VerifyOptions struct {
	// Repair rewrites what is missing or altered, and removes what is surely stale.
	Repair bool
	// Prune lets Repair also remove rows that may be the last copy of an event.
	Prune bool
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
}

func (v Verdict) String() string {
	return fmt.Sprintf("%d checked, %d missing, %d extra, %d altered, %d stale, %d repaired", v.Checked, v.Missing, v.Extra, v.Altered, v.Stale, v.Repaired)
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
}

// Verify compares the stores and records the verdict. With an error, the verdict is Unverified.
func (w *Worker) Verify(ctx context.Context, options VerifyOptions) (Verdict, error) {
	verdict := Verdict{Verdict: Unverified}
	state, warrant, err := w.authorise(ctx, phase.State.StartVerify)
	if err != nil {
		return verdict, err
	}
	verdict.Source, verdict.Target = w.Stores[warrant.Source].Name(), w.Stores[warrant.Target].Name()
	if options.Prune && warrant.Source != warrant.Target && !state.Evidence(warrant.Source).Complete() {
		return verdict, phase.Refuse(phase.GateVerify, "verifier run --repair", "%s is not known to be complete, so what it lacks must not be pruned", phase.StoreName(warrant.Source))
	}
	j, err := w.join(ctx, jobSpec{"verification", state, warrant, true, func(ctx context.Context) ([]task, error) {
		all := func(repository.Span) bool { return true }
		tasks, err := w.split(ctx, warrant.Source, maxVerifySpans, all)
		if err != nil || warrant.Source == warrant.Target {
			return tasks, err
		}
		more, err := w.split(ctx, warrant.Target, maxVerifySpans, all)
		return interleave(tasks, more), err
	}})
	if err != nil {
		return verdict, err
	}
	v := &verification{job: j, options: options, checked: j.schema}
	v.checked.Indexes = slices.DeleteFunc(slices.Clone(j.schema.Indexes), func(index repository.Index) bool { return index.Building })
	if verdict.Checked, err = v.scan(ctx); err != nil {
		return verdict, err
	}
	wrong, err := v.confirm(ctx, state, &verdict)
	if err != nil {
		return verdict, err
	}
	result := Equal
	if wrong != [2]bool{} {
		result = Differs
	}
	err = j.finish(ctx,
		func(state phase.State) (phase.State, error) {
			return state.RecordVerdict(warrant, !wrong[warrant.Target], time.Now().UTC())
		},
		control.Change{Action: fmt.Sprintf("verified %s: %s", phase.StoreName(warrant.Target), result), Evidence: []string{verdict.String()}})
	if err == nil {
		verdict.Verdict = result
	}
	return verdict, err
}

// interleave keeps both stores busy at the same time.
func interleave(a, b []task) (tasks []task) {
	for i := range max(len(a), len(b)) {
		tasks = append(append(tasks, a[min(i, len(a)):min(i+1, len(a))]...), b[min(i, len(b)):min(i+1, len(b))]...)
	}
	return tasks
}

// scan leaves every entry that differs among the suspects, and returns the number of events that it checked.
func (v *verification) scan(ctx context.Context) (int64, error) {
	checkpoints, progress, err := v.runStage(ctx, stageFingerprint, v.openFingerprinter)
	if err != nil {
		return progress.Read, err
	}
	total := newSketch(v.estimate())
	for _, d := range checkpoints {
		if err := v.loadSketch(ctx, total, d.Value); err != nil {
			return progress.Read, err
		}
	}
	switch leftOver := total.leftOver(); {
	case leftOver == 0:
		return progress.Read, nil
	case leftOver > 0.99 && !v.Warrant.AfterBackfill:
		refusal := phase.Refuse(phase.GateBackfill, "migrator status", "%s has not been backfilled, and differs in too many events to list", phase.StoreName(v.Warrant.Target))
		return progress.Read, errors.Join(refusal, v.close(ctx))
	}
	_, _, err = v.runStage(ctx, stageLocate, func(_ context.Context, t task, _ checkpoint) (handler, error) {
		return handlerFunc(func(ctx context.Context, entries []repository.Entry) (Counts, error) {
			var suspects []suspect
			var h hasher
			v.eachTerm(t, entries, func(term term) {
				if !v.isRecent(term.Key) && total.suspects(h.hash(term.side, term.Entry)) {
					suspects = append(suspects, newSuspect(t, term))
				}
			})
			return Counts{}, v.keepLasting(ctx, suspects)
		}), nil
	})
	return progress.Read, err
}
