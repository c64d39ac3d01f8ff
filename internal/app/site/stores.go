package site

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/retention"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/internal/serving/caches"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// OwnTable is what operators call our own MySQL tables, beside their old ones.
const OwnTable = "crossfade_events"

// Stores is a site's back ends, opened but not yet checked. What only some back ends can do has a field of its own,
// which is filled in where that back end is opened.
type Stores struct {
	// Sides is indexed by composite.Side. A store that is not configured is nil.
	Sides [2]driver.Store
	// Own is the Old side without the old tables, or nil.
	Own driver.OwnStore
	// OldTables are the user's own, which the Old side reads too. It is nil if none is mapped.
	OldTables driver.ForeignTables
	// Logs holds the binary logs that old tables are followed by.
	Logs []feed.Source
	// Embedded is set for a site that lives in one local file.
	Embedded bool
	Pods     pods.Set

	tables     [2]driver.Table // where each side keeps control state
	nearestPod driver.Table    // Cassandra's table, with a quorum in the nearest pod alone
	hosts      []control.Host
	databases  oldtable.Set // of every MySQL server, with or without mappings
	oldParts   []phase.Part
	clocks     [2]retention.Server // nil for an embedded store
	cacheHome  caches.Home         // has no table if the caches lie in MySQL
	create     [2]func(context.Context) error
	writeTo    func(servers []string)
	closers    []io.Closer

	unlistPostponed func(context.Context) error // Cassandra's, or nil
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
	s.closers = append(s.closers, store)
	s.Sides[side], s.tables[side] = store, store.Table()
	part := phase.Part{Kind: phase.Server, Name: store.Name()}
	if side == composite.Old {
		s.Own = store
		s.cacheHome = caches.Home{Store: store.Name(), Table: store.Table()}
	} else {
		part.Kind = phase.Keyspace
		s.nearestPod = store.Table()
	}
	s.hosts = append(s.hosts, control.Host{Part: part, Table: store.Table()})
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
	s.closers = append(s.closers, store)
	s.Sides[composite.Old], s.Own, s.clocks[composite.Old] = store, store, store
	s.tables[composite.Old] = store.TableOn(cfg.Control)
	s.create[composite.Old] = store.Init
	s.writeTo = store.WriteTo
	for _, server := range cfg.Servers {
		s.hosts = append(s.hosts, control.Host{Part: phase.Part{Kind: phase.Server, Name: server.Name}, Table: store.TableOn(server.Name)})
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
	options := cassandra.Options{
		Hosts: cfg.Hosts, Keyspace: cfg.Keyspace, LocalDC: cfg.LocalDC, Replication: cfg.Replication,
		Username: cfg.Username, Password: cfg.Password, TLS: encryption, Buckets: map[string]time.Duration{},
	}
	for _, index := range indexes {
		if index.Bucket != 0 {
			options.Buckets[index.Name] = time.Duration(index.Bucket)
		}
	}
	store, err := cassandra.Open(options)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, store)
	s.Sides[composite.New], s.clocks[composite.New] = store, store
	s.tables[composite.New], s.nearestPod = store.Table(), store.Table()
	s.create[composite.New], s.unlistPostponed = store.Init, store.UnlistPostponed
	s.cacheHome = caches.Home{Store: store.Name(), Table: store.LocalTable()}
	s.hosts = append(s.hosts, control.Host{Part: phase.Part{Kind: phase.Keyspace, Name: cfg.Keyspace}, Table: store.Table()})
	anywhere := store.Anywhere()
	s.openPods(cfg, store, anywhere.LocalTable(), anywhere.Table())
	return nil
}

// openPods needs the keyspace to be the last of the hosts. The table near has its quorum in one pod, and all in all pods.
func (s *Stores) openPods(cfg *config.Cassandra, cluster pods.Cluster, near, all driver.Table) {
	s.Pods = pods.New(cfg, cluster)
	if !s.Pods.Several() {
		return
	}
	s.tables[composite.New] = pods.QuorumTable{Table: all}
	// The state's backup and the site id are needed most when a pod is lost, and with it perhaps the common quorum.
	s.nearestPod = near
	s.hosts[len(s.hosts)-1].Table = pods.NearFirst{Table: near, AllPods: all}
	for _, part := range s.Pods.Parts() {
		s.hosts = append(s.hosts, control.Host{Part: part})
	}
}

// Close closes every back end.
func (s *Stores) Close() (err error) {
	for _, closer := range s.closers {
		err = errors.Join(err, closer.Close())
	}
	return err
}
