package mysql

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
)

// prepared returns a statement that is kept as long as the pool, so callers must use only a few different texts.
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := prepared.QueryContext(ctx, q.args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if more, err := visit(rows); err != nil || !more {
			cancel() // or closing the rows would read all the rest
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
	err = retryConflicts(ctx, func() error {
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
	return retryConflicts(ctx, func() error {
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

// within waits for a commit or a rollback only until ctx ends, since the driver does not interrupt those.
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
// It avoids retry.Policy, which would allocate for every write that succeeds.
func retryConflicts(ctx context.Context, work func() error) error {
	const attempts = 8
	for attempt := 1; ; attempt++ {
		if err := work(); attempt == attempts || !IsError(err, errDeadlock, errLockWaitTimeout) {
			return err
		}
		if err := periodic.Sleep(ctx, rand.N(time.Duration(attempt)*5*time.Millisecond)); err != nil {
			return err
		}
	}
}

// bulkSizes are the numbers of rows that a statement can have. They are few, since each connection prepares each.
var bulkSizes = []int{256, 64, 16, 4, 3, 2, 1}

// bulk is a statement over many rows, in each of bulkSizes.
type bulk []string

func newBulk(head, row, separator, tail string) bulk {
	var texts bulk
	for _, size := range bulkSizes {
		texts = append(texts, head+strings.Repeat(row+separator, size-1)+row+tail)
	}
	return texts
}

// newInsert avoids INSERT IGNORE, which would cut a value that does not fit and report success.
func newInsert(table, columns, onDuplicate string) bulk {
	row := "(?" + strings.Repeat(",?", strings.Count(columns, ",")) + ")"
	return newBulk("INSERT INTO "+table+" ("+columns+") VALUES ", row, ",", " ON DUPLICATE KEY UPDATE "+onDuplicate)
}

func newDelete(table, keyCondition string) bulk {
	return newBulk("DELETE FROM "+table+" WHERE ", "("+keyCondition+")", " OR ", "")
}

// statements returns those that cover the given number of rows, whose values follow each other in args.
func (b bulk) statements(rows int, args []any) (list []statement) {
	for i, size := range bulkSizes {
		for ; rows >= size; rows -= size {
			values := len(args) / rows * size
			list = append(list, statement{b[i], args[:values]})
			args = args[values:]
		}
	}
	return list
}

// A transaction holds at most this much, give or take a row, so that it ends soon and fits any packet limit.
const (
	transactionRows  = 1024
	transactionBytes = 2 << 20
)

// chunks cuts items into transactions.
func chunks[T any](items []T, size func(T) int) (list [][]T) {
	start, bytes := 0, 0
	for i, item := range items {
		bytes += size(item)
		if bytes >= transactionBytes || i+1-start == transactionRows || i+1 == len(items) {
			list = append(list, items[start:i+1])
			start, bytes = i+1, 0
		}
	}
	return list
}
