package cache

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/repository"
)

// format is the first byte of every cell.
const format = 1

const tableTimeout = 5 * time.Second

var errDamaged = errors.New("a cell of the cache is damaged")

// Stamper is a table that can itself keep, of all writes to a cell, the one with the greatest stamp.
// On any other table a cache does that with Swap.
type Stamper interface {
	// SetAt takes a stamp in Unix microseconds, and keeps the cell's value.
	SetAt(ctx context.Context, at repository.Address, cell repository.Cell, stamp int64, ttl time.Duration) error
}

// now returns Unix microseconds.
func now() int64 { return time.Now().UnixMicro() }

// stampNow ignores a jump of the clock, since Cassandra drops writes until it has passed the stamp of an expired cell.
func stampNow() int64 { return repository.Steady(time.Now()).UnixMicro() }

// stampAfter returns the stamp of a write that must replace one that it has seen, even if this clock is behind.
// It leaves room for what else derives from the same stamp, and must lose: an eviction and a load.
func stampAfter(seen int64) int64 { return max(stampNow(), seen+10) }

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
	} else if b[0] > format {
		return nil, fmt.Errorf("%w: the cache has format %d, so upgrade Crossfade", repository.ErrNewerFormat, b[0])
	}
	b = b[1:]
	for _, n := range numbers {
		var size int
		if *n, size = binary.Varint(b); size <= 0 {
			return nil, errDamaged
		}
		b = b[size:]
	}
	return b, nil
}

// setAt writes a cell whose first number is stamp, unless the table has one with a greater.
func (c *Cache) setAt(ctx context.Context, at repository.Address, cell repository.Cell, stamp int64, ttl time.Duration) error {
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
	if err != nil && (ctx.Err() != nil || errors.Is(err, repository.ErrNewerFormat)) {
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
