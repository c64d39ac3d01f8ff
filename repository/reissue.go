package repository

import (
	"context"
	"time"
)

// firstDeadline is far more than a table that works takes to answer.
const firstDeadline = 3 * time.Second

// reissue makes a call that is safe to repeat, and makes it again with twice the time whenever it gets no answer.
// A half-open connection then costs seconds and not its driver's timeout, and a slow link still gets the time it needs.
func reissue(ctx context.Context, call func(context.Context) error) error {
	for deadline := firstDeadline; ; deadline *= 2 {
		attempt, cancel := context.WithTimeout(ctx, deadline)
		err := call(attempt)
		timedOut := attempt.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil || !timedOut {
			return err
		}
	}
}

// reissuing is a table whose calls go through reissue. Swap does not, as it is not safe to repeat.
type reissuing struct{ Table }

func (t reissuing) Get(ctx context.Context, at Address, field string) (value []byte, err error) {
	err = reissue(ctx, func(ctx context.Context) (err error) {
		value, err = t.Table.Get(ctx, at, field)
		return err
	})
	return value, err
}

func (t reissuing) Slice(ctx context.Context, at Address, after string, limit int) (cells []Cell, err error) {
	err = reissue(ctx, func(ctx context.Context) (err error) {
		cells, err = t.Table.Slice(ctx, at, after, limit)
		return err
	})
	return cells, err
}

func (t reissuing) Set(ctx context.Context, at Address, cells []Cell, ttl time.Duration) error {
	return reissue(ctx, func(ctx context.Context) error { return t.Table.Set(ctx, at, cells, ttl) })
}

func (t reissuing) Remove(ctx context.Context, at Address, fields ...string) error {
	return reissue(ctx, func(ctx context.Context) error { return t.Table.Remove(ctx, at, fields...) })
}
