package site

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/retention"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Session reads and writes events under a lease, as the phase says.
type Session struct {
	*Site
	Repository *repository.Repository
	Member     *control.Member
	Monitor    *control.Monitor
	Rollup     *rollup.Session

	avoidsCassandra bool
}

// WithSession takes a lease, runs work, and gives the lease up. If the process must stop because its config no longer
// fits the site, work's context ends and that is the error. The lease outlasts ctx, so that work can finish its writes.
// Activity may be nil.
func (s *Site) WithSession(ctx context.Context, role string, activity func() control.Activity, work func(context.Context, *Session) error) error {
	session := &Session{Site: s, Monitor: control.NewMonitor()}
	session.Member = s.Control.NewMember(control.MemberOptions{
		Instance: s.Config.Instance, Role: role, Config: s.layout(), Activity: activity, Monitor: session.Monitor, Log: s.Log,
		Adopt: func(state phase.State) {
			s.adopt(state)
			session.Repository.SetSchema(s.Schema(state))
		},
	})
	options := composite.Options{
		Old: s.Sides[composite.Old], New: s.Sides[composite.New], Router: router{session}, Ledger: debt.NewLedger(s.Control.Table()), Observer: session.Monitor,
	}
	vanished := s.Worker().Vanished()
	options.Purged, options.Pending = vanished.Purged, s.Worker().Pending
	if role == control.RoleServe {
		options.ShadowPercent = s.Config.Migration.ShadowPercent
	}
	store := composite.NewStore(options)
	defer store.Close()
	session.Rollup = session.newRollupSession(activity)
	session.Rollup.Vanished = vanished
	session.Repository = repository.NewWithNotes(session.Rollup.Begin(session.Member.Journaled(store)), session.movingNotes(), driver.Schema{})
	session.Rollup.Hiding = session.Repository.Hiding

	err := session.Member.Beat(ctx)
	if err == nil && role == control.RoleServe { // if this was the last tracker with an older config, that config is refused from now on
		err = session.Member.Advance(ctx, session.Member.State())
	}
	if err != nil {
		session.Member.Leave()
		return err
	}
	workCtx, stopWork := context.WithCancel(ctx)
	defer stopWork()
	leaseCtx, leave := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error)
	go func() {
		err := session.Member.Run(leaseCtx)
		stopWork()
		stopped <- err
	}()
	err = work(workCtx, session)
	session.Rollup.End(leaseCtx)
	leave()
	if leaseErr := <-stopped; leaseErr != nil && (err == nil || errors.Is(err, context.Canceled) || errors.Is(err, phase.ErrNoLease)) {
		return leaseErr
	}
	return err
}

// RunTasks does a tracker's background work until ctx ends. It returns early only if a store turns out not to be the site's.
func (s *Session) RunTasks(ctx context.Context) error {
	supervisor := control.Supervisor{
		Member: s.Member, Stores: s.Sides, Probes: s.Probes(), Schema: s.Schema,
		TableChecks: s.tableChecks(), WithCounterparts: s.Worker().WithCounterparts,
	}
	purger := retention.Purger{Store: s.Own, Table: s.Control.Table(), State: s.Member.State, Log: s.Log}
	payDebt := func(ctx context.Context, state phase.State) error {
		if s.Pods.Problem() != nil { // the trackers that have a pod pay
			return nil
		}
		worker := s.Worker()
		worker.BeforePaying = s.CheckCassandra
		_, err := worker.PayDebt(ctx, state)
		return err
	}
	tasks := append(supervisor.Tasks(),
		s.Member.Task(500*time.Millisecond, payDebt),
		s.Member.Task(time.Minute, purger.Purge),
	)
	tasks = append(tasks, s.followTasks()...)
	tasks = append(tasks, s.eraserTasks()...)
	if s.Pods.Several() {
		tracker := pods.Tracker{Instance: s.Config.Instance, Control: s.Control, Member: s.Member, Monitor: s.Monitor, Log: s.Log, NewWorker: s.Worker}
		tasks = append(tasks, s.Pods.Tasks(tracker)...)
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { periodic.Run(ctx, tasks...) })
	running.Go(func() { s.Repository.Maintain(ctx, periodic.Warner(s.Log, "background work")) })
	return s.Member.WatchHosts(ctx)
}

// followTasks leave the old tables to other trackers while this one has no pod, or has not seen that Cassandra is the site's.
func (s *Session) followTasks() []periodic.Task {
	var checked atomic.Bool
	worker := s.Worker()
	worker.Limits = reconcile.DefaultLimits
	worker.MayFollow = func(ctx context.Context) bool {
		if !checked.Load() && s.CheckCassandra(ctx) == nil { // the probes report a failure
			checked.Store(true)
		}
		return checked.Load() && s.Pods.Problem() == nil
	}
	return worker.FollowTasks(periodic.Warner(s.Log, "following"))
}

// movingNotes keeps the notes of corrections in a store that writes need anyway, so they follow the phase.
// In Cassandra they lie in the table that needs only one pod.
func (s *Session) movingNotes() corrections.Locator {
	return corrections.Moving(s.tables[composite.Old], s.nearestPod, func() corrections.Placement {
		state := s.Member.State()
		return corrections.Placement{
			InNew:      state.Rung == phase.Cassandra,
			Shared:     state.Rung == phase.AllReads, // the rungs above and below use one table each
			TakeOver:   state.Rung >= phase.AllReads && !state.Retired && s.Member.ControlProblem() == nil,
			MirroredAt: pods.LastAdmission(state),
		}
	})
}
