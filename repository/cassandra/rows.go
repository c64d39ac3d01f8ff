package cassandra

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository"
)

// view is a column as it lies in the driver's page, which is not copied.
type view []byte

func (v *view) UnmarshalCQL(_ gocql.TypeInfo, data []byte) error {
	*v = data
	return nil
}

// rowReader turns the results of queries on one table into rows.
type rowReader struct {
	session *session
	table   *entryTable

	partition, key, body view
	decoder              bodyDecoder

	rows  []repository.Row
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

// keep adds the row that next found.
func (r *rowReader) keep(p repository.Partition) error {
	key, err := parseKey(r.key, p)
	if err != nil {
		return fmt.Errorf("table %s, partition 0x%x, key 0x%x: %w", r.table.name, r.partition, r.key, err)
	}
	r.rows = append(r.rows, repository.Row{Key: key})
	largeBytes, err := r.decoder.decode(string(r.body), &r.rows[len(r.rows)-1])
	if largeBytes > 0 {
		r.large = append(r.large, largeRow{len(r.rows) - 1, bytes.Clone(r.partition), bytes.Clone(r.key)})
	}
	r.bytes += len(r.body) + largeBytes
	return err
}

func (r *rowReader) full() bool { return r.bytes >= repository.PageBytes }

// fetchLarge fills in the rows that were stubs.
func (r *rowReader) fetchLarge(ctx context.Context) error {
	if len(r.large) == 0 {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, large := range r.large {
		group.Go(func() error {
			var body string
			err := r.session.query(ctx, large.partition, r.table.readLarge, large.partition, large.key).Scan(&body)
			if err == nil || errors.Is(err, gocql.ErrNotFound) { // removed just now, which leaves only the key
				_, err = new(bodyDecoder).decode(body, &r.rows[large.index])
			}
			return err
		})
	}
	return group.Wait()
}

// query goes to a replica of partition, and fetches a further page only when it is needed.
func (s *session) query(ctx context.Context, partition []byte, statement string, args ...any) *gocql.Query {
	return s.Query(statement, args...).WithContext(ctx).RoutingKey(partition).Prefetch(0)
}
