package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"slices"

	"github.com/crossfade/crossfade/repository/driver"
)

// Read asks every server and merges the answers. It fails if any does, since that one may hold any of the rows.
func (s *Store) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	if r.Limit < 1 {
		return driver.Slice{}, fmt.Errorf("%w: a read needs a limit of 1 or more", driver.ErrInvalid)
	}
	q := readQuery(partition, r)
	answers := make([]driver.Slice, len(s.servers))
	err := s.onEach(ctx, func(ctx context.Context, i int, server *server) (err error) {
		if err := server.reads.Acquire(ctx, 1); err != nil {
			return err
		}
		defer server.reads.Release(1)
		// Most likely a read that takes so long has met a dead connection, so it starts again on a new one.
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		answers[i], err = server.rows(attempt, new(rowScanner), q, r.Limit, driver.PageBytes)
		if err != nil && attempt.Err() != nil && ctx.Err() == nil {
			server.dropIdle()
			answers[i], err = server.rows(ctx, new(rowScanner), q, r.Limit, driver.PageBytes)
		}
		return err
	})
	if err != nil {
		return driver.Slice{}, err
	}
	merged := driver.Merge(r.Limit, answers...)
	merged.Store = s.Name()
	return merged, nil
}

var (
	readHistory = "SELECT " + rowColumns + byUser.from() + " WHERE user_id=? AND row_key>=? AND row_key<? ORDER BY row_key DESC LIMIT ?"
	// The join comes before the limit, so an entry whose row is absent neither shows nor shortens the page.
	readLookup = "SELECT STRAIGHT_JOIN " + rowColumns + byValue.from() +
		" JOIN crossfade_events FORCE INDEX (PRIMARY) USING (user_id)" +
		" WHERE row_key=SUBSTRING(entry, ?) AND entry>=? AND entry<? ORDER BY entry DESC LIMIT ?"
)

// readQuery asks for one row more than the limit, which shows whether there are more.
func readQuery(partition driver.Partition, r driver.Range) statement {
	limit := min(r.Limit, math.MaxInt32) + 1
	if partition.IsHistory() {
		return newStatement(readHistory, partition.Value, r.From.Append(nil), r.Before.Append(nil), limit)
	}
	list := slices.Clip(appendPartition(nil, partition))
	return newStatement(readLookup, len(list)+1, r.From.Append(list), r.Before.Append(list), limit)
}

// rows returns the first results of a query of rowColumns, up to a number of rows or of bytes.
func (s *server) rows(ctx context.Context, scanner *rowScanner, q statement, limit, maxBytes int) (slice driver.Slice, err error) {
	budget := driver.BudgetOf(ctx)
	size := 0
	err = s.query(ctx, q, func(rows *sql.Rows) (bool, error) {
		if len(slice.Rows) == limit || size >= maxBytes {
			slice.More = true
			return len(slice.Rows) == limit, nil // at the limit this is the last row, so finishing keeps the connection
		}
		if err := scanner.scan(rows); err != nil {
			return false, err
		}
		slice.Rows = append(slice.Rows, scanner.row)
		size += len(scanner.attributes)
		return true, budget.Hold(scanner.row.Size())
	})
	return slice, err
}
