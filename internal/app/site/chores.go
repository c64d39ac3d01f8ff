package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Chores does a tracker's background work until ctx ends. It returns early only if a store turns out not to be the site's.
func (s *Session) Chores(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var chores sync.WaitGroup
	defer chores.Wait()
	defer cancel()
	every := func(pause time.Duration, chore func(context.Context, phase.State) error) {
		warn := s.warner()
		chores.Go(func() {
			for periodic.Sleep(ctx, pause) == nil {
				if s.Member.Leased() != nil {
					continue
				}
				if err := chore(ctx, s.Member.State()); err != nil && ctx.Err() == nil {
					warn(err)
				}
			}
		})
	}
	if s.Pods.Router == nil {
		every(250*time.Millisecond, s.stepDown)
	} else {
		chores.Go(func() { s.watchPods(ctx) })
		every(250*time.Millisecond, s.yield())
		every(time.Second, s.catchUp())
	}
	every(500*time.Millisecond, s.payDebt)
	every(500*time.Millisecond, s.advance)
	every(500*time.Millisecond, s.recordMismatches)
	every(500*time.Millisecond, s.leaveWrongCassandra)
	every(time.Second, s.watchStore(composite.Old))
	every(time.Second, s.watchStore(composite.New))
	every(250*time.Millisecond, s.witness())
	every(2*time.Second, s.removeDeadLeases)
	every(2*time.Second, s.watchDebt)
	every(2*time.Second, s.watchOldTables)
	every(time.Minute, s.purge)
	chores.Go(func() { s.Repository.Maintain(ctx, s.warner()) })

	for unknown := s.hosts; ; {
		state := s.Member.State()
		var err error
		unknown = slices.DeleteFunc(slices.Clone(unknown), func(h host) bool { return h.isUnused(state) })
		if unknown, err = s.checkStamps(ctx, state, unknown); err != nil {
			return err
		}
		if periodic.Sleep(ctx, time.Second) != nil {
			return nil
		}
	}
}

func (s *Session) warner() func(error) { return periodic.Warner(s.Log, "background work") }

// stepDown takes the fleet back to dual-write, where it runs without Cassandra, if that keeps failing.
func (s *Session) stepDown(ctx context.Context, state phase.State) error {
	return s.stepDownFor(ctx, state, s.Monitor.Health().Cassandra.Failure)
}

func (s *Session) stepDownFor(ctx context.Context, state phase.State, failure string) error {
	if failure == "" || (state.Rung != phase.BothWrite && state.Rung != phase.SomeReads) {
		return nil
	}
	s.Log.Warn("Cassandra keeps failing, so the fleet steps down to dual-write", "error", failure)
	_, err := s.Control.Move(ctx, control.Request{
		Move: phase.Retreat(phase.DualWrite), From: &state.Position,
		Reason: fmt.Sprintf("automatic: Cassandra kept failing for tracker %s: %s", s.Config.Instance, failure),
	})
	return err
}

// leaveWrongCassandra takes the fleet off the one rung where reads would stay on a Cassandra that was found wrong,
// although MySQL is right.
func (s *Session) leaveWrongCassandra(ctx context.Context, state phase.State) error {
	if state.Rung != phase.AllReads || !state.Cassandra.Differs || !state.MySQL.Complete() {
		return nil
	}
	_, err := s.Control.Move(ctx, control.Request{
		Move: phase.Move{To: phase.At(phase.SomeReads)}, From: &state.Position, Reason: "automatic: Cassandra was found to differ",
	})
	return err
}

// watchOldTables takes reads back to MySQL if an application writes rows there that nobody copies.
func (s *Session) watchOldTables(ctx context.Context, state phase.State) error {
	if state.Rung != phase.SomeReads || state.TablesWaived {
		return nil
	}
	tables, err := s.Worker().Unfollowed(ctx)
	if err != nil || len(tables) == 0 {
		return err
	}
	reason := fmt.Sprintf("automatic: %v changed, and no follower is keeping up", tables)
	s.Log.Warn("reads go back to MySQL", "reason", reason)
	_, err = s.Control.Move(ctx, control.Request{Move: phase.Retreat(phase.BothWrite), From: &state.Position, Reason: reason})
	return err
}

func (s *Session) payDebt(ctx context.Context, state phase.State) error {
	if !state.Rung.Writes(composite.Old) || !state.Rung.Writes(composite.New) || (s.Pods.Router != nil && s.Pods.Router.Problem() != nil) {
		return nil
	}
	if debt, err := s.Control.Debt(ctx); err != nil || debt == 0 {
		return err
	}
	if err := s.CheckCassandra(ctx); err != nil {
		return fmt.Errorf("the debt waits: %w", err)
	}
	_, err := s.Worker().PayDebt(ctx, state)
	return err
}

// watchDebt is a chore of its own, since a payment may take long.
func (s *Session) watchDebt(ctx context.Context, state phase.State) error {
	if state.Rung != phase.DualWrite && state.Rung != phase.BothWrite {
		return nil
	}
	debt, err := s.Control.Debt(ctx)
	if debt > 0 {
		s.Monitor.Owed()
	}
	return err
}

// removeDeadLeases does the watching that a short command such as status has no time for.
func (s *Session) removeDeadLeases(ctx context.Context, _ phase.State) error {
	leases, err := s.Control.Leases(ctx)
	for _, lease := range leases {
		err = errors.Join(err, lease.Stuck)
	}
	return err
}

func (s *Session) advance(ctx context.Context, state phase.State) error {
	waits := func(part phase.Part) bool {
		return part.Stage == phase.Announced || (part.Stage == phase.Required && part.Kind != phase.Index)
	}
	if !slices.ContainsFunc(state.Parts(), waits) || s.Member.ControlProblem() != nil {
		return nil
	}
	_, err := s.Control.Advance(ctx)
	return err
}

// purge has one tracker an hour remove the expired rows that MySQL or the embedded store holds.
func (s *Session) purge(ctx context.Context, state phase.State) error {
	purger, ok := s.Sides[composite.Old].(driver.Purger)
	layout, now := state.Layout, driver.Steady(time.Now())
	if !ok || state.Retired || layout.Retention == 0 || now.Sub(layout.RetentionSince) < phase.PurgeDelay {
		return nil
	}
	if mine, err := s.Control.Table().Swap(ctx, driver.Address{Family: "chores"}, "purge", nil, []byte{1}, time.Hour); err != nil || !mine {
		return err
	}
	// A purge of years of rows takes long, and must stop if the retention is raised meanwhile.
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	go func() {
		for periodic.Sleep(ctx, time.Second) == nil && s.Member.State().Layout.Retention == layout.Retention {
		}
		cancel()
	}()
	rows, err := purger.Purge(ctx, now.Add(-layout.Retention-time.Hour))
	if rows > 0 {
		s.Log.Info("purged expired events", "rows", rows)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}
