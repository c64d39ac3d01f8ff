package site

import (
	"io"
	"slices"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/serving/caches"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/mysql"
)

// OpenCaches opens the config's caches, which are closed with the stores.
func (s *Site) OpenCaches() (*caches.Set, error) {
	home, err := s.cacheHome()
	if err != nil {
		return nil, err
	}
	set, err := caches.Open(s.Config.Caches, home, s.Log)
	if err == nil {
		s.closers = append([]io.Closer{set}, s.closers...) // first, as a cache hands its lease back
	}
	return set, err
}

// cacheHome is Cassandra wherever the site has it, whatever the phase.
func (s *Site) cacheHome() (caches.Home, error) {
	home := caches.Home{Server: s.namedServer}
	if store, ok := s.Sides[composite.New].(*cassandra.Store); ok {
		home.Store, home.Table = store.Name(), store.LocalTable()
		return home, nil
	}
	if store, ok := driver.Own(s.Sides[composite.Old]).(*embedded.Store); ok {
		home.Store, home.Table = store.Name(), store.Table()
		return home, nil
	}
	server, err := s.namedServer(s.Config.MySQL.Control)
	if err != nil {
		return home, err
	}
	// A pool of its own keeps a busy cache from starving ingest and the lease.
	store, err := mysql.Open(mysql.Options{Servers: []mysql.Server{server}})
	if err == nil {
		home.Store, home.Table, s.closers = store.Name(), store.Table(), append(s.closers, store)
	}
	return home, err
}

func (s *Site) namedServer(name string) (mysql.Server, error) {
	servers := s.Config.MySQL.Servers
	return mysqlServer(servers[slices.IndexFunc(servers, func(server config.Server) bool { return server.Name == name })])
}
