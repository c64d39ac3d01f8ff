package cassandra

import (
	"context"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/repository/driver"
)

// LocalTable returns the same cells as Table, with quorums in the local data centre alone. It works while others are
// down. They get its writes a moment later, and a Swap is atomic only among those made in one data centre.
func (s *Store) LocalTable() driver.Table {
	return cellTable{s, gocql.LocalQuorum, gocql.LocalSerial}
}

// SetAt makes both tables a cache.Stamper, so that no cache swaps a cell which another sets.
func (t cellTable) SetAt(ctx context.Context, at driver.Address, cell driver.Cell, stamp int64, ttl time.Duration) error {
	return t.store.use(ctx, func(s *session) error {
		return t.query(ctx, s, at, setCell, cellTTL(ttl), cell.Value, at.Family, at.Key, cell.Field).WithTimestamp(stamp).Exec()
	})
}
