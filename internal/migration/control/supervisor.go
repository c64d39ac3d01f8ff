package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Supervisor is what every tracker does for the migration in the background. It probes the stores, moves the site
// back when that is needed, records mismatches, and looks after the control state.
type Supervisor struct {
	*Member
	// Stores is indexed by composite.Side.
	Stores [2]driver.Store
	Probes Probes
	Schema func(phase.State) driver.Schema
	// TableChecks has one for each server, so that a server that does not answer hides no other's changes.
	TableChecks []TableCheck
	// WithCounterparts, if not nil, adds to a mismatch's rows what the other store has instead of each old row.
	WithCounterparts func(context.Context, [][2]*driver.Row) ([][2]*driver.Row, error)
}

// TableCheck says which old tables have changes that may not be in Cassandra.
type TableCheck func(context.Context, phase.State) ([]phase.Blocker, error)

// Tasks returns the supervisor's work.
func (s Supervisor) Tasks() []periodic.Task {
	tasks := []periodic.Task{
		s.Task(time.Second, s.options.Monitor.watch(s.Probes, composite.Old)),
		s.Task(time.Second, s.options.Monitor.watch(s.Probes, composite.New)),
		s.Task(250*time.Millisecond, s.leaveFailingCassandra),
		s.Task(500*time.Millisecond, s.leaveWrongCassandra),
		s.Task(500*time.Millisecond, s.recordMismatches),
		s.Task(2*time.Second, s.watchDebt),
		s.Task(250*time.Millisecond, s.control.keepBackup()),
		s.Task(2*time.Second, s.removeDeadLeases),
		s.Task(500*time.Millisecond, s.Advance),
	}
	for _, check := range s.TableChecks {
		watch := func(ctx context.Context, state phase.State) error { return s.watchOldTables(ctx, state, check) }
		tasks = append(tasks, s.Task(2*time.Second, watch))
	}
	return tasks
}

// Task returns a task that calls do with the newest state, and skips its turn while the member has no lease.
func (m *Member) Task(interval time.Duration, do func(context.Context, phase.State) error) periodic.Task {
	whileLeased := func(ctx context.Context) error {
		if m.Leased() != nil {
			return nil
		}
		return do(ctx, m.State())
	}
	return periodic.Task{Do: whileLeased, Delay: interval, Interval: interval, Report: periodic.Warner(m.options.Log, "background work")}
}

func (s Supervisor) leaveFailingCassandra(ctx context.Context, state phase.State) error {
	if s.control.options.Placement != nil {
		return nil // package pods tries the other pods first, and calls StepDown if none works
	}
	return s.StepDown(ctx, state, s.options.Monitor.Health().Cassandra.Failure)
}

// StepDown takes the fleet back to dual-write, where writes succeed without Cassandra. It does nothing if failure is empty.
func (m *Member) StepDown(ctx context.Context, state phase.State, failure string) error {
	if failure == "" || (state.Rung != phase.BothWrite && state.Rung != phase.SomeReads) {
		return nil
	}
	m.options.Log.Warn("Cassandra keeps failing, so the fleet steps down to dual-write", "error", failure)
	reason := fmt.Sprintf("Cassandra kept failing for tracker %s: %s", m.options.Instance, failure)
	return m.moveBack(ctx, state, phase.Retreat(phase.DualWrite), reason)
}

// leaveWrongCassandra acts on the one rung where reads would stay on a Cassandra that was found wrong, although MySQL is right.
func (s Supervisor) leaveWrongCassandra(ctx context.Context, state phase.State) error {
	if state.Rung != phase.AllReads || !state.Cassandra.Differs || !state.MySQL.Complete() {
		return nil
	}
	return s.moveBack(ctx, state, phase.Move{To: phase.At(phase.SomeReads)}, "Cassandra was found to differ")
}

// watchOldTables takes reads back to MySQL if Cassandra may lack changes to an old table, for as long as MySQL can take them.
func (s Supervisor) watchOldTables(ctx context.Context, state phase.State, check TableCheck) error {
	canGoBack := state.Rung == phase.SomeReads || (state.Rung == phase.AllReads && state.MySQL.Complete())
	if !canGoBack || state.TablesWaived {
		return nil
	}
	stale, err := check(ctx, state)
	if err != nil || len(stale) == 0 {
		return err
	}
	reason := stale[0].Reason
	s.options.Log.Warn("reads go back to MySQL", "reason", reason)
	return s.moveBack(ctx, state, phase.Retreat(phase.BothWrite), reason)
}

const automatic = "automatic: "

// TakenBackForTables reports whether the site stands where a tracker has moved it because of an old table, and why.
func (c *Control) TakenBackForTables(ctx context.Context) (reason string, is bool, _ error) {
	changes, err := c.History(ctx)
	for _, change := range slices.Backward(changes) { // to the first of the last changes that left the site there
		if change.Phase != phase.At(phase.BothWrite).String() {
			break
		}
		reason, is = strings.CutPrefix(change.Reason, automatic)
	}
	return reason, is, err
}

func (m *Member) moveBack(ctx context.Context, from phase.State, move phase.Move, reason string) error {
	_, err := m.control.Move(ctx, Request{Move: move, From: &from.Position, Reason: automatic + reason})
	return err
}

// watchDebt tells the monitor when Cassandra is owed events, so that those do not count as mismatches.
func (s Supervisor) watchDebt(ctx context.Context, state phase.State) error {
	if state.Rung != phase.DualWrite && state.Rung != phase.BothWrite {
		return nil
	}
	owed, err := s.control.Debt(ctx)
	if owed > 0 {
		s.options.Monitor.Owed()
	}
	return err
}

// removeDeadLeases keeps reading the leases. A short command such as status cannot watch one for long enough to remove it.
func (s Supervisor) removeDeadLeases(ctx context.Context, _ phase.State) error {
	leases, err := s.control.Leases(ctx)
	for _, lease := range leases {
		err = errors.Join(err, lease.Stuck)
	}
	return err
}

// Advance calls Control.Advance if the state has a part that waits for it.
func (m *Member) Advance(ctx context.Context, state phase.State) error {
	waits := func(part phase.Part) bool {
		return part.Stage == phase.Announced || (part.Stage == phase.Required && part.Kind != phase.Index)
	}
	if !slices.ContainsFunc(state.Parts(), waits) || m.ControlProblem() != nil {
		return nil
	}
	_, err := m.control.Advance(ctx)
	return err
}
