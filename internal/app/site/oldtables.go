package site

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// OwnTable is what operators call our own MySQL tables, beside their old ones.
const OwnTable = "crossfade_events"

// TableNames returns the names of the tables that events lie in.
func (s *Site) TableNames() []string {
	names := []string{OwnTable}
	if s.Config.MySQL != nil {
		for _, table := range s.Config.MySQL.Tables {
			names = append(names, table.Name)
		}
	}
	return names
}

// openOldTables makes the user's tables part of the Old side, which must be open.
func (s *Stores) openOldTables(cfg *config.Config) error {
	var indexes []driver.Index
	for _, index := range cfg.Indexes {
		indexes = append(indexes, driver.Index{Name: index.Name, Field: index.Field})
	}
	for _, server := range cfg.MySQL.Servers {
		options := oldtable.Options{Server: server.Name, Indexes: indexes}
		for _, table := range cfg.MySQL.Tables {
			if !slices.Contains(table.Servers, server.Name) {
				continue
			}
			if options.Primary == nil {
				var err error
				if options.Primary, options.Replica, err = s.openPools(server); err != nil {
					return err
				}
			}
			options.Mapping = table.Mapping()
			opened, err := oldtable.New(options)
			if err != nil {
				return err
			}
			s.OldTables = append(s.OldTables, opened)
			s.oldParts = append(s.oldParts, phase.Part{Kind: phase.Table, Name: opened.Name(), Definition: options.Mapping.Definition()})
		}
	}
	if own, ok := s.Sides[composite.Old].(driver.OwnStore); ok && len(s.OldTables) > 0 {
		s.Sides[composite.Old] = driver.Union{OwnStore: own, Tables: s.OldTables}
	}
	return nil
}

// openPools returns pools for a server and for its replica, if it has one. They close with the stores.
func (s *Stores) openPools(server config.Server) (primary, replica *sql.DB, err error) {
	if primary, err = s.openPool(server); err == nil && server.Replica != "" {
		server.DSN = server.Replica
		replica, err = s.openPool(server)
	}
	return primary, replica, err
}

func (s *Stores) openPool(server config.Server) (*sql.DB, error) {
	secured, err := mysqlServer(server)
	if err != nil {
		return nil, err
	}
	settings, err := secured.Config()
	if err != nil {
		return nil, err
	}
	pool, err := mysql.OpenPool(settings)
	if err == nil {
		s.closers = append(s.closers, pool)
	}
	return pool, err
}

// checkMappings keeps init from recording a mapping that would fail every read.
func (s *Site) checkMappings(ctx context.Context, state phase.State) error {
	for _, table := range s.OldTables {
		if table, ok := table.(*oldtable.Table); ok && !state.Retired {
			if _, err := table.Sample(ctx, 1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Site) tableFacts(ctx context.Context) (phase.TableFacts, error) {
	state, err := s.Control.State(ctx)
	if err != nil {
		return phase.TableFacts{}, err
	}
	for _, part := range state.Parts(phase.Table) {
		if !slices.Contains(s.layout().Keys(), part.Key()) {
			return phase.TableFacts{}, fmt.Errorf("this config lacks %s as it was recorded", part)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 3*probeTimeout)
	defer cancel()
	return s.Worker().TableFacts(ctx)
}

// RequireStillTables refuses if an application may have written to an old table since the trackers stopped reading it.
func (s *Site) RequireStillTables(ctx context.Context, state phase.State) error {
	if state.Rung != phase.Cassandra || state.Retired {
		return nil
	}
	facts, err := s.tableFacts(ctx)
	if err != nil || len(facts.Unverified) == 0 {
		return err
	}
	return phase.Refuse(phase.GateTables, "`migrator backfill --reverse`, `verifier run`, and `verifier run --repair` to copy the changes",
		"%v may have changed since the last verification, and Cassandra would lack those changes", facts.Unverified)
}
