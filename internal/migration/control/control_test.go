package control_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

var config = phase.Config{Parts: []phase.Part{{Kind: phase.Server, Name: "east"}, {Kind: phase.Keyspace, Name: "tracking"}}}

var must = testenv.Must

// link is one process's way to a table.
type link struct {
	driver.Table
	cut atomic.Bool
	// losesAnswers makes each swap take effect and then fail.
	losesAnswers atomic.Bool
}

func (l *link) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	if l.cut.Load() {
		return nil, repotest.ErrInjected
	}
	return l.Table.Get(ctx, at, field)
}

func (l *link) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	if l.cut.Load() {
		return false, repotest.ErrInjected
	}
	swapped, err := l.Table.Swap(ctx, at, field, old, next, ttl)
	if l.losesAnswers.Load() {
		return false, repotest.ErrInjected
	}
	return swapped, err
}

// site is an operator's handle on a site, and the two tables.
type site struct {
	*control.Control
	t               *testing.T
	ctx             context.Context
	home, successor driver.Table
}

// onSite runs a test on a simulated clock, with a site that stands at a rung and has all the evidence.
func onSite(t *testing.T, rung phase.Rung, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) {
		open := func() driver.Table {
			store, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
			must(t, err)
			t.Cleanup(func() { _ = store.Close() })
			return store.Table()
		}
		s := &site{t: t, ctx: t.Context(), home: open(), successor: open()}
		s.Control = control.New(s.home, s.successor, "operator")
		state := phase.NewState("site", config, time.Now())
		state.Position = phase.At(rung)
		if rung > phase.MySQL {
			state.Cassandra = state.MySQL
		}
		must(t, s.Create(s.ctx, state))
		test(t, s)
	})
}

func (s *site) state() phase.State {
	s.t.Helper()
	state, err := s.State(s.ctx)
	must(s.t, err)
	return state
}

func (s *site) change(change func(*phase.State)) {
	s.t.Helper()
	_, err := s.Update(s.ctx, func(state phase.State) (phase.State, control.Change, error) {
		change(&state)
		return state, control.Change{Action: "changed"}, nil
	})
	must(s.t, err)
}

type tracker struct {
	*control.Member
	link    link // to the first table
	stop    context.CancelFunc
	stopped chan error
}

// start runs a tracker until the test ends.
func (s *site) start(name string) *tracker {
	s.t.Helper()
	ctx, stop := context.WithCancel(s.ctx)
	tr := &tracker{link: link{Table: s.home}, stop: stop, stopped: make(chan error, 1)}
	tr.Member = control.New(&tr.link, s.successor, name).NewMember(control.MemberOptions{
		Instance: name, Config: config, Adopt: func(phase.State) {}, Monitor: control.NewMonitor(), Log: slog.New(slog.DiscardHandler),
	})
	must(s.t, tr.Beat(ctx))
	go func() { tr.stopped <- tr.Run(ctx) }()
	s.t.Cleanup(synctest.Wait)
	time.Sleep(time.Second)
	return tr
}

// slowAttempt starts an attempt that succeeds after a while, whatever its context says.
func (tr *tracker) slowAttempt(takes time.Duration) <-chan error {
	result := make(chan error, 1)
	go func() {
		result <- tr.Attempt(context.Background(), func(context.Context, composite.Plan) error {
			time.Sleep(takes)
			return nil
		})
	}()
	synctest.Wait()
	return result
}

func refusedBy(err error, gates ...phase.Gate) bool {
	var refusal *phase.Refusal
	return errors.As(err, &refusal) && refusal.Only(gates...)
}

func TestConcurrentUpdatesAreAllInTheHistory(t *testing.T) {
	onSite(t, phase.MySQL, func(t *testing.T, s *site) {
		const operators, updates = 4, 10
		var running sync.WaitGroup
		for i := range operators {
			c := control.New(s.home, nil, fmt.Sprint(i))
			running.Go(func() {
				for range updates {
					if _, err := c.Update(s.ctx, func(state phase.State) (phase.State, control.Change, error) {
						state.Epoch++
						return state, control.Change{Action: fmt.Sprint(state.Epoch)}, nil
					}); err != nil {
						t.Error(err)
					}
				}
			})
		}
		running.Wait()
		history, err := s.History(s.ctx)
		if err != nil || len(history) != 1+operators*updates {
			t.Fatalf("%d changes: %v", len(history), err)
		}
		for i, change := range history[1:] {
			if change.Revision != int64(i+2) || change.Action != fmt.Sprint(i+2) {
				t.Errorf("change %d is %+v", i+2, change)
			}
		}
	})
}

func TestCreateKeepsTheStateThatIsThere(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		must(t, s.Create(s.ctx, phase.NewState("other", config, time.Now())))
		if state := s.state(); state.Site != "site" || state.Rung != phase.DualWrite {
			t.Errorf("%+v", state)
		}
	})
}
