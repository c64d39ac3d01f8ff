package site

import (
	"context"
	"crypto/rand"
	"database/sql"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/binlog"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// openOldTables makes the user's tables part of the Old side, which must be open.
func (s *Stores) openOldTables(cfg *config.Config) error {
	var indexes []driver.Index
	for _, index := range cfg.Indexes {
		indexes = append(indexes, driver.Index{Name: index.Name, Field: index.Field})
	}
	for _, server := range cfg.MySQL.Servers {
		primary, replica, err := s.openPools(server)
		if err != nil {
			return err
		}
		mappings := cfg.MySQL.MappingsOn(server.Name)
		options := oldtable.Options{Server: server.Name, Primary: primary, Replica: replica, Indexes: indexes}
		database, err := oldtable.NewDatabase(options, mappings, cfg.MySQL.Ignore)
		if err != nil {
			return err
		}
		s.databases = append(s.databases, database)
		if len(mappings) > 0 && server.Binlog != config.BinlogOff {
			if err := s.openLog(server, database); err != nil {
				return err
			}
		}
		for _, mapping := range mappings {
			s.oldParts = append(s.oldParts, phase.Part{Kind: phase.Table, Name: server.Name + "/" + mapping.Name, Definition: mapping.Definition()})
		}
	}
	if len(s.oldParts) > 0 {
		s.OldTables = s.databases
		s.Sides[composite.Old] = union.Store{OwnStore: s.Own, Tables: s.OldTables}
	}
	return nil
}

// logConnectionLifetime is how soon a GRANT for the binary log counts. A connection keeps the global rights that it began with.
const logConnectionLifetime = 3 * time.Second

// openLog adds a server's binary log. It adds none for a one-off copy, which writes nothing to MySQL.
func (s *Stores) openLog(server config.Server, database *oldtable.Database) error {
	i := slices.IndexFunc(s.hosts, func(h control.Host) bool { return h.Kind == phase.Server && h.Name == server.Name })
	if i < 0 || s.writeTo == nil {
		return nil
	}
	primary, replica, err := s.openPools(server)
	if err != nil {
		return err
	}
	for _, pool := range []*sql.DB{primary, replica} {
		if pool != nil {
			pool.SetConnMaxLifetime(logConnectionLifetime)
		}
	}
	log, err := NewLog(server, binlog.Options{Database: database, Primary: primary, Replica: replica})
	if err == nil {
		s.Logs = append(s.Logs, feed.Source{ChangeLog: log, Barrier: barrier(s.hosts[i].Table)})
	}
	return err
}

// NewLog returns the binary log that a server's config names. It fills in the options' source.
func NewLog(server config.Server, options binlog.Options) (_ *binlog.Log, err error) {
	if server.Binlog == config.BinlogReplica {
		options.OnReplica = true
		server.DSN = server.Replica
	}
	if options.Source, err = mysqlServer(server); err != nil {
		return nil, err
	}
	return binlog.New(options)
}

// barrier commits a write of our own. A server shows commits in the order of its log, so all earlier ones show by then.
func barrier(table driver.Table) func(context.Context) error {
	const errReadOnly = 1290
	return func(ctx context.Context) error {
		err := table.Set(ctx, family.Barrier.Row(""), []driver.Cell{{Field: "latest", Value: []byte(rand.Text())}}, 0)
		if mysql.IsError(err, errReadOnly) { // making it so has waited for the commits that were under way
			return nil
		}
		return err
	}
}

// Survey looks for the tables that are neither read nor ignored, on every MySQL server.
func (s *Stores) Survey(ctx context.Context) (oldtable.Survey, error) { return s.databases.Survey(ctx) }

// openPools returns pools for a server and for its replica, if it has one. They close with the stores.
func (s *Stores) openPools(server config.Server) (primary, replica *sql.DB, err error) {
	if primary, err = s.openPool(server); err == nil && server.Replica != "" {
		server.DSN = server.Replica
		replica, err = s.openPool(server)
	}
	return primary, replica, err
}

func (s *Stores) openPool(server config.Server) (*sql.DB, error) {
	pool, err := OpenPool(server)
	if err == nil {
		s.closers = append(s.closers, pool)
	}
	return pool, err
}

// OpenPool returns connections to a server's database, which the caller must close.
func OpenPool(server config.Server) (*sql.DB, error) {
	secured, err := mysqlServer(server)
	if err != nil {
		return nil, err
	}
	settings, err := secured.Config()
	if err != nil {
		return nil, err
	}
	return mysql.OpenPool(settings)
}
