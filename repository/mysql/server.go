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
	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/repository/driver"
)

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

var errNoTables = fmt.Errorf("%w: run `migrator init`", driver.ErrNotInitialised)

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

func (s *server) close() error {
	s.stop()
	return s.explain(s.db.Close())
}

// use runs an operation, once the tables are known to be in a format of ours, and explains its failure.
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

// dropIdle closes the pool's idle connections. What silenced one has usually silenced them all, and each would cost
// a caller its whole deadline.
func (s *server) dropIdle() {
	s.db.SetMaxIdleConns(0)
	s.db.SetMaxIdleConns(storeConnections)
}

func (s *server) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case IsError(err, errUnknownDatabase, errNoSuchTable):
		err = fmt.Errorf("%w: %w", errNoTables, err)
	case errors.Is(err, sqldriver.ErrBadConn):
		err = fmt.Errorf("it is read-only, or it closed the connection: %w", err)
	}
	return fmt.Errorf("mysql server %s (%s): %w", s.name, s.config.Addr, err)
}
