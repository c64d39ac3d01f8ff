package mysql

import (
	"context"
	sqldriver "database/sql/driver"
	"fmt"
	"time"
)

// driverConn is all that database/sql uses of the driver's connection.
type driverConn interface {
	sqldriver.Conn
	sqldriver.ConnBeginTx
	sqldriver.ConnPrepareContext
	sqldriver.ExecerContext
	sqldriver.QueryerContext
	sqldriver.NamedValueChecker
	sqldriver.Pinger
	sqldriver.SessionResetter
	sqldriver.Validator
}

// driverStmt is all that database/sql uses of the driver's prepared statement.
type driverStmt interface {
	sqldriver.Stmt
	sqldriver.StmtExecContext
	sqldriver.StmtQueryContext
	sqldriver.NamedValueChecker
}

// session is a connection whose statements do not outlast their callers for long, even if this process dies.
type session struct {
	driverConn
	connector *connector
	name      string // of the lock by which a kill finds it
	mariaDB   bool
	timeLimit time.Duration // that the server has now
}

// start applies the settings that cannot be parameters of the driver.
func (s *session) start(ctx context.Context) (err error) {
	// As a variable, this has another name on each kind of server.
	if err := s.execute(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"); err != nil {
		return err
	}
	if s.mariaDB, err = s.isMariaDB(ctx); err != nil {
		return err
	}
	optional := []string{
		"DO GET_LOCK('" + s.name + "', 0)", // some clusters have no named locks
		"SET max_error_count=64",           // for SHOW WARNINGS; some releases ask for a privilege
	}
	for _, statement := range optional {
		if err := s.execute(ctx, statement); err != nil && !s.IsValid() {
			return err
		}
	}
	return s.setTimeLimit(ctx, s.connector.timeLimits[0])
}

// isMariaDB uses a comment that only MariaDB runs, since a proxy may report any version.
func (s *session) isMariaDB(ctx context.Context) (bool, error) {
	rows, err := s.driverConn.QueryContext(ctx, "SELECT 1 /*M! , 2 */", nil)
	if err != nil {
		return false, err
	}
	defer rows.Close()
	return len(rows.Columns()) == 2, nil
}

func (s *session) execute(ctx context.Context, statement string) error {
	_, err := s.driverConn.ExecContext(ctx, statement, nil)
	return err
}

// timeLimits returns the limits that a pool's statements can have, of which zero is none. They are few, so that a
// session seldom spends a round trip on a change. The last one is for a caller without a deadline, and leaves a large
// page time to cross a slow link.
func timeLimits(readTimeout time.Duration) []time.Duration {
	return []time.Duration{10 * time.Second, time.Minute, 5 * readTimeout}
}

// limitRead has the server stop the next statement, at the shortest limit that lasts until the caller's deadline.
func (s *session) limitRead(ctx context.Context) error {
	deadline, hasDeadline := ctx.Deadline()
	var limit time.Duration
	for _, limit = range s.connector.timeLimits {
		if hasDeadline && time.Until(deadline) <= limit {
			break
		}
	}
	if limit == s.timeLimit {
		return nil
	}
	return s.setTimeLimit(ctx, limit)
}

// limitWrite is limitRead on MariaDB. MySQL limits only how long a write waits for locks.
func (s *session) limitWrite(ctx context.Context) error {
	if s.mariaDB {
		return s.limitRead(ctx)
	}
	return nil
}

func (s *session) setTimeLimit(ctx context.Context, limit time.Duration) error {
	statement := fmt.Sprintf("SET max_execution_time=%d", limit.Milliseconds())
	if s.mariaDB {
		statement = fmt.Sprintf("SET max_statement_time=%.3f", limit.Seconds())
	}
	if err := s.execute(ctx, statement); err != nil {
		return err
	}
	s.timeLimit = limit
	return nil
}

// Close kills a session that the driver has already dropped, since it may have left a statement running.
func (s *session) Close() error {
	if !s.IsValid() {
		s.connector.kill(s.name)
	}
	return s.driverConn.Close()
}

func (s *session) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	if err := s.limitRead(ctx); err != nil {
		return nil, err
	}
	return s.driverConn.QueryContext(ctx, query, args)
}

func (s *session) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	if err := s.limitWrite(ctx); err != nil {
		return nil, err
	}
	return s.driverConn.ExecContext(ctx, query, args)
}

func (s *session) PrepareContext(ctx context.Context, query string) (sqldriver.Stmt, error) {
	prepared, err := s.driverConn.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	return &limitedStmt{prepared.(driverStmt), s}, nil
}

// limitedStmt is a prepared statement of a session. The server applies the limit that it has at each execution.
type limitedStmt struct {
	driverStmt
	session *session
}

func (s *limitedStmt) QueryContext(ctx context.Context, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	if err := s.session.limitRead(ctx); err != nil {
		return nil, err
	}
	return s.driverStmt.QueryContext(ctx, args)
}

func (s *limitedStmt) ExecContext(ctx context.Context, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	if err := s.session.limitWrite(ctx); err != nil {
		return nil, err
	}
	return s.driverStmt.ExecContext(ctx, args)
}
