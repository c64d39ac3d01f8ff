package cassandra

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// view is a column as it lies in the driver's page, which is not copied.
type view []byte

func (v *view) UnmarshalCQL(_ gocql.TypeInfo, data []byte) error {
	*v = data
	return nil
}

// rowReader turns the results of queries on one table into rows.
type rowReader struct {
	session  *session
	table    *entryTable
	maxBytes int

	partition, key, body view
	decoder              bodyDecoder

	rows  []driver.Row
	bytes int // of the rows' bodies, large ones included
	large []largeRow
}

// largeRow is a row whose body is yet to be fetched.
type largeRow struct {
	index          int
	partition, key []byte
}

func (r *rowReader) next(results *gocql.Iter) bool {
	return results.Scan(&r.partition, &r.key, &r.body)
}

// parse returns the row that next found, and the size of its body if that is yet to be fetched.
func (r *rowReader) parse(p driver.Partition) (row driver.Row, largeBytes int, err error) {
	var body []byte
	if row.Key, body, err = cutKey(r.key, p); err != nil {
		return row, 0, fmt.Errorf("table %s, partition 0x%x, a key of %d bytes: %w", r.table.name, r.partition, len(r.key), err)
	}
	if len(body) == 0 {
		body = r.body
	}
	largeBytes, err = r.decoder.decode(string(body), &row)
	return row, largeBytes, err
}

// keep adds a row that parse returned.
func (r *rowReader) keep(row driver.Row, largeBytes int) {
	if largeBytes > 0 {
		r.large = append(r.large, largeRow{len(r.rows), bytes.Clone(r.partition), bytes.Clone(r.key)})
	}
	r.rows, r.bytes = append(r.rows, row), r.bytes+len(r.key)+len(r.body)+largeBytes
}

func (r *rowReader) full() bool { return r.bytes >= r.maxBytes }

// fetchLarge fills in the rows that were stubs.
func (r *rowReader) fetchLarge(ctx context.Context) error {
	if len(r.large) == 0 {
		return nil
	}
	return r.session.carry(ctx, r.bytes, func(s *session) error { return r.fetchLargeOn(ctx, s) })
}

func (r *rowReader) fetchLargeOn(ctx context.Context, s *session) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, large := range r.large {
		group.Go(func() error {
			var body string
			err := s.query(ctx, large.partition, r.table.readLarge, large.partition, large.key).Scan(&body)
			if err == nil || errors.Is(err, gocql.ErrNotFound) { // removed just now, which leaves only the key
				_, err = new(bodyDecoder).decode(body, &r.rows[large.index])
			}
			return err
		})
	}
	return group.Wait()
}

// withoutTwins keeps one row of each key, an intact one if there is any. Since a body is part of the clustering key,
// repairing a damaged one puts a twin beside it.
func withoutTwins(rows []driver.Row) []driver.Row {
	kept := rows[:min(1, len(rows))]
	for _, row := range rows[len(kept):] {
		if last := &kept[len(kept)-1]; last.Key != row.Key {
			kept = append(kept, row)
		} else if row.Intact() {
			*last = row
		}
	}
	return kept
}

// query goes to a replica of partition, and fetches a further page only when it is needed.
func (s *session) query(ctx context.Context, partition []byte, statement string, args ...any) *gocql.Query {
	return s.Query(statement, args...).WithContext(ctx).RoutingKey(partition).Prefetch(0)
}
