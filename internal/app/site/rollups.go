package site

import (
	"cmp"
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Rollups returns the reader of the site's rollups.
func (s *Site) Rollups() *rollup.Reader {
	return rollup.NewReader(s.Control, s.rollupTables())
}

func (s *Site) rollupTables() rollup.Tables {
	tables := rollup.Tables{MySQL: s.tables[composite.Old], Cassandra: s.tables[composite.New], NearestPod: s.nearestPod}
	for _, h := range s.hosts {
		if h.Kind == phase.Server && s.Config.MySQL != nil && h.Name != s.Config.MySQL.Control {
			tables.SecondMySQL = h.Table
			break
		}
	}
	return tables
}

// hooked returns a store of one side for a job to write to, so that the rollups learn of each change.
func (s *Site) hooked(side composite.Side, store driver.Store) driver.Store {
	hook := &rollup.Hook{Table: s.Control.CurrentTable}
	if s.copyTarget != nil {
		hook.Table = func() driver.Table { return s.copyTarget }
	}
	return rollup.JobStore{Store: store, Hook: hook, Side: side, State: s.Control.State, Schema: s.Schema}
}

// RecordRollups adds the config's rollups to the site's, or changes those of the same name.
func (s *Session) RecordRollups(ctx context.Context) ([]string, error) {
	return rollup.Recording{Rollups: s.Config.Rollups, State: s.Member.State()}.Record(ctx, s.Control.CurrentTable())
}

// RollupWorker returns a worker that reads events under the session's lease.
func (s *Session) RollupWorker() *rollup.Worker {
	worker := rollup.NewWorker(s.rollupSite(), s.rollupTables(), s.load)
	if s.Embedded { // no other process has the file
		worker.WritersDiedBy = s.began.Truncate(time.Microsecond)
	}
	return worker
}

func (s *Session) rollupSite() *rollup.Session {
	self := func() (instance, address string) {
		if s.activity != nil {
			address = s.activity().Address
		}
		return s.Config.Instance, address
	}
	// Repository and OldRows are made from the result, so they are looked up only when they are used.
	hiding := func(store driver.ReadWriter) driver.ReadWriter { return s.Repository.Hiding(store) }
	markOldTables := func(ctx context.Context) error { return s.OldRows.Mark(ctx) }
	return &rollup.Session{
		Control: s.Control, Member: s.Member, Tables: s.rollupTables(), Sides: s.Sides, SchemaOf: s.Schema,
		ReadServing: s.Pods.ReadServing, Hiding: hiding, Self: self, MarkOldTables: markOldTables,
	}
}

// VerifyRollups compares the rollups with the events, with a worker's parallelism and rate. It returns nil if the site has none.
func (s *Site) VerifyRollups(ctx context.Context, worker *reconcile.Worker, repair bool) (*rollup.Verification, error) {
	if inUse, err := (&rollup.Hook{Table: s.Control.CurrentTable}).InUse(ctx); !inUse {
		return nil, err
	}
	var found rollup.Verification
	err := s.WithSession(ctx, "verifier", nil, func(ctx context.Context, session *Session) (err error) {
		options := rollup.VerifyOptions{Repair: repair, Parallel: cmp.Or(worker.Parallel, job.DefaultParallel), Rate: worker.Rate, MarkOthers: session.OldRows.Mark}
		found, err = session.RollupWorker().Verify(ctx, options)
		return err
	})
	return &found, err
}
