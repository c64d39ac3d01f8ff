// Package mysql keeps events in tables of its own on one or more MySQL or MariaDB servers.
// A row may lie on any of them, so reads ask them all.
package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// Options list the servers.
type Options struct{ Servers []Server }

// Store is a driver.Backend on several servers.
type Store struct {
	servers  []*server
	writable atomic.Pointer[[]*server]
}

var (
	_ driver.Backend     = (*Store)(nil)
	_ driver.TimeScanner = (*Store)(nil)
	_ driver.Purger      = (*Store)(nil)
)

// Open checks the options and nothing else. The store connects on first use, and again whenever it has to.
func Open(options Options) (*Store, error) {
	if len(options.Servers) == 0 {
		return nil, errors.New("mysql: no servers are given")
	}
	s := &Store{}
	for _, given := range options.Servers {
		if given.Name == "" || s.find(given.Name) != nil {
			return nil, errors.Join(fmt.Errorf("mysql: each server needs a name of its own, which %q is not", given.Name), s.Close())
		}
		server, err := openServer(given)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.servers = append(s.servers, server)
	}
	s.writable.Store(&s.servers)
	return s, nil
}

// Name returns "mysql".
func (s *Store) Name() string { return "mysql" }

// Close drops the connections.
func (s *Store) Close() error {
	var err error
	for _, server := range s.servers {
		err = errors.Join(err, server.close())
	}
	return err
}

// Table returns the wide-row table on the first server.
func (s *Store) Table() driver.Table { return cellTable{s.servers[0]} }

// TableOn returns the wide-row table on the named server, or nil if there is no such server.
func (s *Store) TableOn(name string) driver.Table {
	if server := s.find(name); server != nil {
		return cellTable{server}
	}
	return nil
}

// WriteTo limits later Puts to the named servers, so that a new one gets no rows until every reader knows of it.
// It ignores names that the store does not have. No names at all means every server, as at the start.
func (s *Store) WriteTo(names []string) {
	writable := slices.DeleteFunc(slices.Clone(s.servers), func(server *server) bool {
		return len(names) > 0 && !slices.Contains(names, server.name)
	})
	s.writable.Store(&writable)
}

func (s *Store) find(name string) *server {
	if i := slices.IndexFunc(s.servers, func(server *server) bool { return server.name == name }); i >= 0 {
		return s.servers[i]
	}
	return nil
}

// onEach runs an operation on all servers at once, and fails as soon as one does.
func (s *Store) onEach(ctx context.Context, operation func(ctx context.Context, i int, server *server) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i, server := range s.servers {
		group.Go(func() error { return server.use(ctx, func() error { return operation(ctx, i, server) }) })
	}
	return group.Wait()
}
