package control_test

import (
	"context"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
)

func TestRetireWithLiveMembers(t *testing.T) {
	for _, cutShort := range []bool{false, true} {
		onSite(t, phase.AllReads, func(t *testing.T, s *site) {
			a, b := s.start("a"), s.start("b")
			if err := s.Retire(s.ctx, control.Change{}); !refusedBy(err, phase.GatePhase) || s.state().Retired {
				t.Fatalf("before the last phase: %v", err)
			}
			s.move(to(phase.Cassandra))
			must(t, s.home.Set(s.ctx, repository.NotesAddress, []repository.Cell{{Field: "note", Value: []byte{1}}}, 0))
			across := a.slowAttempt(9 * time.Second)
			if cutShort {
				ctx, cancel := context.WithTimeout(s.ctx, time.Millisecond)
				defer cancel()
				if s.Retire(ctx, control.Change{}) == nil {
					t.Fatal("Retire did not wait for the trackers")
				}
			}
			must(t, control.New(s.home, s.successor, "operator").Retire(s.ctx, control.Change{}))
			a.link.cut.Store(true)
			b.link.cut.Store(true)
			time.Sleep(2 * phase.LeaseTime)
			must(t, <-across)
			must(t, b.Ready())

			s.Control = control.New(s.successor, nil, "operator")
			must(t, s.Retire(s.ctx, control.Change{}))
			s.expectLeases("a", "b")
			if history, err := s.History(s.ctx); err != nil || len(history) != 3 || history[2].Action != "retired MySQL" {
				t.Errorf("%+v: %v", history, err)
			}
			if note, err := s.Table().Get(s.ctx, repository.NotesAddress, "note"); note == nil {
				t.Errorf("the note did not move: %v", err)
			}
		})
	}
}

// A tracker that has not yet seen the retirement holds its lease in the old table, and must not be overlooked.
func TestATrackerThatHasNotMovedStillCounts(t *testing.T) {
	onSite(t, phase.Cassandra, func(t *testing.T, s *site) {
		slow := s.start("a")
		slow.link.cut.Store(true)
		retired := make(chan error)
		go func() { retired <- control.New(s.home, s.successor, "other").Retire(s.ctx, control.Change{}) }()
		time.Sleep(time.Millisecond)
		s.change(func(state *phase.State) { state.Flags++ })
		must(t, s.AwaitSettled(s.ctx))
		if slow.Ready() == nil {
			t.Error("the site counts as settled while a tracker acknowledges under older flags")
		}
		must(t, <-retired)
	})
}

func TestRetireNeedsSomewhereToGo(t *testing.T) {
	onSite(t, phase.AllReads, func(t *testing.T, s *site) {
		s.move(to(phase.Cassandra))
		if err := control.New(s.home, nil, "operator").Retire(s.ctx, control.Change{}); !refusedBy(err, phase.GateConfig) || s.state().Retired {
			t.Error(err)
		}
	})
}
