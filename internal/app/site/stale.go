package site

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// staleTablesTimeout is how long a server that does not answer holds up a command that reads.
const staleTablesTimeout = 3 * time.Second

// tableChecks returns a check for each server that has old tables.
func (s *Site) tableChecks() (checks []control.TableCheck) {
	for i, database := range s.databases {
		server := s.Config.MySQL.Servers[i].Name
		if len(s.Config.MySQL.MappingsOn(server)) == 0 {
			continue
		}
		worker := s.Worker()
		worker.Tables = erasure.Filter(s.erased).Tables(oldtable.Set{database})
		worker.Logs = slices.DeleteFunc(slices.Clone(s.Logs), func(log feed.Source) bool { return log.Server() != server })
		checks = append(checks, worker.StaleTables)
	}
	return checks
}

// StaleTables names the old tables whose changes a read of Cassandra may miss. It is for commands that read, since no
// tracker may be running to notice. It leaves out a server that does not answer, as reads of Cassandra go on without one.
func (s *Site) StaleTables(ctx context.Context, state phase.State) []phase.Blocker {
	if state.Rung < phase.SomeReads {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, staleTablesTimeout)
	defer cancel()
	checks := s.tableChecks()
	stale := make([][]phase.Blocker, len(checks))
	var asking sync.WaitGroup
	for i, check := range checks {
		asking.Go(func() { stale[i], _ = check(ctx, state) })
	}
	asking.Wait()
	return slices.Concat(stale...)
}

// AvoidCassandra sends the session's reads to MySQL where a tracker would take them back there, and reports whether it does.
// Call it before the first read.
func (s *Session) AvoidCassandra() bool {
	state := s.Member.State()
	s.avoidsCassandra = state.Rung == phase.SomeReads && !state.TablesWaived && !state.MySQL.Damaged
	return s.avoidsCassandra
}

// router is the member's, but for AvoidCassandra.
type router struct{ *Session }

func (r router) Attempt(ctx context.Context, work func(context.Context, composite.Plan) error) error {
	return r.Member.Attempt(ctx, func(ctx context.Context, plan composite.Plan) error {
		if r.avoidsCassandra && plan.Fallback {
			plan.ReadPercent, plan.Fallback = 0, false
		}
		return work(ctx, plan)
	})
}
