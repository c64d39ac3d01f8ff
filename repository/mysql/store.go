// Package mysql keeps events in tables of its own on one or more MySQL or MariaDB servers.
// A row may lie on any of them, so reads ask them all.
package mysql

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	mysqldriver "github.com/go-sql-driver/mysql"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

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
		server.stop()
		err = errors.Join(err, server.explain(server.db.Close()))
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

// The server's error numbers.
const (
	errUnknownDatabase = 1049
	errDuplicateKey    = 1062
	errNoSuchTable     = 1146
	errLockWaitTimeout = 1205
	errDeadlock        = 1213
)

// IsError reports whether the server refused with one of these error numbers.
func IsError(err error, numbers ...uint16) bool {
	refusal, ok := errors.AsType[*mysqldriver.MySQLError](err)
	return ok && slices.Contains(numbers, refusal.Number)
}

// storeConnections is more than reads may take, so that heartbeats and writes never wait behind them.
const storeConnections = maxConnections + 6

// server is the pool of one Server, and what is known of it.
type server struct {
	name   string
	seed   uint64 // for placing users
	config *mysqldriver.Config
	db     *sql.DB
	reads  *semaphore.Weighted // the connections that Reads may still take

	statements sync.Map // of *sql.Stmt, by their text
	dropping   sync.Mutex
	checked    atomic.Bool
	failedAt   atomic.Pointer[time.Time] // of the last failed write
	sweptAt    atomic.Pointer[time.Time]

	life context.Context // of work in the background
	stop context.CancelFunc
}

func openServer(given Server) (*server, error) {
	config, err := given.Config()
	if err != nil {
		return nil, err
	}
	// Keys are not text, and the server takes less time over values that it need not read as UTF-8.
	config.Params["character_set_client"] = "'binary'"
	s := &server{name: given.Name, seed: xxhash.Sum64String(given.Name), config: config, reads: semaphore.NewWeighted(maxConnections)}
	if s.db, err = OpenPool(config); err != nil {
		return nil, s.explain(err)
	}
	s.db.SetMaxOpenConns(storeConnections)
	s.db.SetMaxIdleConns(storeConnections)
	s.life, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// use runs an operation, once the tables are known to have a supported format, and names the server in its error.
func (s *server) use(ctx context.Context, operation func() error) error {
	defer func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			s.dropIdle()
		}
	}()
	if !s.checked.Load() {
		if err := s.checkTables(ctx); err != nil {
			return s.explain(err)
		}
		s.checked.Store(true)
	}
	return s.explain(operation())
}

// dropIdle closes the pool's idle connections. If one has stopped answering, the others usually have too, and each
// would cost a caller its whole deadline.
func (s *server) dropIdle() {
	// The first call closes the connections outside the pool's lock. Another caller must not let the pool reuse their places meanwhile.
	if !s.dropping.TryLock() {
		return
	}
	defer s.dropping.Unlock()
	s.db.SetMaxIdleConns(0)
	s.db.SetMaxIdleConns(storeConnections)
}

func (s *server) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case IsError(err, errUnknownDatabase, errNoSuchTable):
		err = fmt.Errorf("%w: %w", driver.ErrNoTables, err)
	case errors.Is(err, sqldriver.ErrBadConn):
		err = fmt.Errorf("it is read-only, or it closed the connection: %w", err)
	}
	return fmt.Errorf("mysql server %s (%s): %w", s.name, s.config.Addr, err)
}
