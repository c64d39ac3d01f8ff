package site

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

// watchPods goes on without a lease too: the control state may have been lost along with a pod.
func (s *Session) watchPods(ctx context.Context) {
	warn := s.warner()
	for using := s.Config.Cassandra.LocalDC; ; {
		changes, err := s.Pods.Watcher.Watch(ctx, s.Control, s.Member.State())
		if ctx.Err() != nil {
			return
		} else if err != nil {
			warn(fmt.Errorf("record a change of the pods: %w", err))
		}
		for _, change := range changes {
			s.Log.Warn("the pods changed", "change", change)
		}
		if pod := s.Pods.Router.Reach().Pod; pod != using {
			if using = pod; pod == "" {
				s.Log.Warn("this tracker has no pod", "error", s.Pods.Router.Problem())
			} else {
				s.Log.Info("this tracker uses another pod", "pod", pod)
			}
		}
		if periodic.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}

// catchUp returns the chore that does this tracker's share of bringing pods back.
func (s *Session) catchUp() func(context.Context, phase.State) error {
	var worker *reconcile.Worker // kept through failures, so that it goes on with the scans that it took part in
	return func(ctx context.Context, state phase.State) error {
		if _, needed := state.NextCatchUp(); !needed {
			worker = nil
			return nil
		}
		if worker == nil {
			worker = s.Worker()
			worker.Lanes, worker.Limits = 1, reconcile.DefaultLimits
		}
		return s.catchUpWith(ctx, state, worker)
	}
}

func (s *Session) catchUpWith(ctx context.Context, state phase.State, worker *reconcile.Worker) error {
	const afterDifference = time.Hour // which another scan is unlikely to cure
	verdict, err := worker.CatchUp(ctx)
	if err != nil {
		return fmt.Errorf("catch a pod up: %w", err)
	}
	if verdict.Verdict != reconcile.Differs {
		s.Log.Info("a pod has caught up")
		return nil
	}
	s.Log.Error("a pod cannot be made equal to the others: `verifier run --repair` lists the rows", "found", verdict.String())
	for start := time.Now(); time.Since(start) < afterDifference && s.Member.State().Generation == state.Generation && periodic.Sleep(ctx, time.Second) == nil; {
	}
	return nil
}

// yield returns the chore that stands in for stepDown where there are several pods. A tracker that Cassandra fails
// leaves its work to the others, and the fleet steps down only if none of them can take it.
func (s *Session) yield() func(context.Context, phase.State) error {
	const grace = 5 * time.Second // for another tracker to start
	fine := time.Now()
	return func(ctx context.Context, state phase.State) error {
		failure, problem := s.Monitor.Health().Cassandra.Failure, s.Pods.Router.Problem()
		if problem != nil {
			s.Monitor.Reset() // what failed for want of a pod must not count against the next one
			failure = problem.Error()
		}
		if failure == "" || !state.NeedsPod() {
			fine = time.Now()
			return nil
		}
		leases, err := s.Control.Leases(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(leases, func(l control.Lease) bool {
			return l.Role == RoleServe && l.Instance != s.Config.Instance && l.Pod != "" && l.Health.Cassandra.Failure == ""
		}) {
			if fine = time.Now(); problem == nil {
				s.Pods.Router.Avoid(failure)
			}
			return nil
		}
		if time.Since(fine) < grace {
			return nil
		}
		return s.stepDownFor(ctx, state, failure)
	}
}
