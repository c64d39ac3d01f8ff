package repository

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/retry"
)

// reissuing is a table whose calls go through retry.Reissue. Swap does not, as it is not safe to repeat.
type reissuing struct{ Table }

func (t reissuing) Get(ctx context.Context, at Address, field string) (value []byte, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		value, err = t.Table.Get(ctx, at, field)
		return err
	})
	return value, err
}

func (t reissuing) Slice(ctx context.Context, at Address, after string, limit int) (cells []Cell, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		cells, err = t.Table.Slice(ctx, at, after, limit)
		return err
	})
	return cells, err
}

func (t reissuing) Set(ctx context.Context, at Address, cells []Cell, ttl time.Duration) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.Table.Set(ctx, at, cells, ttl) })
}

func (t reissuing) Remove(ctx context.Context, at Address, fields ...string) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.Table.Remove(ctx, at, fields...) })
}
