package reconcile

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// Verify compares the stores and records the verdict, for each pod that serves. With Repair, it first catches up those
// that wait for it. With an error, the verdict is Unverified.
func (w *Worker) Verify(ctx context.Context, options VerifyOptions) (Verdict, error) {
	total := tally{Verdict: Verdict{Verdict: Unverified}, pods: map[string]string{}}
	state, err := w.Control.State(ctx)
	if err == nil {
		options.existing, err = w.existingPlans(ctx)
	}
	if err != nil {
		return total.Verdict, err
	}
	if options.Prune && podsAreEquals(state) {
		return total.Verdict, phase.Refuse(phase.GateVerify, "verifier run --repair", "one pod may have acknowledged what another lacks, so nothing is pruned")
	}
	total.Verdict.Verdict = Equal
	if options.Changes {
		err = w.compareCopies(ctx, state, options, &total)
		return total.close(state, err), err
	}
	if options.Repair {
		total.ShownAgain, err = w.showAgain(ctx, state)
	}
	if err == nil && options.Repair && len(state.PodsIn(phase.CatchingUp)) > 0 {
		state, err = w.catchUp(ctx, options, &total)
	}
	if err == nil {
		total.OldTables, err = w.comparesCopiesApart(ctx, state)
	}
	if err == nil && total.OldTables {
		err = w.compareCopies(ctx, state, options, &total)
		options.copies = new(total.Verdict)
		if err == nil {
			state, err = w.Control.State(ctx)
		}
	}
	for _, step := range state.Comparisons() {
		if err == nil && !total.peerIsWrong {
			err = total.add(w.compare(ctx, step, options))
		}
	}
	if err == nil {
		err = w.recordCopiesRight(ctx, &total)
	}
	return total.close(state, err), err
}

// comparesCopiesApart reports whether the old tables need steps of their own, since MySQL is not the reference.
// On the way back they are served as they are, and only a gap calls for that, or a difference that this run would clear.
func (w *Worker) comparesCopiesApart(ctx context.Context, state phase.State) (bool, error) {
	if w.Tables == nil || state.Retired || state.Reference() == composite.Old || state.Rung == phase.MySQL {
		return false, nil
	}
	all, err := w.LogProgress(ctx)
	hasGap := slices.ContainsFunc(slices.Collect(maps.Values(all)), func(p feed.Progress) bool { return len(p.Gaps) > 0 })
	return state.Rung == phase.Cassandra || state.Cassandra.Differs || hasGap, err
}

func (w *Worker) compareCopies(ctx context.Context, state phase.State, options VerifyOptions, total *tally) error {
	if w.Tables == nil {
		return refuseChanges("no old table is mapped")
	}
	for _, step := range state.CopyComparisons() {
		if err := total.add(w.compare(ctx, step, options)); err != nil {
			return err
		}
	}
	return w.recordCopiesRight(ctx, total)
}

// tally adds up the steps of a verification.
type tally struct {
	Verdict
	pods map[string]string // verdicts, by name
	// peerIsWrong ends the run, since comparing other pods with a wrong one proves nothing.
	peerIsWrong bool
	// clean holds the runs that have left the copies of the old tables right.
	clean []*jobRun
}

func (t *tally) add(step result, err error) error {
	t.Source, t.Target = step.Source, step.Target
	t.Checked = max(t.Checked, step.Checked)
	t.Quarantined = max(t.Quarantined, step.Quarantined)
	t.Missing += step.Missing
	t.Extra += step.Extra
	t.Altered += step.Altered
	t.Stale += step.Stale
	t.Changed += step.Changed
	t.Erased += step.Erased
	t.BeingErased = max(t.BeingErased, step.BeingErased)
	t.Deleted += step.Deleted
	t.Repaired += step.Repaired
	t.Remedy = cmp.Or(t.Remedy, step.Remedy)
	if len(t.Purges) == 0 { // each pod shows the same ones
		t.Purges = step.Purges
	}
	t.Earlier = append(t.Earlier, step.Earlier...)
	if t.AsOf.IsZero() || (!step.AsOf.IsZero() && step.AsOf.Before(t.AsOf)) {
		t.AsOf = step.AsOf
	}
	if err != nil {
		return err
	}
	if t.Changes == nil || (step.Changes != nil && step.Changes.Count > t.Changes.Count) {
		t.Changes = step.Changes
	}
	for _, u := range step.Unproven {
		if !slices.ContainsFunc(t.Unproven, func(other Unproven) bool { return other.Table == u.Table }) {
			t.Unproven = append(t.Unproven, u)
		}
	}
	if step.run.coversTables(step.run.FencingToken) && !step.wrong[composite.New] {
		t.clean = append(t.clean, step.run)
	}
	if step.Verdict.Verdict == Differs {
		t.Verdict.Verdict = Differs
	}
	if step.run.FencingToken.Peer != "" && step.wrong[composite.Old] {
		t.peerIsWrong = true
		maps.DeleteFunc(t.pods, func(_, verdict string) bool { return verdict == Equal })
	}
	for side, pod := range []string{step.run.FencingToken.Peer, step.run.FencingToken.Pod} {
		if step.wrong[side] {
			t.pods[pod] = Differs
		} else if t.pods[pod] == "" {
			t.pods[pod] = Equal
		}
	}
	return nil
}

func (t *tally) close(state phase.State, err error) Verdict {
	if err != nil {
		t.Verdict.Verdict = Unverified
	}
	if len(state.Pods) < 2 {
		return t.Verdict
	}
	for _, pod := range state.Pods {
		t.Pods = append(t.Pods, PodVerdict{pod.Name, pod.Stage, cmp.Or(t.pods[pod.Name], Unverified)})
	}
	return t.Verdict
}
