package control_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

func erase(ctx context.Context, c *control.Control, userIDs ...string) error {
	list, err := c.Erasures().Prepare(ctx)
	if err != nil {
		return err
	}
	var segment erasure.Segment
	for _, userID := range userIDs {
		segment.Hashes = append(segment.Hashes, list.HashUser(userID))
	}
	length, err := c.Erasures().Append(ctx, segment, control.Change{Action: "erased"})
	if err != nil {
		return err
	}
	return c.Erasures().Await(ctx, length)
}

func (s *site) expectErased(c *control.Control, userIDs ...string) {
	s.t.Helper()
	list, err := c.Erasures().Recent(s.ctx)
	must(s.t, err)
	for _, userID := range userIDs {
		if _, erased := list.Through(userID); !erased {
			s.t.Fatalf("%s is not erased", userID)
		}
	}
}

// find returns a new process that knows of Cassandra, and reaches it through the given table.
func (s *site) find(cassandra driver.Table) *control.Control {
	c, _, err := control.Find(s.ctx, control.Options{MySQL: s.home, Cassandra: cassandra, Backup: cassandra})
	must(s.t, err)
	return c
}

func TestConcurrentErasuresAreAllOnTheListAndOutlastMySQL(t *testing.T) {
	onSite(t, phase.Cassandra, func(t *testing.T, s *site) {
		var all []string
		var running sync.WaitGroup
		for i := range 4 {
			var users []string
			for j := range 1 + 700*i {
				users = append(users, fmt.Sprint(i, "-", j))
			}
			all = append(all, users...)
			running.Go(func() {
				if err := erase(s.ctx, control.New(s.home, s.successor, ""), users...); err != nil {
					t.Error(err)
				}
			})
		}
		running.Wait()
		must(t, s.Retire(s.ctx, control.Change{}))
		must(t, erase(s.ctx, s.Control, "afterwards"))
		s.expectErased(control.New(s.successor, nil, ""), append(all, "afterwards")...)
	})
}

func TestAnErasureWaitsForAttemptsAndForJobs(t *testing.T) {
	onSite(t, phase.MySQL, func(t *testing.T, s *site) {
		job := control.New(s.home, nil, "")
		s.expectErased(job)
		must(t, erase(s.ctx, s.Control, "first"))
		s.expectErased(job, "first")

		attempt := s.start("a").slowAttempt(3 * time.Second)
		must(t, erase(s.ctx, s.Control, "second"))
		if len(attempt) == 0 {
			t.Error("the erasure was answered while an attempt ran under the shorter list")
		}
	})
}

func TestATrackerThatLacksASegmentServesNothing(t *testing.T) {
	onSite(t, phase.MySQL, func(t *testing.T, s *site) {
		tr := s.start("a")
		s.change(func(state *phase.State) { state.Erasures = 1 })
		time.Sleep(phase.LeaseTime)
		if err := tr.Ready(); err == nil || !strings.Contains(err.Error(), "segment 0") {
			t.Errorf("ready: %v", err)
		}
		if _, err := s.Erasures().Recent(s.ctx); err == nil {
			t.Error("a job goes on")
		}
	})
}

func TestAnEarlierReleaseCannotRunBesideAnErasure(t *testing.T) {
	onSite(t, phase.MySQL, func(t *testing.T, s *site) {
		lease := document.New[control.Lease](s.home, family.Leases.Row(""), "old")
		alive := time.Now().Add(8 * time.Second)
		go func() {
			for ; time.Now().Before(alive); time.Sleep(time.Second) {
				_, _ = lease.Swap(s.ctx, control.Lease{Report: phase.Report{Instance: "old"}, Beat: lease.Value.Beat + 1})
			}
		}()
		time.Sleep(time.Second)
		if err := erase(s.ctx, s.Control, "u"); !refusedBy(err, phase.GateConfig) || s.state().Erasures > 0 {
			t.Fatalf("beside an earlier release: %v", err)
		}
		time.Sleep(time.Until(alive))
		must(t, erase(s.ctx, s.find(s.successor), "u"))
		_, stateErr := document.Load[struct{}](s.ctx, s.home, family.State.Row(""), "state")
		_, backupErr := document.Load[struct{}](s.ctx, s.successor, family.Site.Row(""), "witness")
		if !errors.Is(stateErr, driver.ErrNewerFormat) || !errors.Is(backupErr, driver.ErrNewerFormat) {
			t.Errorf("a reader of format 1 gets %v and %v", stateErr, backupErr)
		}
	})
}

func TestErasuresDoNotStarveASlowChange(t *testing.T) {
	onSite(t, phase.MySQL, func(t *testing.T, s *site) {
		tries := 0
		state, err := s.Update(s.ctx, func(state phase.State) (phase.State, control.Change, error) {
			if tries++; tries > 1 {
				t.Fatal("an erasure undid the change")
			}
			state.Epoch = 7
			return state, control.Change{Action: "changed"}, erase(s.ctx, s.Control, "u")
		})
		if history, _ := s.History(s.ctx); err != nil || state.Epoch != 7 || state.Erasures != 2 || len(history) != 4 {
			t.Errorf("%+v after %+v: %v", state, history, err)
		}
	})
}

// backUpHome returns a function that takes the state and the list back to what they are now.
func (s *site) backUpHome() (restore func()) {
	read := func(at driver.Address) map[string][]byte {
		cells := map[string][]byte{}
		must(s.t, driver.EachCell(s.ctx, s.home, at, "", func(c driver.Cell) error { cells[c.Field] = c.Value; return nil }))
		return cells
	}
	saved := map[driver.Address]map[string][]byte{}
	for _, f := range []family.Family{family.State, family.ErasureList} {
		saved[f.Row("")] = read(f.Row(""))
	}
	return func() {
		for at, cells := range saved {
			for field, value := range read(at) {
				_, err := s.home.Swap(s.ctx, at, field, value, cells[field], 0)
				must(s.t, err)
			}
		}
	}
}

func TestARestoreLosesNoErasure(t *testing.T) {
	for _, whileDown := range [][]string{nil, {"c"}, {"c", "d", "e"}} {
		onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
			must(t, erase(s.ctx, s.find(s.successor), "before"))
			restore := s.backUpHome()
			must(t, erase(s.ctx, s.find(s.successor), "a"))
			must(t, erase(s.ctx, s.find(s.successor), "b"))
			restore()
			down := &link{Table: s.successor}
			down.cut.Store(true)
			for _, userID := range whileDown {
				must(t, erase(s.ctx, s.find(down), userID))
			}
			if err := erase(s.ctx, s.find(s.successor), "refused"); !refusedBy(err, phase.GateConfig) {
				t.Fatalf("an erasure after the restore: %v", err)
			}
			_, err := s.find(s.successor).RecoverState(s.ctx)
			must(t, err)
			must(t, erase(s.ctx, s.find(s.successor), "after"))
			s.expectErased(control.New(s.home, nil, ""), append(whileDown, "before", "a", "b", "after")...)
		})
	}
}
