package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// PodVerdict is one pod's part of a Verdict.
type PodVerdict struct {
	Pod   string         `json:"pod"`
	State phase.PodStage `json:"state"`
	// Verdict is Unverified for a pod that does not serve. That does not change the site's verdict.
	Verdict string `json:"verdict"`
}

// podsAreEquals reports whether the site has several pods, and nothing says which of them is right.
func podsAreEquals(state phase.State) bool { return len(state.Pods) > 1 && !state.ChecksPodsByMySQL() }

// CatchUp makes each pod that is catching up equal to those that serve, in both directions, and then lets it serve.
// Calling it again on the same worker resumes the scans of the first call, so a failure costs no work.
func (w *Worker) CatchUp(ctx context.Context) (Verdict, error) {
	if w.beforeCatchUp == nil {
		abandoned, err := w.abandonedPlans(ctx)
		if err != nil {
			return Verdict{Verdict: Unverified}, err
		}
		w.beforeCatchUp = abandoned
	}
	total := tally{Verdict: Verdict{Verdict: Equal}, pods: map[string]string{}}
	state, err := w.catchUp(ctx, VerifyOptions{Repair: true, existing: w.beforeCatchUp}, &total)
	return total.close(state, err), err
}

// abandonedPlans is existingPlans for a tracker that helps a pod catch up. It returns none while other workers are busy
// with that, so that the tracker joins their plans instead of starting afresh.
func (w *Worker) abandonedPlans(ctx context.Context) (planIDs, error) {
	existing, err := w.existingPlans(ctx)
	if err != nil {
		return nil, err
	}
	before, err := w.podBeats(ctx)
	if err != nil || before == 0 {
		return existing, err
	}
	if err := periodic.Sleep(ctx, 2*time.Second); err != nil {
		return nil, err
	}
	after, err := w.podBeats(ctx)
	if after != before {
		clear(existing)
	}
	return existing, err
}

// podBeats returns a number that changes every second while any worker is busy with a job between pods.
func (w *Worker) podBeats(ctx context.Context) (beats int64, err error) {
	jobs, err := openJobs(ctx, w.Control.Table(), func(p plan) bool { return p.FencingToken.Peer != "" })
	for _, progress := range jobs {
		beats += progress.Beats
	}
	return beats, err
}

func (w *Worker) catchUp(ctx context.Context, options VerifyOptions, total *tally) (phase.State, error) {
	for {
		state, err := w.Control.State(ctx)
		step, needed := state.NextCatchUp()
		if err != nil || !needed || total.Verdict.Verdict == Differs {
			return state, err
		}
		if err := total.add(w.compare(ctx, step, options)); err != nil {
			return state, err
		}
	}
}

// compare takes one step of a verification, with its pods in the stores' places.
func (w *Worker) compare(ctx context.Context, step phase.Comparison, options VerifyOptions) (result, error) {
	state, token, err := w.authorise(ctx, func(state phase.State, reports []phase.Report) (phase.FencingToken, error) {
		return state.StartComparison(step, reports)
	})
	if err != nil {
		return result{}, err
	}
	name := "verification"
	if options.Changes {
		name = "verification of changes"
	} else if step.Copies {
		name = "verification of the old tables"
	}
	if step.Pod == "" {
		return w.verify(ctx, name, state, token, options)
	}
	if w.Pod == nil {
		return result{}, errors.New("this site has pods, but the config has no cassandra section")
	}
	local := *w
	store, table := w.Pod(step.Pod)
	local.Stores[composite.New] = podStore{store, step.Pod, w}
	if step.Peer == "" {
		local.Kept.Table = table // a copy must be safe in the pod that it is removed from
		return local.verify(ctx, name+" of "+step.Pod, state, token, options)
	}
	peerStore, peerTable := w.Pod(step.Peer)
	local.Stores[composite.Old] = podStore{peerStore, step.Peer, w}
	local.Own, local.Tables = nil, nil
	local.Kept.Table = peerTable
	options.Prune, options.Shared = false, false
	pair := step.Pod + " with " + step.Peer
	if state.Pod(step.Pod).Stage == phase.Serving {
		token.AfterBackfill = true
		return local.verify(ctx, "comparison of "+pair, state, token, options)
	}
	// Without the notes, the pod's trackers would not hide a version that is sent again.
	notes, peerNotes := corrections.NewNotes(table), corrections.NewNotes(peerTable)
	if err := errors.Join(notes.Mirror(ctx, peerNotes), peerNotes.Mirror(ctx, notes)); err != nil {
		return result{}, fmt.Errorf("exchange the notes of corrections of %s: %w", pair, err)
	}
	if err := w.Vanished().Exchange(ctx, vanished.Kept{Table: table}, local.Kept, w.Schema(state)); err != nil {
		return result{}, fmt.Errorf("exchange the kept rows of %s: %w", pair, err)
	}
	return local.catchUpWith(ctx, pair, state, token, options)
}

// catchUpWith compares a pod with one peer, after a copy of everything if it is far behind.
func (w *Worker) catchUpWith(ctx context.Context, pair string, state phase.State, token phase.FencingToken, options VerifyOptions) (found result, err error) {
	first := "catch-up of " + pair
	// The copy's plan stays open until the catch-up ends, so that a worker which comes later skips the first comparison.
	copySpec := jobSpec{"copy to " + token.Pod, state, token, false, func(ctx context.Context) ([]job.Range, error) {
		return job.Split(ctx, w.Stores[composite.Old], composite.Old, maxCopyRanges, isOwnHistory)
	}}
	stored, err := w.loadPlan(ctx, copySpec.name)
	if err != nil {
		return found, err
	}
	if !copySpec.isMetBy(stored) {
		found, err = w.verify(ctx, first, state, token, options)
		if !errors.Is(err, errFarBehind) {
			return found, err
		}
	}
	copying, err := w.join(ctx, copySpec)
	if err != nil {
		return found, err
	}
	if _, err := copying.copy(ctx, func(job.Range) composite.Side { return composite.New }); err != nil {
		return found, err
	}
	token.AfterBackfill = true
	if found, err = w.verify(ctx, "comparison of "+pair, state, token, options); err != nil {
		return found, err
	}
	return found, errors.Join(w.closePlan(ctx, first, func(p plan) bool { return p.FencingToken == copying.FencingToken }), copying.close(ctx))
}

// entriesPerRead is about how many entries are scanned or copied in the time that reading one by its key takes.
const entriesPerRead = 100

// isFarBehind reports whether copying a whole pod costs less than reading each suspect.
// A sketch that is half full makes a suspect of every eighth entry.
func isFarBehind(s sketch, scanned int64) bool {
	differing := s.leftOver() * float64(s.bankSize())
	return s.leftOver() > 0.5 || differing > max(100, float64(scanned)/entriesPerRead)
}

var errFarBehind = errors.New("the pod lacks too many events to list")

// recordMatch ends the comparison of two pods.
func (v *verification) recordMatch(ctx context.Context, found result) error {
	change := control.Change{Action: fmt.Sprintf("compared pod %s with %s: %s", v.FencingToken.Pod, v.FencingToken.Peer, found.Verdict.Verdict), Evidence: []string{found.String()}}
	return v.finish(ctx, func(state phase.State) (phase.State, error) {
		asOf := v.Started
		if state.Pod(v.FencingToken.Pod).Stage == phase.CatchingUp { // it may serve from now on
			asOf = time.Now().UTC()
		}
		return state.RecordMatch(v.FencingToken, found.wrong, asOf)
	}, change)
}

// markReplaced writes the markers for rows that only one pod had. The writers of their corrections may not have seen them.
func (v *verification) markReplaced(ctx context.Context, differences []difference) error {
	copied := map[string]corrections.Versions{}
	for _, d := range differences {
		if key := d.entry.Key; d.kind == Missing && d.in != d.Side {
			if copied[key.UserID] == nil {
				copied[key.UserID] = corrections.Versions{}
			}
			copied[key.UserID][key.ID] = 0
		}
	}
	for userID, versions := range copied {
		markers, _, err := corrections.MissingMarkers(ctx, v.Stores[v.FencingToken.Source], userID, versions, v.schema.Cutoff(time.Now()))
		for _, store := range v.Stores {
			if err == nil && len(markers) > 0 {
				err = store.Put(ctx, v.schema.Batch(markers))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// podStore names the pod in findings and errors.
type podStore struct {
	driver.Store
	pod string
	// site is the worker that has the whole of Cassandra in its place.
	site *Worker
}

func (p podStore) Name() string { return "pod " + p.pod }
