package mysql

import (
	"context"
	"errors"
	"time"
)

// Now returns the time on the first server that answers.
func (s *Store) Now(ctx context.Context) (now time.Time, err error) {
	for _, server := range s.servers {
		failure := server.db.QueryRowContext(ctx, "SELECT UTC_TIMESTAMP(6)").Scan(&now)
		if failure == nil {
			return now, nil
		}
		err = errors.Join(err, server.explain(failure))
	}
	return now, err
}
