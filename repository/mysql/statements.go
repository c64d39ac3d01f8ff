package mysql

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"time"
)

// prepared returns a statement that lasts as long as the pool, so its text must be one of a few.
func (s *server) prepared(ctx context.Context, text string) (*sql.Stmt, error) {
	if known, ok := s.statements.Load(text); ok {
		return known.(*sql.Stmt), nil
	}
	statement, err := s.db.PrepareContext(ctx, text)
	if err != nil {
		return nil, err
	}
	known, raced := s.statements.LoadOrStore(text, statement)
	if raced {
		defer statement.Close()
	}
	return known.(*sql.Stmt), nil
}

// statement is SQL with its arguments.
type statement struct {
	text string
	args []any
}

func newStatement(text string, args ...any) statement { return statement{text, args} }

// query calls visit for each row until it returns false.
func (s *server) query(ctx context.Context, q statement, visit func(*sql.Rows) (bool, error)) error {
	prepared, err := s.prepared(ctx, q.text) //nolint:sqlclosecheck // the pool owns it
	if err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	rows, err := prepared.QueryContext(ctx, q.args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if more, err := visit(rows); err != nil || !more {
			hangUp() // or closing the rows would read all the rest
			return err
		}
	}
	return rows.Err()
}

// queryRow scans the only row of a query, if it has one.
func (s *server) queryRow(ctx context.Context, q statement, into ...any) error {
	return s.query(ctx, q, func(rows *sql.Rows) (bool, error) { return true, rows.Scan(into...) })
}

// execute runs one statement and returns the number of rows that it matched.
func (s *server) execute(ctx context.Context, q statement) (matched int64, err error) {
	prepared, err := s.prepared(ctx, q.text) //nolint:sqlclosecheck // the pool owns it
	if err != nil {
		return 0, err
	}
	err = retryConflicts(func() error {
		result, err := prepared.ExecContext(ctx, q.args...)
		if err == nil {
			matched, err = result.RowsAffected()
		}
		return err
	})
	return matched, err
}

// executeEach runs the statements one by one.
func (s *server) executeEach(ctx context.Context, statements []statement) error {
	for _, q := range statements {
		if _, err := s.execute(ctx, q); err != nil {
			return err
		}
	}
	return nil
}

// transact runs the statements as one.
func (s *server) transact(ctx context.Context, statements []statement) (err error) {
	if len(statements) == 1 {
		return s.executeEach(ctx, statements)
	}
	// Preparing takes a connection of its own, so it must not wait for one while holding another.
	prepared := make([]*sql.Stmt, len(statements))
	for i, q := range statements {
		if prepared[i], err = s.prepared(ctx, q.text); err != nil { //nolint:sqlclosecheck // the pool owns it
			return err
		}
	}
	return retryConflicts(func() error {
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		for i, q := range statements {
			if _, err := tx.StmtContext(ctx, prepared[i]).ExecContext(ctx, q.args...); err != nil { //nolint:sqlclosecheck // it ends with tx
				_ = within(ctx, tx.Rollback)
				return err
			}
		}
		return within(ctx, tx.Commit)
	})
}

// within stops waiting for the end of a transaction, which the driver does not interrupt.
func within(ctx context.Context, end func() error) error {
	done := make(chan error, 1)
	go func() { done <- end() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// retryConflicts repeats work that the server has rolled back in favour of another transaction.
func retryConflicts(work func() error) error {
	const attempts = 8
	for attempt := 1; ; attempt++ {
		if err := work(); attempt == attempts || !IsError(err, errDeadlock, errLockWaitTimeout) {
			return err
		}
		time.Sleep(rand.N(time.Duration(attempt) * 5 * time.Millisecond))
	}
}
