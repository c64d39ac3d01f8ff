package site

import (
	"context"
	"errors"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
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

	hook     *rollup.Hook
	load     *rollup.LoadMeter
	began    time.Time
	tails    tails
	activity func() control.Activity
}

// WithSession takes a lease, runs work, and gives the lease up. If the process must stop because its config no longer
// fits the site, work's context ends and that is the error. The lease outlasts ctx, so that work can finish its writes.
// Activity may be nil.
func (s *Site) WithSession(ctx context.Context, role string, activity func() control.Activity, work func(context.Context, *Session) error) error {
	session := &Session{Site: s, Monitor: control.NewMonitor(), activity: activity, began: time.Now()}
	session.Member = s.Control.NewMember(control.MemberOptions{
		Instance: s.Config.Instance, Role: role, Config: s.layout(), Activity: activity, Monitor: session.Monitor, Log: s.Log,
		Adopt: func(state phase.State) {
			s.adopt(state)
			session.Repository.SetSchema(s.Schema(state))
		},
	})
	options := composite.Options{
		Old: s.Sides[composite.Old], New: s.Sides[composite.New], Router: session.Member, Ledger: s.Control.NewLedger(), Observer: session.Monitor,
	}
	if role == RoleServe {
		options.ShadowPercent = s.Config.Migration.ShadowPercent
	}
	store := composite.NewStore(options)
	defer store.Close()
	session.hook = session.rollupSite().NewHook()
	session.load = &rollup.LoadMeter{ReadWriter: rollup.Hooked{ReadWriter: session.Member.Journaled(store), Hook: session.hook}}
	session.Repository = repository.NewWithNotes(session.load, session.movingNotes(), driver.Schema{})

	err := session.Member.Beat(ctx)
	if err == nil && role == RoleServe { // if this is a rollout's last restart, the old config is refused from now on
		err = session.advance(ctx, session.Member.State())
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
	session.rollupSite().End(leaseCtx, session.hook)
	leave()
	if leaseErr := <-stopped; leaseErr != nil && (err == nil || errors.Is(err, context.Canceled) || errors.Is(err, phase.ErrNoLease)) {
		return leaseErr
	}
	return err
}

// RoleServe is the role of a tracker, as opposed to that of a command which holds a lease for a moment.
const RoleServe = "serve"
