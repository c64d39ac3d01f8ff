// Package pods holds what a site does about its data centres. The Watcher probes them and records those that are lost
// or back, the Router keeps a process on one that serves, and Set is the way in for everything else.
// The rules for a pod's stages are in package phase.
package pods

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Cluster is a store in several data centres.
type Cluster interface {
	// Pod returns the store and the table as one pod has them.
	Pod(name string) driver.Backend
	// Use sends the store's requests to the first of these pods that answers. With none, they fail with refusal.
	Use(names []string, refusal error)
	// Nodes counts a pod's nodes, and those that answer.
	Nodes(ctx context.Context, name string) (all, up int)
	// AddPods gives the keyspace replicas in the configured pods that have none, and DropPods takes replicas away.
	AddPods(ctx context.Context) error
	DropPods(ctx context.Context, names ...string) error
}

// Set is a site's pods as one process sees them. The zero Set is that of a config without Cassandra.
type Set struct {
	Cluster Cluster
	// Router is nil unless the config has several pods.
	Router *Router

	config  *config.Cassandra
	probe   *Probe
	watcher *Watcher // nil if Router is
}

// New returns the pods of a config.
func New(cfg *config.Cassandra, cluster Cluster) Set {
	s := Set{Cluster: cluster, config: cfg, probe: NewProbe(cluster)}
	if len(cfg.Replication) > 1 {
		preferred := append([]string{cfg.LocalDC}, cfg.Failover...)
		cluster.Use(preferred, nil) // for the requests that come before the state is known
		s.Router = NewRouter(cluster, preferred)
		s.watcher = NewWatcher(s.Router)
	}
	return s
}

// Several reports whether the config has more than one pod.
func (s Set) Several() bool { return s.Router != nil }

// Problem returns why the process may use none of several pods, or nil.
func (s Set) Problem() error {
	if !s.Several() {
		return nil
	}
	return s.Router.Problem()
}

// Table returns the table as one pod has it.
func (s Set) Table(pod string) driver.Table { return s.Cluster.Pod(pod).Table() }

// Parts returns the pods for the site's layout, the local one first. A config with one pod lists none.
func (s Set) Parts() []phase.Part {
	if !s.Several() {
		return nil
	}
	parts := []phase.Part{{Kind: phase.DataCentre, Name: s.config.LocalDC}}
	for _, name := range slices.Sorted(maps.Keys(s.config.Replication)) {
		if name != s.config.LocalDC {
			parts = append(parts, phase.Part{Kind: phase.DataCentre, Name: name})
		}
	}
	return parts
}

// Check refuses if the config has several pods and Cassandra's store can read events in none of them.
func (s Set) Check(ctx context.Context, state phase.State, store driver.Store) error {
	if !s.Several() {
		return nil
	}
	if err := control.ProbeRead(ctx, store); err != nil {
		next := fmt.Sprintf("run this where cassandra.local_dc is a pod that serves and answers, out of %q", state.PodsIn(phase.Serving))
		return phase.Refuse(phase.GateCassandra, next, "%v", err)
	}
	return nil
}

// ReadServing reads the store that holds every event. If that lies in several serving pods, it reads them all and
// merges the answers: one pod acknowledges a write, and the others may not have it yet.
func (s Set) ReadServing(ctx context.Context, state phase.State, store driver.ReadWriter, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	serving := state.PodsIn(phase.Serving)
	if state.Authority() != composite.New || len(serving) < 2 {
		return store.Read(ctx, partition, r)
	}
	answers := make([]driver.Slice, len(serving))
	var reads errgroup.Group
	for i, name := range serving {
		reads.Go(func() (err error) {
			answers[i], err = s.Cluster.Pod(name).Read(ctx, partition, r)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return driver.Slice{}, err
	}
	return driver.Merge(r.Limit, answers...), nil
}

// LastAdmission returns when a pod last finished catching up and began to serve.
func LastAdmission(state phase.State) (last time.Time) {
	for _, pod := range state.Pods {
		if pod.Stage == phase.Serving && pod.Since.After(last) {
			last = pod.Since
		}
	}
	return last
}

// NearFirst is a table for cells that must stay readable when the pods have lost their common quorum.
// It asks all pods only for a cell that the nearest lacks.
type NearFirst struct {
	driver.Table
	AllPods driver.Table
}

// Get implements driver.Table.
func (t NearFirst) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	if value, err := t.Table.Get(ctx, at, field); err != nil || value != nil {
		return value, err
	}
	return t.AllPods.Get(ctx, at, field)
}

// QuorumTable is a table whose quorum is taken over all pods. Its reads say what to do when too few of them answer.
type QuorumTable struct{ driver.Table }

// Get implements driver.Table.
func (t QuorumTable) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	value, err := t.Table.Get(ctx, at, field)
	if cassandra.LacksQuorum(err) {
		err = fmt.Errorf("%w: most replicas of all pods must be up, so bring a lost pod back, or run `migrator pods drop` with its name", err)
	}
	return value, err
}
