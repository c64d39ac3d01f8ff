package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"math"

	"github.com/crossfade/crossfade/repository"
)

// Read asks every server and merges the answers. It fails if any does, since that one may hold any of the rows.
func (s *Store) Read(ctx context.Context, partition repository.Partition, r repository.Range) (repository.Slice, error) {
	if r.Limit < 1 {
		return repository.Slice{}, fmt.Errorf("%w: a read needs a limit of 1 or more", repository.ErrInvalid)
	}
	q := readQuery(partition, r)
	answers := make([]repository.Slice, len(s.servers))
	err := s.onEach(ctx, func(ctx context.Context, i int, server *server) (err error) {
		// Most likely a read that takes so long has met a dead connection, so it starts again on a new one.
		impatient, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if answers[i], err = server.rows(impatient, q, r.Limit); err != nil && impatient.Err() != nil && ctx.Err() == nil {
			server.dropIdle()
			answers[i], err = server.rows(ctx, q, r.Limit)
		}
		return err
	})
	if err != nil {
		return repository.Slice{}, err
	}
	merged := repository.Merge(r.Limit, answers...)
	merged.Store = s.Name()
	return merged, nil
}

var (
	historyColumns = byUser.columns[1:]
	historyOrder   = " ORDER BY " + joinColumns(historyColumns, " DESC", ", ")
	lookupOrder    = " ORDER BY " + byTime.list(" DESC")
	readHistory    = selectRow + byUser.from()
	// The join comes before the limit, so an entry whose row is absent neither shows nor shortens the page.
	readLookup = "SELECT STRAIGHT_JOIN " + byTime.list("") + ", type, retracted, attributes" + byValue.from() +
		" JOIN crossfade_events FORCE INDEX (PRIMARY) USING (" + byUser.list("") + ")"
)

// readQuery asks for one row more than the limit, which shows whether there are more.
func readQuery(partition repository.Partition, r repository.Range) statement {
	var where selection
	head, columns, order := readLookup, byTime.columns, lookupOrder
	from, before := place{Key: storable(r.From)}, place{Key: storable(r.Before)}
	if partition.IsHistory() {
		head, columns, order = readHistory, historyColumns, historyOrder
		from.Key, before.Key = repository.BoundIn(partition.Value, from.Key), repository.BoundIn(partition.Value, before.Key)
		where.and("user_id=?", partition.Value)
	} else {
		where.and("index_name=? AND value=?", partition.Index, partition.Value)
	}
	if r.From.Time >= minTime {
		where.atOrAbove(columns, &from)
	}
	if r.Before.Time <= maxTime {
		where.below(columns, &before)
	}
	return where.limited(head, order, min(r.Limit, math.MaxInt32)+1)
}

// rows returns the first results of a query with selectRow, up to a number of rows or PageBytes.
func (s *server) rows(ctx context.Context, q statement, limit int) (slice repository.Slice, err error) {
	scanner, size := newScanner(selectRow), 0
	err = s.query(ctx, q, func(rows *sql.Rows) (bool, error) {
		if len(slice.Rows) == limit || size >= repository.PageBytes {
			slice.More = true
			return len(slice.Rows) == limit, nil // past the limit there is just this row to skip
		}
		err := scanner.scan(rows)
		slice.Rows, size = append(slice.Rows, scanner.row), size+len(scanner.attributes)
		return true, err
	})
	return slice, err
}
