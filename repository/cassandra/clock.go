package cassandra

import (
	"context"
	"time"
)

// Now returns the time on one of the nodes.
func (s *Store) Now(ctx context.Context) (now time.Time, err error) {
	err = s.use(ctx, func(session *session) error {
		return session.Query("SELECT toTimestamp(now()) FROM system.local").WithContext(ctx).Scan(&now)
	})
	return now, err
}

// Now is that of the table's store.
func (t cellTable) Now(ctx context.Context) (time.Time, error) { return t.store.Now(ctx) }
