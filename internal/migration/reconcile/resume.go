package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Earlier says what became of a verification that had begun before the command did.
type Earlier struct {
	Job   string    `json:"job"`
	Began time.Time `json:"began"`
	// Resumed is set if its work was kept. Otherwise Reason says why not.
	Resumed bool   `json:"resumed"`
	Reason  string `json:"reason,omitempty"`
	// Scanned is the entries that it had scanned by then.
	Scanned int64 `json:"scanned"`
	// Rechecked is the events that were checked afterwards, as they may have been written since it began.
	Rechecked int64 `json:"rechecked"`
}

func (e Earlier) String() string {
	began := e.Began.Format(time.RFC3339)
	if !e.Resumed {
		return fmt.Sprintf("did not resume the %s that began at %s: %s", e.Job, began, e.Reason)
	}
	return fmt.Sprintf("resumed the %s that began at %s: took its scan of %d entries, and checked the %d events that may have been written since",
		e.Job, began, e.Scanned, e.Rechecked)
}

// planIDs is a set of plans.
type planIDs map[string]bool

// existingPlans is called when a command begins. Any other plan is scanned only after that, with no need to compare clocks.
func (w *Worker) existingPlans(ctx context.Context) (planIDs, error) {
	plans, err := document.LoadAll[plan](ctx, w.Control.Table(), jobsAddress)
	ids := planIDs{}
	for _, d := range plans {
		ids[d.Value.ID] = true
	}
	return ids, err
}

// joinVerification returns the verification under way, if that can still cover all that was written before the command
// began, and otherwise starts one. Unscanned is what a follow-up must add to it.
func (w *Worker) joinVerification(ctx context.Context, spec jobSpec, existing planIDs) (_ *job, unscanned scope, earlier *Earlier, _ error) {
	for {
		d, err := w.loadPlan(ctx, spec)
		if err != nil {
			return nil, scope{}, nil, err
		}
		former := w.newJob(spec, d.Value)
		if spec.isMetBy(d) {
			if !existing[former.ID] {
				return former, scope{}, earlier, nil
			}
			if unscanned, earlier, err = former.weighResuming(ctx, spec); err != nil || earlier.Resumed {
				return former, unscanned, earlier, err
			}
		}
		next, err := w.newPlan(ctx, spec)
		if err != nil {
			return nil, scope{}, nil, err
		}
		next.Verifies = true
		if err := w.Control.OpenJournal(ctx, spec.state, spec.name, next.ID); err != nil {
			return nil, scope{}, nil, err
		}
		replaced, err := w.replacePlan(ctx, d, next, spec.state)
		if err == nil { // the winner also clears up after workers that were killed before they had a plan
			err = w.Control.CloseJournals(ctx, spec.name, func(id string) bool { return (id == next.ID) != replaced })
		}
		if err != nil || replaced {
			return w.newJob(spec, next), scope{}, earlier, err
		}
	}
}

// weighResuming finds what was written since the job began, and whether checking that costs less than starting afresh.
func (j *job) weighResuming(ctx context.Context, spec jobSpec) (written scope, earlier *Earlier, err error) {
	checkpoints, err := document.LoadAll[checkpoint](ctx, j.Control.Table(), j.address(stageFingerprint))
	if err != nil {
		return written, nil, err
	}
	earlier = &Earlier{Job: j.name, Began: j.Started, Scanned: j.progress(j.name, stageFingerprint, checkpoints).Scanned}
	if written.Periods, earlier.Reason, err = j.Control.ReadJournal(ctx, spec.state, j.ID); err != nil || earlier.Reason != "" {
		return written, earlier, err
	}
	if written.Tables, err = j.changedFrom(ctx, j.Marks); err != nil {
		return written, earlier, err
	}
	// A tail lacks updates. That is worth it only while the application runs, when a last verification is due anyway.
	if len(written.Tables) > 0 && !j.isFollowed(ctx) {
		earlier.Reason = written.Tables[0] + " has changed since, and any of its rows may have"
		return written, earlier, nil
	}
	spans, found := j.spansOf(written.Periods)
	if !found {
		earlier.Reason = "events have been written since, which only a whole scan finds"
		return written, earlier, nil
	}
	for _, name := range written.Tables {
		tail, err := j.tailOf(ctx, name)
		if errors.Is(err, driver.ErrInvalid) {
			earlier.Reason = name + " has changed since, and its new rows cannot be told from the others"
			return written, earlier, nil
		} else if err != nil {
			return written, earlier, err
		}
		spans = append(spans, tail)
	}
	if earlier.Resumed, err = j.holdFew(ctx, spans, earlier.Scanned); !earlier.Resumed {
		earlier.Reason = "so much has been written since that a new scan costs less"
	}
	return written, earlier, err
}

// hasSuccessor reports whether a newer plan for the same work has taken this one's place.
func (j *job) hasSuccessor(ctx context.Context) bool {
	current, err := document.Load[plan](ctx, j.Control.Table(), jobsAddress, j.name)
	return err == nil && current.Value.ID != j.ID && current.Value.FencingToken == j.FencingToken
}

// abandonedPlans is existingPlans for a tracker that helps a pod catch up. While others are at that work it is not a
// new command, and takes their plans as they are.
func (w *Worker) abandonedPlans(ctx context.Context) (planIDs, error) {
	existing, err := w.existingPlans(ctx)
	if err != nil {
		return nil, err
	}
	before, err := w.podBeats(ctx)
	if err != nil || len(before) == 0 {
		return existing, err
	}
	if err := periodic.Sleep(ctx, 2*beatEvery); err != nil {
		return nil, err
	}
	after, err := w.podBeats(ctx)
	if !slices.Equal(before, after) {
		clear(existing)
	}
	return existing, err
}

// podBeats returns the beat of every checkpoint in the open jobs between pods.
func (w *Worker) podBeats(ctx context.Context) (beats []int64, err error) {
	plans, err := document.LoadAll[plan](ctx, w.Control.Table(), jobsAddress)
	for _, d := range openPlans(plans) {
		if d.Value.FencingToken.Peer == "" {
			continue
		}
		for _, stage := range stages {
			checkpoints, err := document.LoadAll[checkpoint](ctx, w.Control.Table(), d.Value.address(stage))
			if err != nil {
				return nil, err
			}
			for _, c := range checkpoints {
				beats = append(beats, c.Value.Beat)
			}
		}
	}
	return beats, err
}
