package site

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Rollups returns the reader of the site's rollups.
func (s *Site) Rollups() *rollup.Reader {
	return rollup.NewReader(s.Control, s.rollupTables(), s.RollupWatcher())
}

// RollupWatcher returns what tells the rollups of changes to the old tables, or nil if the config has none.
func (s *Site) RollupWatcher() *rollup.Watcher {
	if s.OldTables == nil {
		return nil
	}
	worker := s.Worker()
	return &rollup.Watcher{
		Control: s.Control, Tables: s.OldTables, Logs: s.Logs, Schema: s.Schema, Admits: worker.Admits,
		Copiers: worker.Followers(), Coverage: worker.Coverage,
	}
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

// newRollupSession leaves Hiding unset, since the repository is made from the result.
func (s *Session) newRollupSession(activity func() control.Activity) *rollup.Session {
	self := func() (instance, address string) {
		if activity != nil {
			address = activity().Address
		}
		return s.Config.Instance, address
	}
	session := &rollup.Session{
		Member: s.Member, Control: s.Control, Tables: s.rollupTables(), Sides: s.Sides, Watcher: s.RollupWatcher(),
		SchemaOf: s.Schema, ReadServing: s.Pods.ReadServing, Self: self,
	}
	if s.Embedded { // no other process has the file
		session.WritersDiedBy = time.Now().Truncate(time.Microsecond)
	}
	return session
}

// VerifyRollups compares the rollups with the events, with a worker's parallelism and rate. It returns nil if the site has none.
func (s *Site) VerifyRollups(ctx context.Context, worker *reconcile.Worker, repair bool) (*rollup.Verification, error) {
	var found rollup.Verification
	inUse, err := rollup.InUse(ctx, s.Control.CurrentTable())
	if inUse {
		err = s.WithSession(ctx, "verifier", nil, func(ctx context.Context, session *Session) (err error) {
			found, err = session.Rollup.NewWorker().Verify(ctx, rollup.VerifyOptions{Repair: repair, Parallel: worker.Parallel, Rate: worker.Rate})
			return err
		})
	} else if err == nil {
		return nil, nil
	}
	return &found, found.Conclude(err)
}
