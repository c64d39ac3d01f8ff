package control_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// rowCounter is a store that only counts what is put.
type rowCounter struct {
	driver.ReadWriter
	rows int
}

func (c *rowCounter) Put(_ context.Context, batch driver.Batch) error {
	c.rows += len(batch.Entries)
	return nil
}

func rowsPutFor(t *testing.T, notes driver.Table, event events.Event) int {
	store := &rowCounter{}
	must(t, repository.New(store, notes, driver.Schema{}).Write(t.Context(), []events.Event{event}))
	return store.rows
}

func noteOfCorrection(user, id string) driver.Cell {
	return driver.Cell{Field: string(binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixMicro()))) + user + "\xff" + id, Value: []byte{1, 0, 0, 0, 0, 0, 0, 0, 2}}
}

// retireWith retires MySQL from a new process.
func (s *site) retireWith(transfers ...control.StateTransfer) error {
	c, _, err := control.Find(s.ctx, control.Options{Actor: "operator", MySQL: s.home, Cassandra: s.successor, Backup: s.successor, Transfers: transfers})
	must(s.t, err)
	return c.Retire(s.ctx, control.Change{})
}

func TestRetireWithLiveMembers(t *testing.T) {
	for _, cutShort := range []bool{false, true} {
		onSite(t, phase.AllReads, func(t *testing.T, s *site) {
			a, b := s.start("a"), s.start("b")
			if err := s.Retire(s.ctx, control.Change{}); !refusedBy(err, phase.GatePhase) || s.state().Retired {
				t.Fatalf("before the last phase: %v", err)
			}
			s.move(to(phase.Cassandra))
			note := noteOfCorrection("u", "e")
			must(t, s.home.Set(s.ctx, family.FormatOneNotes.Row(""), []driver.Cell{note}, 0))
			across := a.slowAttempt(9 * time.Second)
			if cutShort {
				ctx, cancel := context.WithTimeout(s.ctx, time.Millisecond)
				defer cancel()
				if s.Retire(ctx, control.Change{}) == nil {
					t.Fatal("Retire did not wait for the trackers")
				}
			}
			must(t, s.retireWith(control.NotesTransfer{}))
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
			if rows := rowsPutFor(t, s.Table(), repotest.Event("u", "e", 0, `{}`)); rows != 2 {
				t.Errorf("the note did not move: a late first version made %d rows, and not one with its marker", rows)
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
		s.change(func(state *phase.State) { state.Generation++ })
		must(t, s.AwaitSettled(s.ctx))
		if slow.Ready() == nil {
			t.Error("the site counts as settled while a tracker acknowledges under an older generation")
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

func TestRetireCopiesDocumentsOnceAndOverAnEarlierAttempt(t *testing.T) {
	onSite(t, phase.Cassandra, func(t *testing.T, s *site) {
		at := family.Throttle.Row("")
		create := func(table driver.Table, field, value string) {
			_, err := table.Swap(s.ctx, at, field, nil, []byte(value), 0)
			must(t, err)
		}
		expect := func(want string) {
			t.Helper()
			must(t, s.retireWith())
			if cells, err := s.successor.Slice(s.ctx, at, "", 10); err != nil || fmt.Sprintf("%s", cells) != want {
				t.Errorf("%s, not %s: %v", cells, want, err)
			}
		}
		create(s.home, "added", "new")
		create(s.home, "changed", "new")
		create(s.successor, "changed", "old")
		create(s.successor, "deleted", "old")
		expect("[{added new} {changed new}]")
		create(s.successor, "later", "new")
		expect("[{added new} {changed new} {later new}]")
	})
}
