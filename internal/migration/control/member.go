package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/batchsize"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	beatEvery   = 500 * time.Millisecond
	beatTimeout = phase.LeaseTime / 2
	// AttemptTimeout is the longest that one read or write of the stores is waited for. Only the write of a single event
	// that is too large for a slow link gets more.
	AttemptTimeout = 10 * time.Second
	// supersedeGrace is how long attempts may go on under an old generation, so that a hung store cannot hold up the way back.
	supersedeGrace = 250 * time.Millisecond
)

// MemberOptions describes a process that reads or writes events.
type MemberOptions struct {
	Instance, Role string
	Config         phase.Config
	// Adopt is called with each new state before any attempt runs under it.
	Adopt func(phase.State)
	// Activity may be nil.
	Activity func() Activity
	Monitor  *Monitor
	Log      *slog.Logger
}

// Member is a process that holds a lease. It is the router of a composite store, which it lets work only under that lease.
type Member struct {
	control  *Control
	options  MemberOptions
	lease    *document.Document[Lease]
	standby  map[string]*document.Document[Lease] // its leases in Cassandra, by pod
	beats    int64
	reported phase.Report // in the last heartbeat
	load     loadMeter

	mu         sync.Mutex
	leaseState phase.LeaseState
	generation context.Context // ends soon after State.Generation changes
	supersede  context.CancelFunc
	problem    error // why the last heartbeat did not reach the control state
}

var _ composite.Router = (*Member)(nil)

// NewMember returns a member that has no lease until Beat succeeds.
func (c *Control) NewMember(options MemberOptions) *Member {
	m := &Member{control: c, options: options, lease: document.New[Lease](c.table, leaseAddress, rand.Text())}
	m.standby = map[string]*document.Document[Lease]{}
	m.generation, m.supersede = context.WithCancel(context.Background())
	return m
}

// fatalError is a heartbeat's failure that waiting will not cure.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// Beat renews the lease and reads the current state: on the control server, or in Cassandra if that fails and the
// phase allows it.
func (m *Member) Beat(ctx context.Context) error {
	known := m.control.newestState()
	// A long list may take more time than a heartbeat has. A failure shows again below.
	_ = m.control.erasures.load(ctx, known)
	mayStandBy := known.AllowsStandby() && m.control.options.Cassandra != nil
	timeout := beatTimeout
	if mayStandBy {
		timeout = standbyTimeout
	}
	err := m.beatOnControl(ctx, timeout)
	if ctx.Err() != nil || errors.As(err, &fatalError{}) {
		return err
	}
	m.setProblem(err)
	if err == nil {
		m.leaveStandby(ctx)
		return nil
	}
	if !mayStandBy {
		return err
	}
	if standbyErr := m.beatOnStandby(ctx, known); standbyErr != nil {
		err = fmt.Errorf("%w; nor can Cassandra hold the lease: %w", err, standbyErr)
		m.setProblem(err)
		return err
	}
	return nil
}

// beatOnControl renews the lease and then reads the state. The order matters: whoever changes the state next
// either sees this lease, or has changed it before it is read here.
func (m *Member) beatOnControl(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	start := time.Now()
	moved := m.control.table.moved.Load()
	if err := renewLease(ctx, m.lease, m.nextLease()); err != nil {
		return fmt.Errorf("renew the lease: %w", err)
	}
	state, err := m.control.State(ctx)
	switch {
	case errors.Is(err, ErrNoState), errors.Is(err, driver.ErrNewerFormat):
		return fatalError{err}
	case err != nil:
		return err
	case m.control.table.moved.Load() != moved:
		return m.beatOnControl(ctx, timeout) // the lease lies in the table that the state has just left
	}
	return m.adopt(ctx, state, func() error {
		if err := m.leaseState.Renew(state, start, time.Now()); err != nil {
			return fatalError{err}
		}
		return nil
	})
}

func (m *Member) setProblem(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil && m.problem == nil {
		m.options.Log.Warn("cannot reach the control state", "error", err)
	} else if err == nil && m.problem != nil {
		m.options.Log.Info("the control state answers again")
	}
	m.problem = err
}

// ControlProblem returns why the last heartbeat did not reach the control state, or nil if it did.
// In the phase cassandra, a member may be ready all the same.
func (m *Member) ControlProblem() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.problem
}

func (m *Member) nextLease() Lease {
	m.beats++
	lease := Lease{Role: m.options.Role, Journals: true, Erases: true, Beat: m.beats, Renewed: time.Now().UTC()}
	m.mu.Lock()
	lease.Report = phase.Report{Instance: m.options.Instance, Generation: m.leaseState.Generation(), Parts: m.options.Config.Keys()}
	lease.Erasures = m.leaseState.Erasures()
	m.mu.Unlock()
	m.reported = lease.Report
	lease.Reach = m.control.placement.Reach()
	lease.Health = m.options.Monitor.Health()
	if m.options.Activity != nil {
		lease.Activity = m.options.Activity()
		lease.Load = m.load.take(lease.Written, time.Now())
	}
	if problem := m.control.placement.Problem(); problem != nil {
		lease.Problems = append(lease.Problems, problem.Error())
	}
	return lease
}

// adopt calls renew, which must pass the state to m.leaseState, and acts on what has changed.
func (m *Member) adopt(ctx context.Context, state phase.State, renew func() error) error {
	if err := state.Admits(m.options.Config); err != nil {
		return fatalError{err}
	}
	if err := m.control.erasures.load(ctx, state); errors.Is(err, driver.ErrNewerFormat) {
		return fatalError{err}
	} else if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.leaseState.State()
	if err := renew(); err != nil {
		return err
	}
	state = m.leaseState.State()
	m.control.erasures.member.Store(m)
	if state.Revision != before.Revision {
		m.options.Adopt(state)
	}
	if state.Generation != before.Generation || gained(before.MySQL, state.MySQL) || gained(before.Cassandra, state.Cassandra) {
		m.options.Monitor.Reset()
	}
	if state.Generation != before.Generation {
		time.AfterFunc(supersedeGrace, m.supersede)
		m.generation, m.supersede = context.WithCancel(context.Background())
	}
	if before.Revision > 0 && !state.Equal(before.Position) {
		m.options.Log.Info("phase changed", "phase", state.String())
	}
	return nil
}

// gained reports whether a backfill or a verification has ended, which makes the monitor's counts out of date.
func gained(before, now phase.Evidence) bool { return now != before && !now.Differs }

// Run renews the lease until ctx ends, or until this process must stop because its config no longer fits the site.
// It then gives the lease up.
func (m *Member) Run(ctx context.Context) error {
	defer m.Leave()
	for {
		pause := beatEvery
		if state := m.State(); m.Leased() != nil || m.reported.Generation != state.Generation || m.reported.Erasures != state.Erasures {
			pause /= 10 // somebody is waiting for this tracker
		}
		if periodic.Sleep(ctx, pause) != nil {
			return nil
		}
		err := m.Beat(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if errors.As(err, &fatalError{}) {
			return err
		}
	}
}

// Leave gives the lease up, so that nobody waits for it to run out. No attempt is acknowledged afterwards.
func (m *Member) Leave() {
	m.mu.Lock()
	m.leaseState.Resign()
	m.mu.Unlock()
	m.leaveStandby(context.Background())
	ctx, cancel := context.WithTimeout(context.Background(), beatTimeout)
	defer cancel()
	releaseLease(ctx, m.lease)
}

// State returns the newest state that the member has seen.
func (m *Member) State() phase.State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leaseState.State()
}

// Ready returns nil while the member has its lease and, if the phase needs one, a pod.
func (m *Member) Ready() error {
	if err := m.Leased(); err != nil {
		return err
	}
	if err := m.control.placement.Problem(); err != nil && m.State().NeedsPod() {
		return err
	}
	return nil
}

// Leased returns nil while the member has its lease.
func (m *Member) Leased() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.leaseState.Valid(time.Now()):
		return nil
	case m.problem != nil:
		return fmt.Errorf("%w: %w", phase.ErrNoLease, m.problem)
	default:
		return phase.ErrNoLease
	}
}

// Attempt runs work under the current plan and a deadline, and again if a new generation cut it short.
func (m *Member) Attempt(ctx context.Context, work func(context.Context, composite.Plan) error) error {
	for {
		m.mu.Lock()
		ticket, err := m.leaseState.Begin(time.Now())
		plan := m.leaseState.State().Plan(m.options.Instance)
		generation := m.generation
		m.mu.Unlock()
		if err != nil {
			if why := m.Leased(); why != nil {
				return why
			}
			continue
		}
		attemptCtx, cancel := context.WithTimeout(ctx, AttemptTimeout+batchsize.Extra(ctx))
		stop := context.AfterFunc(generation, cancel)
		err = work(attemptCtx, plan)
		stop()
		cancel()
		m.mu.Lock()
		leaseErr := m.leaseState.End(ticket, time.Now())
		m.mu.Unlock()
		if err == nil {
			return leaseErr
		}
		if generation.Err() == nil || ctx.Err() != nil {
			return err
		}
	}
}
