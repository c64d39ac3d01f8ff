package mysql

import (
	"context"
	"errors"
	"time"
)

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

// Now returns the time on the table's server.
func (t cellTable) Now(ctx context.Context) (now time.Time, err error) {
	if err := t.db.QueryRowContext(ctx, "SELECT UTC_TIMESTAMP(6)").Scan(&now); err != nil {
		return now, t.explain(err)
	}
	return now, nil
}
