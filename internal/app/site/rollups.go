package site

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Rollups returns the reader of the site's rollups.
func (s *Site) Rollups() *rollup.Reader {
	return &rollup.Reader{Table: s.Control.CurrentTable, Former: s.tables[composite.Old], Spool: s.readableSpool}
}

// RollupProblems returns what is wrong with the rollups, in sentences. It is empty when all is well.
func (s *Site) RollupProblems(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return s.Rollups().Problems(ctx)
}

// initRollups makes the site's rollups those of the config.
func (s *Site) initRollups(ctx context.Context, created bool) ([]string, error) {
	if s.copyTarget != nil {
		return nil, nil
	}
	state, err := s.Control.State(ctx)
	if err != nil {
		return nil, err
	}
	recording := rollup.Recording{Rollups: s.Config.Rollups, State: state, DropOthers: true}
	if created && len(s.Config.Rollups) > 0 && len(s.OldTables) == 0 { // a keyspace may have been filled by a copy
		if recording.Empty, err = isEmpty(ctx, s.Sides[state.Authority()]); err != nil {
			return nil, err
		}
	}
	changes, err := recording.Record(ctx, s.Control.CurrentTable())
	if recording.Empty {
		return nil, err
	}
	return changes, err
}

func isEmpty(ctx context.Context, store driver.Store) (bool, error) {
	spans, err := store.Split(ctx, 1)
	for _, span := range spans {
		if page, err := store.Scan(ctx, span, nil); err != nil || len(page.Entries) > 0 || page.Next != nil {
			return false, err
		}
	}
	return err == nil, err
}

// RecordRollups adds the config's rollups to the site's, or changes those of the same name.
func (s *Session) RecordRollups(ctx context.Context) ([]string, error) {
	return rollup.Recording{Rollups: s.Config.Rollups, State: s.Member.State()}.Record(ctx, s.Control.CurrentTable())
}

// RollupWorker returns a worker that reads events under the session's lease.
func (s *Session) RollupWorker() *rollup.Worker {
	worker := rollup.NewWorker(rollupSite{s})
	worker.WithoutMySQL = s.tables[composite.Old] == nil
	if s.Embedded { // no other process has the file
		worker.WritersDiedBy = s.began.Truncate(time.Microsecond)
	}
	return worker
}

// Trackers returns a name for each tracker that has a lease, in order.
func (s *Site) Trackers(ctx context.Context) (names []string, err error) {
	leases, err := s.Control.Leases(ctx)
	for _, lease := range leases {
		if lease.Role == RoleServe {
			names = append(names, lease.Instance+" "+lease.Address)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

type rollupSite struct{ *Session }

func (s rollupSite) Table() driver.Table { return s.Control.CurrentTable() }

func (s rollupSite) Busy() bool { return s.marked.Busy() }

func (s rollupSite) Pods() []phase.Pod {
	if state := s.Member.State(); state.Authority() == composite.New {
		return state.Pods
	}
	return nil
}

func (s rollupSite) Witness() driver.Table { return s.rollupWitness(s.Member.State()) }

func (s rollupSite) Events() driver.Store {
	side := s.Member.State().Authority()
	store := authority{s.Sides[side], side, s.Session}
	return correctedStore{store, s.Repository.Hiding(store)}
}

// correctedStore reads as a lookup does, without the rows of old tables that a correction has replaced.
type correctedStore struct {
	driver.Store
	hiding driver.ReadWriter
}

func (c correctedStore) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	return c.hiding.Read(ctx, partition, r)
}

func (s rollupSite) Schema() driver.Schema {
	state := s.Member.State()
	schema := s.Site.Schema(state)
	if len(ready(state, phase.Table)) < len(state.Parts(phase.Table)) {
		for i := range schema.Indexes {
			schema.Indexes[i].Building = true
		}
	}
	return schema
}

func (s rollupSite) Place(ctx context.Context) (index, of int, err error) {
	if s.Member.Ready() != nil {
		return -1, 0, nil
	}
	var address string
	if s.activity != nil {
		address = s.activity().Address
	}
	names, err := s.Trackers(ctx)
	return slices.Index(names, s.Config.Instance+" "+address), len(names), err
}

func (s rollupSite) Announce(ctx context.Context, action string) error {
	if err := s.Control.AwaitSettled(ctx); err != nil { // so that trying again does not fill the history
		return err
	}
	// From now on, no row that the build misses goes unmarked. The session's own marker hears of a first rollup only
	// when the flags change.
	if err := s.markOldTables(ctx, &rollup.Marker{Table: s.Table}); err != nil {
		return err
	}
	_, err := s.Control.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		state.Generation++
		return state, control.Change{Action: action}, nil
	})
	if err != nil {
		return err
	}
	return s.Control.AwaitSettled(ctx)
}

// authority is the store that holds every event. A Read goes to whichever that is at the time, and never falls back.
type authority struct {
	driver.Store
	side    composite.Side
	session *Session
}

func (a authority) Name() string { return phase.StoreName(a.side) }

func (a authority) Read(ctx context.Context, partition driver.Partition, r driver.Range) (slice driver.Slice, err error) {
	err = a.session.Member.Attempt(ctx, func(ctx context.Context, _ composite.Plan) (err error) {
		state := a.session.Member.State()
		stores := []driver.Store{a.session.Sides[state.Authority()]}
		// A write is acknowledged by one pod, and its mark may reach a worker before its rows reach the others.
		if serving := state.PodsIn(phase.Serving); state.Authority() == composite.New && len(serving) > 1 {
			stores = nil
			for _, name := range serving {
				stores = append(stores, a.session.Pods.Cluster.Pod(name))
			}
		}
		parts := make([]driver.Slice, len(stores))
		var group errgroup.Group
		for i, store := range stores {
			group.Go(func() (err error) {
				parts[i], err = store.Read(ctx, partition, r)
				return err
			})
		}
		if err = group.Wait(); err == nil {
			slice = driver.Merge(r.Limit, parts...)
		}
		return err
	})
	return slice, err
}
