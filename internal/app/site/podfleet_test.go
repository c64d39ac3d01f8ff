package site

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

// podFleet is a site in several pods, on a simulated clock.
type podFleet struct {
	t *testing.T
	*network
	dir         string
	mysql       *embedded.Store
	controlLost atomic.Bool
	// trackersCutOff keeps the trackers from the control server, and leaves the operator alone.
	trackersCutOff atomic.Bool
	// names are the pods that the config lists.
	names         []string
	operator      *Site
	written       int
	shadowPercent float64
}

// inPods runs a test on a site that stands at a rung, with every pod verified.
func inPods(t *testing.T, rung phase.Rung, names []string, test func(*testing.T, *podFleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &podFleet{t: t, network: &network{files: map[string]*embedded.Store{}}, names: names, dir: t.TempDir()}
		f.mysql = f.open("mysql")
		for _, name := range []string{"east", "west", "north"} {
			f.files[name] = f.open(name)
			if !slices.Contains(names, name) {
				f.down.Store(name, true)
			}
		}
		f.operator = f.process("east")
		f.operator.mustInit(t)
		f.operator.mustMove(t, phase.DualWrite)
		f.operator.mustComplete(t, composite.New)
		f.operator.mustMove(t, rung)
		test(t, f)
	})
}

func (f *podFleet) open(name string) *embedded.Store {
	file, err := embedded.Open(filepath.Join(f.dir, name))
	must(f.t, err)
	f.t.Cleanup(func() { _ = file.Close() })
	return file
}

// process returns a site as one process in a pod sees it.
func (f *podFleet) process(pod string, failover ...string) *Site {
	cfg := config.Default()
	cfg.Instance, cfg.Indexes = pod, []config.Index{{Name: "campaign", Field: "campaign"}}
	cfg.Migration.ShadowPercent = f.shadowPercent
	cfg.Cassandra = &config.Cassandra{LocalDC: pod, Failover: failover, Replication: map[string]int{}}
	for _, name := range f.names {
		cfg.Cassandra.Replication[name] = 1
	}
	cluster := &fakeCluster{network: f.network}
	cluster.Use([]string{pod}, nil)
	anywhere := fakePod{f.network, func() (string, error) { return f.firstUp(append([]string{pod}, f.names...), nil) }}.Table()
	stores := &Stores{
		Sides: [2]driver.Store{f.mysql, cluster.store()}, Own: f.mysql, nearestPod: anywhere,
		tables: [2]driver.Table{switchable{f.mysql.Table(), &f.controlLost}, anywhere},
		hosts: []control.Host{
			{Part: phase.Part{Kind: phase.Server, Name: "mysql"}, Table: f.mysql.Table()},
			{Part: phase.Part{Kind: phase.Keyspace, Name: "tracking"}, Table: anywhere},
		},
	}
	stores.openPods(cfg.Cassandra, cluster, anywhere, f.Pod("east").Table())
	return New(cfg, stores, slog.New(slog.DiscardHandler))
}

// podTracker runs until it is stopped, or the test ends.
type podTracker struct {
	*Session
	stop func()
}

func (f *podFleet) tracker(pod string, failover ...string) podTracker {
	s := f.process(pod, failover...)
	s.tables[composite.Old] = switchable{s.tables[composite.Old], &f.trackersCutOff}
	_, err := s.Open(f.t.Context())
	must(f.t, err)
	ctx, cancel := context.WithCancel(f.t.Context())
	started, ended := make(chan *Session), make(chan struct{})
	go func() {
		defer close(ended)
		err := s.WithSession(ctx, control.RoleServe, nil, func(ctx context.Context, session *Session) error {
			started <- session
			return session.RunTasks(ctx)
		})
		if err != nil {
			f.t.Errorf("the tracker in %s: %v", pod, err)
		}
	}()
	stop := func() {
		cancel()
		<-ended
	}
	f.t.Cleanup(stop)
	return podTracker{<-started, stop}
}

func (f *podFleet) state() phase.State {
	f.t.Helper()
	state, err := f.operator.Control.State(f.t.Context())
	must(f.t, err)
	return state
}

func (f *podFleet) await(what string, holds func() bool) {
	f.t.Helper()
	testenv.Await(f.t, what, holds)
}

// awaitStage returns once the trackers know of it too.
func (f *podFleet) awaitStage(pod string, stage phase.PodStage) {
	f.t.Helper()
	f.await(fmt.Sprint(pod, " to be ", stage), func() bool { return f.state().Pod(pod).Stage == stage })
	must(f.t, f.operator.Control.AwaitSettled(f.t.Context()))
}

// event returns a new one, older than all before it.
func (f *podFleet) event() events.Event {
	f.written++
	return repotest.Event("u", fmt.Sprint("e", f.written), -time.Duration(f.written)*time.Second, `{"campaign":"c"}`)
}

func (f *podFleet) write(through podTracker, list ...events.Event) {
	f.t.Helper()
	must(f.t, through.Repository.Write(f.t.Context(), list))
}

// expect reads the history and the lookup from one store by itself.
func (f *podFleet) expect(store *embedded.Store, want ...events.Event) {
	f.t.Helper()
	repo := repository.New(store, store.Table(), f.operator.Schema(f.state()))
	for index, value := range map[string]string{"": "u", "campaign": "c"} {
		if got := repotest.Pages(f.t, repo, index, value, repository.Query{}); !slices.Equal(got, want) {
			f.t.Fatalf("index %q has %d events, want %d:\n got %.900v\nwant %.900v", index, len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
		}
	}
}

func (f *podFleet) move(rung phase.Rung) error {
	_, err := f.operator.Control.Move(f.t.Context(), f.operator.Request(phase.Move{To: phase.At(rung)}, ""))
	return err
}
