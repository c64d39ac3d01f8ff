package cache

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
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

// stampNow ignores a forward jump of the clock. A cell stamped in the future would hide later writes, even once expired.
func stampNow() int64 { return driver.Steady(time.Now()).UnixMicro() }

// stampAfter returns the stamp of a write that must replace one that it has seen, even if this clock is behind.
// An eviction (seen+1) and a load (seen+2) that start from the same entry must lose to it.
func stampAfter(seen int64) int64 { return max(stampNow(), seen+10) }

// setAt writes a cell whose first number is stamp, unless the table has one with a greater.
func (c *Cache) setAt(ctx context.Context, at driver.Address, cell driver.Cell, stamp int64, ttl time.Duration) error {
	if stamper, ok := c.table.(Stamper); ok {
		return stamper.SetAt(ctx, at, cell, stamp, ttl)
	}
	return document.UpdateCell(ctx, c.table, at, cell.Field, ttl, func(old []byte) ([]byte, error) {
		if old == nil {
			return cell.Value, nil
		}
		var theirs int64
		if _, err := readCell(old, &theirs); err != nil {
			return nil, err
		}
		if theirs >= stamp {
			return nil, document.ErrUnchanged
		}
		return cell.Value, nil
	})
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

// format is the first byte of every cell.
const format = 1

var errDamaged = errors.New("a cell of the cache is damaged")

// appendCell adds a cell's format and numbers.
func appendCell(b []byte, numbers ...int64) []byte {
	b = append(b, format)
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

// readCell undoes appendCell, and returns what follows.
func readCell(b []byte, numbers ...*int64) (rest []byte, err error) {
	if len(b) == 0 {
		return nil, errDamaged
	}
	if b[0] > format {
		return nil, fmt.Errorf("%w: the cache has format %d, so upgrade Crossfade", driver.ErrNewerFormat, b[0])
	}
	b = b[1:]
	for _, n := range numbers {
		var size int
		*n, size = binary.Varint(b)
		if size <= 0 {
			return nil, errDamaged
		}
		b = b[size:]
	}
	return b, nil
}
