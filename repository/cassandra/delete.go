package cassandra

import (
	"context"
	"slices"
	"sync"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// Delete leaves buckets listed: unlisting one would race with a write to it, and an empty one costs only a read.
func (s *Store) Delete(ctx context.Context, entries []driver.Entry) error {
	for some := range slices.Chunk(entries, 1000) {
		p := new(plan)
		if err := s.use(ctx, func(session *session) error { return s.planDeletes(ctx, session, p, some) }); err != nil {
			return err
		}
		if err := s.send(ctx, p, gocql.LocalQuorum); err != nil {
			return err
		}
	}
	return nil
}

// planDeletes finds the whole clustering key of each entry. Deleting a range would need no read, but leaves two
// tombstones, which a later Put does not clear.
func (s *Store) planDeletes(ctx context.Context, session *session, p *plan, entries []driver.Entry) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, entry := range entries {
		group.Go(func() error {
			found, partition := rowReader{table: tableOf(entry.Partition)}, appendPlace(nil, entry, s.widthOf(entry.Partition))
			from, before := appendKey(nil, entry.Partition, entry.Key), appendKey(nil, entry.Partition, entry.Key.Next())
			results := session.query(ctx, partition, found.table.read, partition, from, before).Iter()
			mu.Lock()
			defer mu.Unlock()
			for found.next(results) {
				p.add(found.table.remove, partition, len(found.key), partition, found.key)
			}
			return results.Close()
		})
	}
	return group.Wait()
}
