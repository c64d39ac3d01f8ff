package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// initialised returns a store with empty tables.
func initialised(t *testing.T, dsn string) *Store {
	t.Helper()
	s := open(t, Server{Name: "east", DSN: dsn})
	must(t, s.Init(t.Context()))
	return s
}

// The DSN's parameters stand for a server's defaults, which a test may not change on a shared server.
func TestSessionsIgnoreHostileSettings(t *testing.T) {
	testenv.OnEachMySQL(t, func(t *testing.T, dsn string) {
		plain := initialised(t, dsn)
		isolation := "transaction_isolation"
		if count(t, plain.servers[0], "DUAL WHERE VERSION() LIKE '%MariaDB%'") == 1 {
			isolation = "tx_isolation"
		}
		hostile := url.Values{
			isolation: {"'READ-UNCOMMITTED'"}, "SQL_SELECT_LIMIT": {"2"}, "completion_type": {"'CHAIN'"},
			"max_join_size": {"1"}, "sql_big_selects": {"0"}, "group_concat_max_len": {"4"}, "max_error_count": {"0"},
		}
		s := open(t, Server{Name: "east", DSN: dsn + "?" + hostile.Encode()})
		db := s.servers[0].db
		db.SetMaxOpenConns(1)

		// After a chained commit, the next write would stay in an open transaction.
		at := driver.Address{Family: "f"}
		must(t, s.Put(t.Context(), repotest.Batch(clicks(30, 1)...)))
		must(t, s.Table().Set(t.Context(), at, []driver.Cell{{Field: "a", Value: []byte("x")}}, 0))
		if n := count(t, plain.servers[0], "crossfade_cells"); n != 1 {
			t.Errorf("%d of 1 acknowledged cells are committed", n)
		}

		tx, err := plain.servers[0].db.BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { _ = tx.Rollback() }()
		_, err = tx.ExecContext(t.Context(), "DELETE FROM crossfade_events WHERE id = '7'")
		must(t, err)
		if got := idsIn(t, s, campaign, 100); len(got) != 30 {
			t.Errorf("a lookup has %d of 30 committed events", len(got))
		}

		seen := 0
		must(t, s.servers[0].query(t.Context(), newStatement("SELECT id FROM crossfade_events"), func(*sql.Rows) (bool, error) {
			seen++
			return true, nil
		}))
		var list string
		var warnings int
		must(t, db.QueryRowContext(t.Context(), "SELECT GROUP_CONCAT(type), @@max_error_count FROM crossfade_events").Scan(&list, &warnings))
		if seen != 30 || len(list) < 2*30-1 || warnings == 0 {
			t.Errorf("a query without a limit has %d of 30 rows, a list is %q, and %d warnings are kept", seen, list, warnings)
		}
	})
}

// running counts the statements that other sessions run in the store's database.
func running(t *testing.T, s *Store) int {
	return count(t, s.servers[0], "information_schema.PROCESSLIST WHERE DB = DATABASE() AND COMMAND <> 'Sleep' AND ID <> CONNECTION_ID()")
}

func TestAbandonedStatementsEndOnTheServer(t *testing.T) {
	testenv.OnEachMySQL(t, func(t *testing.T, dsn string) {
		s, admin := initialised(t, dsn), initialised(t, dsn)
		must(t, s.Put(t.Context(), repotest.Batch(clicks(1, 1)...)))
		holder, err := admin.servers[0].db.BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { _ = holder.Rollback() }()
		_, err = holder.ExecContext(t.Context(), "DELETE FROM crossfade_events")
		must(t, err)

		// No server notices a closed socket while it waits for a row, and the wait outlasts the test.
		const waits = "SELECT id FROM crossfade_events FOR UPDATE"
		config := s.servers[0].config.Clone()
		config.User, config.Passwd = testenv.Name(), "" // an account without global privileges
		exec(t, admin.servers[0], "CREATE USER "+config.User)
		defer exec(t, admin.servers[0], "DROP USER "+config.User)
		exec(t, admin.servers[0], "GRANT SELECT, UPDATE ON "+config.DBName+".* TO "+config.User)
		config.Params["innodb_lock_wait_timeout"] = "600"
		db, err := OpenPool(config)
		must(t, err)
		defer db.Close()
		for range 3 {
			ctx, giveUp := context.WithCancel(t.Context())
			var callers sync.WaitGroup
			for range maxConnections {
				callers.Go(func() {
					if err := db.QueryRowContext(ctx, waits).Scan(new(string)); !errors.Is(err, context.Canceled) {
						t.Errorf("a caller got %v", err)
					}
				})
			}
			awaitRunning(t, admin, maxConnections)
			giveUp()
			callers.Wait()
			awaitRunning(t, admin, 0)
		}
	})
}

func awaitRunning(t *testing.T, admin *Store, want int) {
	t.Helper()
	testenv.AwaitNoError(t, func() error {
		if n := running(t, admin); n != want {
			return fmt.Errorf("%d statements run on the server, want %d", n, want)
		}
		return nil
	})
}

func TestTheTimeLimitFollowsTheDeadline(t *testing.T) {
	testenv.OnEachMySQL(t, func(t *testing.T, dsn string) {
		s := initialised(t, dsn).servers[0]
		s.db.SetMaxOpenConns(1)
		limit := newStatement("SELECT ROUND(0 /*!50708 + @@max_execution_time / 1000 */ /*M! + @@max_statement_time */)")
		for _, c := range []struct {
			deadline time.Duration
			seconds  int
		}{{10 * time.Second, 10}, {time.Minute, 60}, {9 * time.Second, 10}, {time.Hour, 300}} {
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			var seconds int
			err := s.queryRow(ctx, limit, &seconds)
			cancel()
			if err != nil || seconds != c.seconds {
				t.Errorf("with %s left, the limit is %d s: %v", c.deadline, seconds, err)
			}
		}
	})
}

func TestReadsCostNoFurtherStatements(t *testing.T) {
	testenv.OnEachMySQL(t, func(t *testing.T, dsn string) {
		s := initialised(t, dsn)
		db := s.servers[0].db
		db.SetMaxOpenConns(1)
		db.SetConnMaxIdleTime(0)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		readAndCount := func() (statements int) {
			_, err := s.Read(ctx, campaign, driver.Everything(1))
			must(t, err)
			must(t, db.QueryRowContext(ctx, "SHOW SESSION STATUS LIKE 'Questions'").Scan(new(string), &statements))
			return statements
		}
		before := readAndCount()
		if n := readAndCount() - before; n != 2 {
			t.Errorf("a read and the count took %d statements", n)
		}
	})
}

// This is what stops the read of a process that has died.
func TestTheServerStopsAPreparedReadAtItsLimit(t *testing.T) {
	const errTimeLimit, errTimeLimitOnMariaDB = 3024, 1969
	testenv.OnEachMySQL(t, func(t *testing.T, dsn string) {
		s := initialised(t, dsn).servers[0]
		dialer, err := mysqldriver.NewConnector(s.config)
		must(t, err)
		limits := []time.Duration{time.Minute, 50 * time.Millisecond}
		db := sql.OpenDB(&connector{Connector: dialer, timeLimits: limits, kills: semaphore.NewWeighted(parallelKills)})
		defer db.Close()
		endless, err := db.PrepareContext(t.Context(), "SELECT SUM(LENGTH(SHA2(REPEAT(n, 100000), 512))) FROM "+testenv.Numbers(10_000))
		must(t, err)
		defer endless.Close()
		if err := endless.QueryRowContext(t.Context()).Scan(new(string)); !IsError(err, errTimeLimit, errTimeLimitOnMariaDB) {
			t.Errorf("got %v", err)
		}
	})
}
