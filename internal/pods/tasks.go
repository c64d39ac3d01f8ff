package pods

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

// Tracker is what the background work needs of the tracker that runs it.
type Tracker struct {
	Instance  string
	Control   *control.Control
	Member    *control.Member
	Monitor   *control.Monitor
	Log       *slog.Logger
	NewWorker func() *reconcile.Worker
}

// Tasks returns a tracker's background work. The config must have several pods.
func (s Set) Tasks(t Tracker) []periodic.Task {
	return []periodic.Task{s.watchTask(t), s.failureTask(t), catchUpTask(t)}
}

// watchTask probes the pods. It runs without a lease too, since the control state may have been lost along with a pod.
func (s Set) watchTask(t Tracker) periodic.Task {
	using := s.config.LocalDC
	return periodic.Task{Interval: time.Second, Report: periodic.Warner(t.Log, "recording a change of the pods"), Do: func(ctx context.Context) error {
		changes, err := s.watcher.Watch(ctx, t.Control, t.Member.State())
		if ctx.Err() != nil {
			return nil
		}
		for _, change := range changes {
			t.Log.Warn("the pods changed", "change", change)
		}
		pod := s.Router.Reach().Pod
		if pod != using && pod == "" {
			t.Log.Warn("this tracker has no pod", "error", s.Router.Problem())
		} else if pod != using {
			t.Log.Info("this tracker uses another pod", "pod", pod)
		}
		using = pod
		return err
	}}
}

// failureTask acts when Cassandra keeps failing this tracker. The tracker leaves its work to the others, and the fleet
// steps down only if none of them can take it.
func (s Set) failureTask(t Tracker) periodic.Task {
	const grace = 5 * time.Second // for another tracker to start
	canTakeOver := func(l control.Lease) bool {
		return l.Role == control.RoleServe && l.Instance != t.Instance && l.Pod != "" && l.Health.Cassandra.Failure == ""
	}
	lastServed := time.Now() // when some tracker was last seen to work
	return t.Member.Task(250*time.Millisecond, func(ctx context.Context, state phase.State) error {
		failure := t.Monitor.Health().Cassandra.Failure
		noPod := s.Router.Problem()
		if noPod != nil {
			t.Monitor.Reset() // calls that failed for lack of a pod must not count against the next pod
			failure = noPod.Error()
		}
		if failure == "" || !state.NeedsPod() {
			lastServed = time.Now()
			return nil
		}
		leases, err := t.Control.Leases(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(leases, canTakeOver) {
			lastServed = time.Now()
			if noPod == nil {
				s.Router.Avoid(failure)
			}
		}
		if time.Since(lastServed) < grace {
			return nil
		}
		return t.Member.StepDown(ctx, state, failure)
	})
}

// catchUpTask does this tracker's share of bringing new and returning pods up to date.
func catchUpTask(t Tracker) periodic.Task {
	var worker *reconcile.Worker // kept through failures, so that it resumes the scans that it took part in
	// Another scan is unlikely to cure a difference, so it waits for an hour or for a new generation.
	var differedAt time.Time
	var differedIn int64
	return t.Member.Task(time.Second, func(ctx context.Context, state phase.State) error {
		if state.Generation == differedIn && time.Since(differedAt) < time.Hour {
			return nil
		}
		if _, needed := state.NextCatchUp(); !needed {
			worker = nil
			return nil
		}
		if worker == nil {
			worker = t.NewWorker()
			worker.Parallel, worker.Limits = 1, reconcile.DefaultLimits
		}
		verdict, err := worker.CatchUp(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("catch a pod up: %w", err)
		case verdict.Verdict == reconcile.Differs:
			t.Log.Error("a pod cannot be made equal to the others: `verifier run --repair` lists the rows", "found", verdict.String())
			differedAt, differedIn = time.Now(), state.Generation
		default:
			t.Log.Info("a pod has caught up")
		}
		return nil
	})
}
