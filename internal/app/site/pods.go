package site

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Cluster is Cassandra, seen as pods.
type Cluster interface {
	pods.Cluster
	AddPods(ctx context.Context) error
	DropPods(ctx context.Context, names ...string) error
}

// Pods is what a process knows of the data centres.
type Pods struct {
	// Cluster and Probe are nil without Cassandra.
	Cluster Cluster
	Probe   *pods.Probe
	// Router and Watcher are nil unless the config has several pods.
	Router  *pods.Router
	Watcher *pods.Watcher
}

// openPods needs the keyspace to be the last of the hosts. Of the two tables, near has a quorum in one pod and far over all.
func (s *Stores) openPods(cfg *config.Cassandra, cluster Cluster, near, far driver.Table) {
	if s.Pods = (Pods{Cluster: cluster, Probe: pods.NewProbe(cluster)}); len(cfg.Replication) < 2 {
		return
	}
	homes := append([]string{cfg.LocalDC}, cfg.Failover...)
	cluster.Use(homes, nil) // for the questions that come before the state is known
	s.Pods.Router = pods.NewRouter(cluster, homes)
	s.Pods.Watcher = pods.NewWatcher(s.Pods.Router)
	// The stamp and the witness are needed most when a pod is lost, and with it perhaps the quorum over all.
	s.tables[composite.New], s.witnesses, s.hosts[len(s.hosts)-1].table = explained{far}, near, nearFirst{near, far}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(cfg.Replication)), func(name string) bool { return name == cfg.LocalDC })
	for _, name := range append([]string{cfg.LocalDC}, others...) {
		s.hosts = append(s.hosts, host{Part: phase.Part{Kind: phase.DataCentre, Name: name}})
	}
}

// nearFirst asks all pods only for a cell that the nearest lacks.
type nearFirst struct {
	driver.Table
	far driver.Table
}

func (t nearFirst) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	if value, err := t.Table.Get(ctx, at, field); err != nil || value != nil {
		return value, err
	}
	return t.far.Get(ctx, at, field)
}

// explained says what to do when a read of the control state finds too few pods.
type explained struct{ driver.Table }

func (t explained) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	value, err := t.Table.Get(ctx, at, field)
	if cassandra.LacksQuorum(err) {
		err = fmt.Errorf("%w: most replicas of all pods must be up, so bring a lost pod back, or run `migrator pods drop` with its name", err)
	}
	return value, err
}

// newControl returns a control whose states keep this process off the pods that do not serve.
func (s *Site) newControl(home, successor driver.Table) *control.Control {
	c := control.New(home, successor, actor())
	if s.Pods.Router != nil {
		c.Place(s.Pods.Router)
	}
	return c
}

// CheckPod returns nil unless the config has several pods, and this process can read events in none.
func (s *Site) CheckPod(ctx context.Context, state phase.State) error {
	if s.Pods.Router == nil {
		return nil
	}
	if err := probeRead(ctx, s.Sides[composite.New]); err != nil {
		return phase.Refuse(phase.GateCassandra, fmt.Sprintf("run this where cassandra.local_dc is a pod that serves and answers, out of %q", state.PodsIn(phase.Serving)), "%v", err)
	}
	return nil
}

// Pod lets a job work on one pod.
func (m markedStore) Pod(name string) driver.Store {
	return m.site.hooked(composite.New, m.site.Pods.Cluster.Pod(name))
}

// PodTable lets a job work on one pod's table.
func (m markedStore) PodTable(name string) driver.Table {
	return m.site.Pods.Cluster.Pod(name).Table()
}
