// Package site is the wiring: it opens the stores that a config names, and constructs the parts that work on them.
package site

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/user"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/alert"
	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/app/setup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/retention"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/internal/serving/caches"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// Site is one process's view of a site. Call Init or Open first.
type Site struct {
	*Stores
	Config     *config.Config
	Control    *control.Control
	Log        *slog.Logger
	Unfiltered Unfiltered

	// copyTarget is set for a one-off copy. It is the keyspace's table, where a site started there will keep its rollups.
	copyTarget driver.Table
	// copySource has the erasures that a one-off copy must heed. It is nil if no site has run on the servers.
	copySource *control.Control
	dropped    atomic.Int64
}

// New returns the site of a config, on stores that it takes over.
func New(cfg *config.Config, stores *Stores, log *slog.Logger) *Site {
	s := &Site{Stores: stores, Config: cfg, Log: log}
	s.filterStores()
	return s
}

// Open finds the control state, and refuses a config or a clock that does not fit it.
// An embedded site records its config first.
func (s *Site) Open(ctx context.Context) (phase.State, error) {
	if s.Embedded {
		if _, err := s.Init(ctx); err != nil {
			return phase.State{}, err
		}
		if _, _, err := s.Worker().BuildIndexes(ctx); err != nil {
			return phase.State{}, err
		}
	}
	state, err := s.find(ctx)
	if backup, ok := s.Control.BackupState(ctx, err); ok {
		state = backup
	} else if err != nil {
		return state, adviseInit(err)
	}
	if err := state.AdmitsAtStart(s.layout()); err != nil {
		return state, err
	}
	clock := s.clocks[composite.Old]
	if state.Rung == phase.Cassandra {
		clock = s.clocks[composite.New]
	}
	if clock != nil && (state.Layout.Retention > 0 || len(s.Config.Rollups) > 0) {
		if err := retention.CheckClock(ctx, clock); err != nil {
			return state, err
		}
	}
	s.adopt(state)
	return state, s.Control.CheckHostsAtStart(ctx, state)
}

// Find finds the control state and checks nothing, for the commands that must work whatever else is wrong.
func (s *Site) Find(ctx context.Context) (phase.State, error) {
	state, err := s.find(ctx)
	if _, ok := s.Control.BackupState(ctx, err); ok {
		return state, fmt.Errorf("%w\nthe site is in cassandra, so trackers go on storing and serving events; bring the control server back for all else", err)
	}
	return state, adviseInit(err)
}

func adviseInit(err error) error {
	if errors.Is(err, control.ErrNoState) {
		return fmt.Errorf("%w: run `migrator init`", err)
	}
	return err
}

// Init creates the tables and the control state that are missing, and records a changed config.
func (s *Site) Init(ctx context.Context) (setup.Result, error) {
	state, err := s.find(ctx)
	isNew := errors.Is(err, driver.ErrNotInitialised)
	if err != nil && !isNew {
		return setup.Result{}, err
	}
	return setup.Site{
		Control: s.Control, Layout: s.layout(), Rollups: s.Config.Rollups, IsCopy: s.copyTarget != nil,
		Stores: s.Unfiltered.Sides, CreateTables: s.create, OldTables: s.databases, Pods: s.Pods,
	}.Init(ctx, state, isNew)
}

// stateTransfers move their owners' state to Cassandra when MySQL is retired.
func (s *Site) stateTransfers() []control.StateTransfer {
	return []control.StateTransfer{control.NotesTransfer{}, alert.StateTransfer{}, rollup.StateTransfer{Watcher: s.RollupWatcher}, eraser.StateTransfer{}}
}

// find sets s.Control, even if it cannot read the state.
func (s *Site) find(ctx context.Context) (state phase.State, err error) {
	options := control.Options{
		Actor: actor(), MySQL: s.tables[composite.Old], Cassandra: s.tables[composite.New], Backup: s.nearestPod,
		PodTable: s.Pods.Table, Hosts: s.hosts, Transfers: s.stateTransfers(),
	}
	if s.Pods.Several() {
		options.Placement = s.Pods.Router
	}
	s.Control, state, err = control.Find(ctx, options)
	return state, err
}

func actor() string {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}

// layout returns what the config says about where events lie.
func (s *Site) layout() phase.Config {
	layout := phase.Config{Retention: time.Duration(s.Config.Retention)}
	for _, h := range s.hosts {
		layout.Parts = append(layout.Parts, h.Part)
	}
	layout.Parts = append(layout.Parts, s.oldParts...)
	for _, index := range s.Config.Indexes {
		definition := "field " + index.Field
		if index.Bucket != 0 {
			definition += ", bucket " + index.Bucket.String()
		}
		layout.Parts = append(layout.Parts, phase.Part{Kind: phase.Index, Name: index.Name, Definition: definition})
	}
	return layout
}

// Schema returns the configured indexes, and the retention that is recorded.
func (s *Site) Schema(state phase.State) driver.Schema {
	schema := driver.Schema{Retention: state.Layout.Retention}
	for _, index := range s.Config.Indexes {
		building := !slices.Contains(ready(state, phase.Index), index.Name)
		schema.Indexes = append(schema.Indexes, driver.Index{Name: index.Name, Field: index.Field, Building: building})
	}
	return schema
}

func ready(state phase.State, kind phase.Kind) (names []string) {
	for _, part := range state.Parts(kind) {
		if part.Stage == phase.Ready {
			names = append(names, part.Name)
		}
	}
	return names
}

// adopt keeps new rows off a server that some tracker may not read yet.
func (s *Site) adopt(state phase.State) {
	if s.writeTo != nil && !state.Retired {
		s.writeTo(ready(state, phase.Server))
	}
}

// Worker returns a worker for the site's jobs.
func (s *Site) Worker() *reconcile.Worker {
	admits := func(state phase.State) error { return state.Admits(s.layout()) }
	worker := &reconcile.Worker{Control: s.Control, Tables: s.OldTables, Logs: s.Logs, Own: s.Own, Schema: s.Schema, Admits: admits}
	worker.Clock = s.clocks[composite.New]
	worker.Kept.Table = s.nearestPod
	worker.Erased, worker.IsErasing = s.erased, s.isErasing
	for side, store := range s.Sides {
		if store != nil {
			worker.Stores[side] = s.hooked(composite.Side(side), store)
		}
	}
	if s.Pods.Cluster != nil {
		worker.Pod = func(name string) (driver.Store, driver.Table) {
			return s.hooked(composite.New, s.Pods.Cluster.Pod(name)), s.Pods.Table(name)
		}
	}
	return worker
}

// Request returns the request for a move, with the checks that its gates need.
func (s *Site) Request(move phase.Move, reason string) control.Request {
	return control.Request{Move: move, Reason: reason, CheckCassandra: s.CheckCassandra, CheckTables: s.TableGuard().Facts}
}

// TableGuard returns the checks of the old tables.
func (s *Site) TableGuard() reconcile.TableGuard {
	unmapped := func(ctx context.Context) ([]string, error) {
		survey, err := s.Survey(ctx)
		return survey.Unmapped, err
	}
	return reconcile.TableGuard{Worker: s.Worker(), Layout: s.layout(), Unmapped: unmapped}
}

// Probes returns the probes of the stores. Where there are several pods, their own probes speak for Cassandra.
func (s *Site) Probes() control.Probes {
	if s.Pods.Several() {
		return control.Probes{composite.Old: s.Unfiltered.Own}
	}
	return control.Probes{composite.Old: s.Unfiltered.Own, composite.New: s.Unfiltered.Sides[composite.New]}
}

// CheckCassandra returns nil if the keyspace is this site's, and this process can use it.
func (s *Site) CheckCassandra(ctx context.Context) error {
	state, err := s.Control.State(ctx)
	if err != nil {
		return err
	}
	if err := s.Control.CheckKeyspace(ctx, state); err != nil {
		return err
	}
	return s.Pods.Check(ctx, state, s.Unfiltered.Sides[composite.New])
}

// DropPods takes pods out of the site, and warns of what may have gone with them. The site need not be open.
func (s *Site) DropPods(ctx context.Context, names []string, acceptLoss bool, reason string) (warnings []string, err error) {
	find := func(ctx context.Context) (*control.Control, error) {
		_, err := s.Find(ctx)
		return s.Control, err
	}
	return s.Pods.Drop(ctx, pods.DropRequest{Names: names, AcceptLoss: acceptLoss, Reason: reason, FindControl: find})
}

// OpenCaches opens the config's caches, which are closed with the stores. They lie in Cassandra if the site has it,
// whatever the phase.
func (s *Site) OpenCaches() (*caches.Set, error) {
	home := s.cacheHome
	home.Server = func(name string) (mysql.Server, error) {
		servers := s.Config.MySQL.Servers
		return mysqlServer(servers[slices.IndexFunc(servers, func(server config.Server) bool { return server.Name == name })])
	}
	if home.Table == nil {
		server, err := home.Server(s.Config.MySQL.Control)
		if err != nil {
			return nil, err
		}
		// A pool of its own keeps a busy cache from starving ingest and the lease.
		store, err := mysql.Open(mysql.Options{Servers: []mysql.Server{server}})
		if err != nil {
			return nil, err
		}
		s.closers = append(s.closers, store)
		home.Store, home.Table = store.Name(), store.Table()
	}
	set, err := caches.Open(s.Config.Caches, home, s.Log)
	if err == nil {
		s.closers = append([]io.Closer{set}, s.closers...) // first, since a cache needs its store to release its lease
	}
	return set, err
}
