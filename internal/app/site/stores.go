package site

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/mysql"
)

// Stores is a site's back ends, opened but not yet checked.
type Stores struct {
	// Sides is indexed by composite.Side. A store that is not configured is nil.
	Sides [2]driver.Store
	// OldTables are the user's own, which the Old side reads too.
	OldTables []driver.ForeignTable
	// Embedded is set for a site that lives in one local file.
	Embedded bool
	Pods     Pods

	tables    [2]driver.Table // where each side keeps control state
	witnesses driver.Table    // where the keyspace keeps its copy of that
	hosts     []host
	oldParts  []phase.Part
	create    [2]func(context.Context) error
	writeTo   func(servers []string)
	closers   []io.Closer
}

// host is a server, keyspace or pod, with the table that holds its stamp, or nil if it is not to be stamped.
type host struct {
	phase.Part
	table driver.Table
}

// OpenStores opens what the config names. No server has to be up for that.
func OpenStores(cfg *config.Config) (*Stores, error) {
	s := &Stores{Embedded: cfg.MySQL == nil && cfg.Cassandra == nil}
	var err error
	if s.Embedded {
		err = s.openEmbedded(composite.Old, cfg.Embedded.Path)
	}
	if cfg.MySQL != nil {
		if err = s.openMySQL(cfg.MySQL); err == nil {
			err = s.openOldTables(cfg)
		}
	}
	if cfg.Cassandra != nil && err == nil {
		err = s.openCassandra(cfg.Cassandra, cfg.Indexes)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// OpenStandIns opens two embedded stores that play the parts of MySQL and Cassandra.
func OpenStandIns(oldPath, newPath string) (*Stores, error) {
	s := &Stores{}
	if err := errors.Join(s.openEmbedded(composite.Old, oldPath), s.openEmbedded(composite.New, newPath)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Stores) openEmbedded(side composite.Side, path string) error {
	store, err := embedded.Open(path)
	if errors.Is(err, embedded.ErrInUse) {
		return fmt.Errorf("%w: while a tracker serves it, use that tracker's HTTP API", err)
	} else if err != nil {
		return err
	}
	s.Sides[side], s.tables[side], s.closers = store, store.Table(), append(s.closers, store)
	s.witnesses = s.tables[composite.New]
	s.hosts = append(s.hosts, host{phase.Part{Kind: [...]phase.Kind{phase.Server, phase.Keyspace}[side], Name: store.Name()}, store.Table()})
	return nil
}

func (s *Stores) openMySQL(cfg *config.MySQL) error {
	var options mysql.Options
	for _, server := range cfg.Servers {
		secured, err := mysqlServer(server)
		if err != nil {
			return err
		}
		options.Servers = append(options.Servers, secured)
	}
	store, err := mysql.Open(options)
	if err != nil {
		return err
	}
	s.Sides[composite.Old], s.tables[composite.Old], s.create[composite.Old] = store, store.TableOn(cfg.Control), store.Init
	s.writeTo, s.closers = store.WriteTo, append(s.closers, store)
	for _, server := range cfg.Servers {
		s.hosts = append(s.hosts, host{phase.Part{Kind: phase.Server, Name: server.Name}, store.TableOn(server.Name)})
	}
	return nil
}

// mysqlServer returns a server of the config, with its TLS files read.
func mysqlServer(server config.Server) (mysql.Server, error) {
	encryption, err := server.TLS.Client()
	if err != nil {
		return mysql.Server{}, fmt.Errorf("mysql server %s: %w", server.Name, err)
	}
	return mysql.Server{Name: server.Name, DSN: server.DSN, TLS: encryption}, nil
}

func (s *Stores) openCassandra(cfg *config.Cassandra, indexes []config.Index) error {
	encryption, err := cfg.TLS.Client()
	if err != nil {
		return fmt.Errorf("cassandra: %w", err)
	}
	options := cassandra.Options{Hosts: cfg.Hosts, Keyspace: cfg.Keyspace, LocalDC: cfg.LocalDC, Replication: cfg.Replication, Buckets: map[string]time.Duration{}}
	options.Username, options.Password, options.TLS = cfg.Username, cfg.Password, encryption
	for _, index := range indexes {
		if index.Bucket != 0 {
			options.Buckets[index.Name] = time.Duration(index.Bucket)
		}
	}
	store, err := cassandra.Open(options)
	if err != nil {
		return err
	}
	s.Sides[composite.New], s.tables[composite.New], s.create[composite.New] = store, store.Table(), store.Init
	s.hosts, s.closers = append(s.hosts, host{phase.Part{Kind: phase.Keyspace, Name: cfg.Keyspace}, store.Table()}), append(s.closers, store)
	s.witnesses = store.Table()
	anywhere := store.Anywhere()
	s.openPods(cfg, store, anywhere.LocalTable(), anywhere.Table())
	return nil
}

// Close closes every back end.
func (s *Stores) Close() (err error) {
	for _, closer := range s.closers {
		err = errors.Join(err, closer.Close())
	}
	return err
}
