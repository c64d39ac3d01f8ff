package control_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/repotest"
)

func to(rung phase.Rung) control.Request {
	return control.Request{Move: phase.Move{To: phase.At(rung)}}
}

func (s *site) move(request control.Request) []phase.Position {
	s.t.Helper()
	steps, err := s.Move(s.ctx, request)
	must(s.t, err)
	return steps
}

func TestMoveWalksAndTrackersFollow(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		a, b := s.start("a"), s.start("b")
		if steps := s.move(to(phase.Cassandra)); len(steps) != 4 || a.State().Rung != phase.Cassandra || b.State().Rung != phase.Cassandra {
			t.Fatalf("after %v the trackers are in %s and %s", steps, a.State().Position, b.State().Position)
		}
		if steps := s.move(to(phase.Cassandra)); len(steps) != 0 {
			t.Errorf("a second run took %v", steps)
		}
		history, err := s.History(s.ctx)
		must(t, err)
		if last := history[len(history)-1]; len(history) != 5 || last.Actor != "operator" || last.Phase != "cassandra" || !slices.Contains(last.Evidence, "trackers [a b]") {
			t.Errorf("%+v", history)
		}
	})
}

func TestAStepWaitsForOlderAttempts(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		result := s.start("a").slowAttempt(9 * time.Second)
		var rung phase.Rung
		var watching sync.WaitGroup
		watching.Go(func() {
			time.Sleep(8 * time.Second)
			state, _ := s.State(s.ctx)
			rung = state.Rung
		})
		s.move(to(phase.AllReads))
		watching.Wait()
		if err := <-result; err != nil || rung != phase.BothWrite {
			t.Errorf("the site was at rung %d during an attempt of rung 1: %v", rung, err)
		}
	})
}

func TestARefusalMovesNothingAndAnOverrideIsRecorded(t *testing.T) {
	onSite(t, phase.MySQL, func(t *testing.T, s *site) {
		before, request := s.state().Revision, to(phase.SomeReads)
		if steps, err := s.Move(s.ctx, request); !refusedBy(err, phase.GateBackfill, phase.GateVerify) || len(steps) > 0 || s.state().Revision != before {
			t.Fatalf("took %v: %v", steps, err)
		}
		request.Override, request.Reason = []phase.Gate{phase.GateBackfill, phase.GateVerify}, "a new site"
		s.move(request)
		history, err := s.History(s.ctx)
		if last := history[len(history)-1]; err != nil || last.Reason != request.Reason || !slices.Equal(last.Override, request.Override) {
			t.Errorf("%+v: %v", last, err)
		}
	})
}

func TestDebtRecordedDuringTheWalkSendsItBack(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		tr := s.start("a")
		go func() {
			if err := tr.Attempt(s.ctx, func(context.Context, composite.Plan) error {
				time.Sleep(3 * time.Second)
				return debt.NewLedger(s.Table()).Owe(s.ctx, repotest.Batch(repotest.Event("u", "e", 0, `{}`)))
			}); err != nil {
				t.Error(err)
			}
		}()
		synctest.Wait()
		if steps, err := s.Move(s.ctx, to(phase.SomeReads)); !refusedBy(err, phase.GateDebt) || len(steps) > 0 || s.state().Rung != phase.DualWrite {
			t.Errorf("took %v to %s: %v", steps, s.state().Position, err)
		}
	})
}

func TestTwoOperators(t *testing.T) {
	for other, agree := range map[phase.Rung]bool{phase.AllReads: true, phase.MySQL: false} {
		onSite(t, phase.BothWrite, func(t *testing.T, s *site) {
			s.start("a")
			goals, errs := [2]phase.Rung{phase.AllReads, other}, [2]error{}
			var operators sync.WaitGroup
			for i, goal := range goals {
				request := to(goal)
				request.From = new(phase.At(phase.BothWrite))
				operators.Go(func() { _, errs[i] = control.New(s.home, nil, fmt.Sprint(i)).Move(s.ctx, request) })
			}
			operators.Wait()
			winner := slices.Index(errs[:], nil)
			if winner < 0 || s.state().Rung != goals[winner] || s.state().Revision != 3 {
				t.Fatalf("%+v: %v", s.state(), errs)
			}
			if err := errs[1-winner]; (agree && err != nil) || (!agree && !refusedBy(err, phase.GatePhase)) {
				t.Errorf("the other operator: %v", err)
			}
		})
	}
}

func TestTheWayBackNeedsNoCassandra(t *testing.T) {
	for _, dead := range []bool{false, true} {
		onSite(t, phase.SomeReads, func(t *testing.T, s *site) {
			tr := s.start("a")
			s.start("b").link.cut.Store(dead)
			result := make(chan error, 1)
			go func() {
				result <- tr.Attempt(s.ctx, func(ctx context.Context, plan composite.Plan) error {
					if !plan.Owe {
						<-ctx.Done() // Cassandra hangs
					}
					return ctx.Err()
				})
			}()
			request, start := to(phase.DualWrite), time.Now()
			request.CheckCassandra = func(context.Context) error { return errors.New("down") }
			s.move(request)
			if err := <-result; err != nil || time.Since(start) > 5*time.Second {
				t.Errorf("with a dead tracker (%t), after %s: %v", dead, time.Since(start), err)
			}
		})
	}
}

func TestAnInterruptedWaitIsNoRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := control.Patiently(ctx, func() error { return phase.Refuse(phase.GateTrackers, "wait", "a is behind") })
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}
