package corrections

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/repository/driver"
)

// notesTable is the table of the notes. Writes of events wait for it, so a call that gets no answer is soon made again.
// Swap is not, as it is not safe to repeat.
type notesTable struct {
	driver.Table
	clock *tableClock
}

func (t notesTable) Get(ctx context.Context, at driver.Address, field string) (value []byte, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		value, err = t.Table.Get(ctx, at, field)
		return err
	})
	return value, err
}

func (t notesTable) Slice(ctx context.Context, at driver.Address, after string, limit int) (cells []driver.Cell, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		cells, err = t.Table.Slice(ctx, at, after, limit)
		return err
	})
	return cells, err
}

func (t notesTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.Table.Set(ctx, at, cells, ttl) })
}

func (t notesTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.Table.Remove(ctx, at, fields...) })
}

const (
	askClockEvery = 10 * time.Second
	// slowAnswer is the round trip from which a reading is too imprecise to replace an earlier one.
	slowAnswer = 500 * time.Millisecond
)

// tableClock tells the time of a table's server, which all processes share whatever their own clocks say.
// Between readings it uses the monotonic clock. For a table that is not a driver.Clock, it starts from the local time.
type tableClock struct {
	table driver.Table

	mu      sync.Mutex
	reading time.Time // the server's time at readAt
	readAt  time.Time
	askedAt time.Time
}

func (c *tableClock) now(ctx context.Context) (time.Time, error) {
	if now, known := c.estimate(); known {
		return now, nil
	}
	start := time.Now()
	reading := start.Round(0)
	if server, ok := c.table.(driver.Clock); ok {
		err := retry.Reissue(ctx, func(ctx context.Context) (err error) {
			start = time.Now()
			reading, err = server.Now(ctx)
			return err
		})
		if err != nil {
			return reading, fmt.Errorf("ask for the time: %w", err)
		}
	}
	took := time.Since(start)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readAt.IsZero() || took < slowAnswer {
		c.reading, c.readAt = reading, start.Add(took/2)
	}
	c.askedAt = start
	return c.reading.Add(time.Since(c.readAt)), nil
}

// estimate reports false if it is time to ask the server.
func (c *tableClock) estimate() (now time.Time, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, canAsk := c.table.(driver.Clock)
	if c.readAt.IsZero() || (canAsk && time.Since(c.askedAt) > askClockEvery) {
		return now, false
	}
	return c.reading.Add(time.Since(c.readAt)), true
}
