package cache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

const tableTimeout = 5 * time.Second

// Stamper is a table that can itself keep, of all writes to a cell, the one with the greatest stamp.
// On any other table a cache does that with Swap.
type Stamper interface {
	// SetAt takes a stamp in Unix microseconds, and keeps the cell's value.
	SetAt(ctx context.Context, at driver.Address, cell driver.Cell, stamp int64, ttl time.Duration) error
}

// now returns Unix microseconds.
func now() int64 { return time.Now().UnixMicro() }

// stampNow ignores a jump of the clock, since Cassandra drops writes until it has passed the stamp of an expired cell.
func stampNow() int64 { return driver.Steady(time.Now()).UnixMicro() }

// stampAfter returns the stamp of a write that must replace one that it has seen, even if this clock is behind.
// It leaves room for what else derives from the same stamp, and must lose: an eviction and a load.
func stampAfter(seen int64) int64 { return max(stampNow(), seen+10) }

// setAt writes a cell whose first number is stamp, unless the table has one with a greater.
func (c *Cache) setAt(ctx context.Context, at driver.Address, cell driver.Cell, stamp int64, ttl time.Duration) error {
	if stamper, ok := c.table.(Stamper); ok {
		return stamper.SetAt(ctx, at, cell, stamp, ttl)
	}
	for {
		old, err := c.table.Get(ctx, at, cell.Field)
		if err != nil {
			return err
		}
		if old != nil {
			var theirs int64
			if _, err := readCell(old, &theirs); err != nil || theirs >= stamp {
				return err
			}
		}
		if swapped, err := c.table.Swap(ctx, at, cell.Field, old, cell.Value, ttl); swapped || err != nil {
			return err
		}
	}
}

// ask runs an operation on the table under a deadline, and notes whether the table works.
func (c *Cache) ask(ctx context.Context, timeout time.Duration, operation func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := operation(bounded)
	if err != nil && (ctx.Err() != nil || errors.Is(err, driver.ErrNewerFormat)) {
		return err
	}
	if failed := err != nil; failed != c.down.Load() {
		c.down.Store(failed)
	}
	if err != nil {
		c.storeFailures.Add(1)
		return fmt.Errorf("cache %s: %w", c.options.Name, err)
	}
	return nil
}
