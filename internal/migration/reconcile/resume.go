package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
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

// existingPlans is called when a command begins. Any plan that it lacks is newer than the command, whatever the clocks say.
func (w *Worker) existingPlans(ctx context.Context) (planIDs, error) {
	plans, err := document.LoadAll[plan](ctx, w.Control.Table(), plansAddress)
	ids := planIDs{}
	for _, d := range plans {
		ids[d.Value.ID] = true
	}
	return ids, err
}

// joinVerification returns the verification under way, if that can still cover all that was written before the command
// began, and otherwise starts one. Unscanned is what a follow-up must add to it.
func (w *Worker) joinVerification(ctx context.Context, spec jobSpec, existing planIDs) (j *jobRun, unscanned scope, earlier *Earlier, err error) {
	var opened []string // the journals of the plans that this worker has made
	j, err = w.choosePlan(ctx, spec, func(stored plan) (next plan, err error) {
		if spec.isMetBy(stored) && !existing[stored.ID] {
			return stored, nil
		}
		if spec.isMetBy(stored) {
			var written scope
			if written, earlier, err = w.newRun(spec, stored).considerResuming(ctx, spec); err != nil || earlier.Resumed {
				unscanned = written
				return stored, err
			}
		}
		if next, err = w.planVerification(ctx, spec); err != nil {
			return next, err
		}
		if spec.token.Copies {
			return next, nil
		}
		opened = append(opened, next.ID)
		return next, w.Control.OpenJournal(ctx, spec.state, spec.name, next.ID)
	})
	if err == nil && len(opened) > 0 {
		// The worker whose plan was stored also closes the journals of workers that were killed before they stored theirs.
		won := slices.Contains(opened, j.ID)
		err = w.Control.CloseJournals(ctx, spec.name, func(id string) bool { return id != j.ID && (won || slices.Contains(opened, id)) })
	}
	return j, unscanned, earlier, err
}

func (w *Worker) planVerification(ctx context.Context, spec jobSpec) (plan, error) {
	starts, err := w.startLogs(ctx)
	if err != nil {
		return plan{}, fmt.Errorf("plan the %s: %w", spec.name, err)
	}
	next, err := w.newPlan(ctx, spec, plan{Verifies: true, LogStarts: starts})
	next.FollowsTables = len(next.Marks) > 0
	for name := range next.Marks {
		next.FollowsTables = next.FollowsTables && starts[serverOf(name)].Offset != ""
	}
	return next, err
}

// considerResuming finds what was written since the job began, and whether checking that costs less than starting afresh.
func (j *jobRun) considerResuming(ctx context.Context, spec jobSpec) (written scope, earlier *Earlier, err error) {
	progress, err := j.stage(j.Control.Table(), j.name, family.FingerprintCheckpoints).Progress(ctx)
	if err != nil {
		return written, nil, err
	}
	earlier = &Earlier{Job: j.name, Began: j.Started, Scanned: progress.Scanned}
	if !spec.token.Copies { // trackers write no copies
		if written.Periods, earlier.Reason, err = j.Control.ReadJournal(ctx, spec.state, j.ID); err != nil || earlier.Reason != "" {
			return written, earlier, err
		}
	}
	var unproven []Unproven // a table that was followed without a gap needs nothing
	if j.coversTables(spec.token) {
		if unproven, err = j.unproven(ctx, j.LogStarts, j.Marks); err != nil {
			return written, earlier, err
		}
	}
	polled, err := j.polledTables(ctx)
	if err != nil {
		return written, earlier, err
	}
	for _, u := range unproven {
		switch {
		case u.gap:
			earlier.Reason = u.Table + " may have changed since: " + u.Reason
			return written, earlier, nil
		case !j.Marks.Has(u.Table):
			earlier.Reason = u.Table + " has appeared since"
			return written, earlier, nil
		case !slices.Contains(polled, u.Table): // its tail would show no updates
			earlier.Reason = u.Table + " has changed since, and any of its rows may have"
			return written, earlier, nil
		}
		written.Tables = append(written.Tables, u.Table)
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
		} else if errors.Is(err, driver.ErrTableGone) {
			continue
		} else if err != nil {
			return written, earlier, err
		}
		spans = append(spans, tail)
	}
	earlier.Resumed, err = j.fewEnoughToRead(ctx, spans, earlier.Scanned)
	if !earlier.Resumed {
		earlier.Reason = "so much has been written since that a new scan costs less"
	}
	return written, earlier, err
}

// hasSuccessor reports whether a newer plan for the same work has taken this one's place.
func (j *jobRun) hasSuccessor(ctx context.Context) bool {
	current, err := j.loadPlan(ctx, j.name)
	return err == nil && current.ID != j.ID && current.FencingToken == j.FencingToken
}
