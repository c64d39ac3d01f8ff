package pods

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// cluster holds one cell, which each pod shows after its delay. A pod without one is down.
type cluster struct {
	Cluster
	used []string

	mu      sync.Mutex
	delays  map[string]time.Duration
	value   []byte
	written time.Time
}

func (c *cluster) Use(names []string, _ error) { c.used = names }
func (c *cluster) Pod(name string) driver.Backend {
	return pod{table: table{cluster: c, name: name}}
}

type pod struct {
	driver.Backend
	table table
}

func (p pod) Table() driver.Table { return p.table }

type table struct {
	driver.Table
	*cluster
	name string
}

func (t table) Set(_ context.Context, _ driver.Address, cells []driver.Cell, _ time.Duration) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, up := t.delays[t.name]; !up {
		return errors.New("down")
	}
	t.value, t.written = cells[0].Value, time.Now()
	return nil
}

func (t table) Get(context.Context, driver.Address, string) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if delay, up := t.delays[t.name]; !up {
		return nil, errors.New("down")
	} else if time.Since(t.written) < delay {
		return nil, nil
	}
	return t.value, nil
}

func stateOf(revision int64, east, west phase.PodStage) phase.State {
	return phase.State{Revision: revision, Pods: []phase.Pod{{Name: "east", Stage: east}, {Name: "west", Stage: west}}}
}

func TestAProbeTellsSlowFromCutFromDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{delays: map[string]time.Duration{"home": 0, "slow": time.Second, "cut": time.Hour}}
		readings := NewProbe(c).Measure(t.Context(), "home", []string{"home", "slow", "cut", "down"})
		if slow := readings["slow"]; !slow.Arrived || slow.Delay < time.Second || slow.Delay > 1300*time.Millisecond {
			t.Errorf("a second's delay reads %+v", slow)
		}
		if readings["cut"] != (Reading{}) || readings["down"].Err == nil || !readings["home"].Arrived {
			t.Errorf("the readings are %+v", readings)
		}
	})
}

func TestARouterUsesOnlyItsOwnPodsThatServe(t *testing.T) {
	c := &cluster{}
	router := NewRouter(c, []string{"east"})
	router.Adopt(stateOf(2, phase.CatchingUp, phase.Serving))
	router.Adopt(stateOf(1, phase.Serving, phase.Serving)) // a slow read of an older state
	if problem := fmt.Sprint(router.Problem()); len(c.used) > 0 || problem != "pod east is catching up, and does not serve yet" {
		t.Errorf("it uses %q, and says %s", c.used, problem)
	}
	router.Adopt(stateOf(3, phase.Serving, phase.Serving))
	if !slices.Equal(c.used, []string{"east"}) || router.Problem() != nil {
		t.Errorf("it uses %q, and says %v", c.used, router.Problem())
	}
}

func TestAWatcherIgnoresABriefFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, state := &cluster{delays: map[string]time.Duration{"east": 0, "west": 0}}, stateOf(1, phase.Serving, phase.Serving)
		router := NewRouter(c, []string{"east", "west"})
		router.Adopt(state)
		watcher := NewWatcher(router)
		expect := func(seconds int, inUse string, missed ...string) {
			t.Helper()
			var view phase.View
			for range seconds {
				view = watcher.look(t.Context(), state)
				time.Sleep(time.Second)
			}
			if got := router.Reach().Pod; got != inUse || !slices.Equal(view.Missed, missed) {
				t.Fatalf("it uses %q and misses %q, want %q and %q", got, view.Missed, inUse, missed)
			}
		}
		expect(1, "east")
		delete(c.delays, "east")
		expect(3, "east")
		expect(1, "west")
		expect(5, "west")
		expect(1, "west", "east")
	})
}
