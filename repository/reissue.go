package repository

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/repository/driver"
)

// reissuing is a table whose calls go through retry.Reissue. Swap does not, as it is not safe to repeat.
type reissuing struct{ driver.Table }

func (t reissuing) Get(ctx context.Context, at driver.Address, field string) (value []byte, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		value, err = t.Table.Get(ctx, at, field)
		return err
	})
	return value, err
}

func (t reissuing) Slice(ctx context.Context, at driver.Address, after string, limit int) (cells []driver.Cell, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		cells, err = t.Table.Slice(ctx, at, after, limit)
		return err
	})
	return cells, err
}

func (t reissuing) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.Table.Set(ctx, at, cells, ttl) })
}

func (t reissuing) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.Table.Remove(ctx, at, fields...) })
}
