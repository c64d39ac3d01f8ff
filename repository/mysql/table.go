package mysql

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// cellTable is the driver.Table of one server. Cells expire by that server's clock.
type cellTable struct{ *server }

const (
	cellKey    = "family=? AND row_key=? AND field=?"
	isLive     = " AND (expires IS NULL OR expires > NOW(6))"
	expiry     = "NOW(6) + INTERVAL ? MICROSECOND" // NULL for NULL
	insertCell = "INSERT INTO crossfade_cells (family, row_key, field, value, expires) VALUES "
	cellValues = "(?, ?, ?, ?, " + expiry + ")"
)

var (
	setCells    = newBulk(insertCell, cellValues, ",", " ON DUPLICATE KEY UPDATE value=VALUES(value), expires=VALUES(expires)")
	removeCells = newDelete("crossfade_cells", cellKey)
)

func microseconds(ttl time.Duration) sql.NullInt64 {
	return sql.NullInt64{Int64: ttl.Microseconds(), Valid: ttl != 0}
}

func (t cellTable) Get(ctx context.Context, at driver.Address, field string) (value []byte, err error) {
	err = t.use(ctx, func() error {
		return t.queryRow(ctx, newStatement("SELECT value FROM crossfade_cells WHERE "+cellKey+isLive, at.Family, at.Key, field), &value)
	})
	return value, err
}

func (t cellTable) Slice(ctx context.Context, at driver.Address, after string, limit int) (cells []driver.Cell, err error) {
	const slice = "SELECT field, value FROM crossfade_cells FORCE INDEX (PRIMARY) WHERE family=? AND row_key=? AND field>?" +
		isLive + " ORDER BY field LIMIT ?"
	err = t.use(ctx, func() error {
		return t.query(ctx, newStatement(slice, at.Family, at.Key, after, max(limit, 0)), func(rows *sql.Rows) (bool, error) {
			var cell driver.Cell
			err := rows.Scan(&cell.Field, &cell.Value)
			cells = append(cells, cell)
			return true, err
		})
	})
	return cells, err
}

func (t cellTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	cells = slices.Clone(cells)
	slices.SortStableFunc(cells, func(a, b driver.Cell) int { return strings.Compare(a.Field, b.Field) })
	var statements []statement
	for _, chunk := range chunks(cells, func(cell driver.Cell) int { return len(cell.Field) + len(cell.Value) }) {
		var args []any
		for _, cell := range chunk {
			args = append(args, at.Family, at.Key, cell.Field, cell.Value, microseconds(ttl))
		}
		statements = append(statements, setCells.statements(len(chunk), args)...)
	}
	return t.change(ctx, func() error { return t.executeEach(ctx, statements) })
}

func (t cellTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	var args []any
	for _, field := range slices.Sorted(slices.Values(fields)) {
		args = append(args, at.Family, at.Key, field)
	}
	return t.change(ctx, func() error { return t.executeEach(ctx, removeCells.statements(len(fields), args)) })
}

func (t cellTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	if old == nil && next == nil {
		value, err := t.Get(ctx, at, field)
		return value == nil && err == nil, err
	}
	const holdsOld = " WHERE " + cellKey + " AND value=?" + isLive
	var matched int64
	err := t.change(ctx, func() (err error) {
		switch {
		case old == nil:
			matched, err = t.create(ctx, at, field, next, ttl)
		case next == nil:
			matched, err = t.execute(ctx, newStatement("DELETE FROM crossfade_cells"+holdsOld, at.Family, at.Key, field, old))
		default:
			matched, err = t.execute(ctx, newStatement("UPDATE crossfade_cells SET value=?, expires="+expiry+holdsOld,
				next, microseconds(ttl), at.Family, at.Key, field, old))
		}
		return err
	})
	return matched == 1, err
}

// create inserts a cell unless a live one exists.
func (t cellTable) create(ctx context.Context, at driver.Address, field string, value []byte, ttl time.Duration) (int64, error) {
	if _, err := t.execute(ctx, newStatement("DELETE FROM crossfade_cells WHERE "+cellKey+" AND expires <= NOW(6)", at.Family, at.Key, field)); err != nil {
		return 0, err
	}
	created, err := t.execute(ctx, newStatement(insertCell+cellValues, at.Family, at.Key, field, value, microseconds(ttl)))
	if IsError(err, errDuplicateKey) {
		return 0, nil
	}
	return created, err
}

const sweepEvery = time.Minute

// change runs a write, and now and then starts to clear expired cells away.
func (t cellTable) change(ctx context.Context, write func() error) error {
	err := t.use(ctx, write)
	if last := t.sweptAt.Load(); err == nil && !isWithin(last, sweepEvery) && t.sweptAt.CompareAndSwap(last, new(time.Now())) {
		go t.sweep()
	}
	return err
}

// sweep reports nothing: reads do not show expired cells, and the next sweep takes what this one leaves.
func (t cellTable) sweep() {
	const step = 256
	ctx, cancel := context.WithTimeout(t.life, sweepEvery)
	defer cancel()
	_ = repeatWithPauses(ctx, func() (bool, error) {
		removed, err := t.execute(ctx, newStatement("DELETE FROM crossfade_cells WHERE expires <= NOW(6) ORDER BY expires, family, row_key, field LIMIT ?", step))
		return removed == step, err
	})
}

// Now returns the time on the first server that answers.
func (s *Store) Now(ctx context.Context) (now time.Time, err error) {
	for _, server := range s.servers {
		now, failure := cellTable{server}.Now(ctx)
		if failure == nil {
			return now, nil
		}
		err = errors.Join(err, failure)
	}
	return now, err
}

func (t cellTable) Now(ctx context.Context) (now time.Time, err error) {
	err = t.db.QueryRowContext(ctx, "SELECT UTC_TIMESTAMP(6)").Scan(&now)
	return now, t.explain(err)
}
