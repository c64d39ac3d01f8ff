package repository

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	askClockEvery = 10 * time.Second
	// slowAnswer is a round trip that leaves too much doubt about the time to correct an earlier reading.
	slowAnswer = 500 * time.Millisecond
)

// tableClock tells the time of a table's server, which all processes share whatever their own clocks say.
// Between readings it goes by the monotonic clock. If the table is no Clock, this machine's time at first use stands in.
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
