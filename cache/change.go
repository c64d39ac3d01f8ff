package cache

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// Put stores a value, which may be empty. A ttl of zero stands for the cache's own.
func (c *Cache) Put(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	switch {
	case len(value) > MaxValueBytes:
		return ErrTooLarge
	case ttl < 0:
		return fmt.Errorf("%w: a TTL must not be negative", driver.ErrInvalid)
	}
	return c.replace(ctx, key, func(ctx context.Context, h *head, stamp int64) error {
		return c.store(ctx, h, key, entry{stamp: stamp, kind: kindOf(value), value: value}, cmp.Or(ttl, c.options.TTL))
	})
}

// Delete removes a key's value, and keeps any load that is under way, in any process, from bringing it back.
// After an error the value may still be served.
func (c *Cache) Delete(ctx context.Context, key string) error {
	return c.replace(ctx, key, func(ctx context.Context, h *head, stamp int64) error {
		gone := entry{stamp: stamp}
		if err := c.writeEntry(ctx, key, gone, 0); err != nil {
			return err
		}
		return c.journal(ctx, h, key, gone)
	})
}

// replace gives write a stamp above that of the key's entry.
func (c *Cache) replace(ctx context.Context, key string, write func(ctx context.Context, h *head, stamp int64) error) error {
	if err := checkKey(key); err != nil {
		return err
	}
	return c.ask(ctx, tableTimeout, func(ctx context.Context) error {
		seen, err := c.readEntry(ctx, key)
		if err != nil {
			return err
		}
		return write(ctx, seen.head, stampAfter(seen.stamp))
	})
}

// Clear ends every entry with one write, and then waits 0.3 s, by when all processes of this data centre have seen it.
// After an error the entries may still be served.
func (c *Cache) Clear(ctx context.Context) error {
	err := c.ask(ctx, tableTimeout, func(ctx context.Context) error {
		// The trusted copy may lack a clear that is still waiting, and which this one must beat even if its clock is behind.
		h, err := c.headSince(ctx, time.Now())
		if err != nil {
			return err
		}
		return c.writeGeneration(ctx, stampAfter(h.generation))
	})
	if err != nil {
		return err
	}
	return sleep(ctx, c.timing.trust)
}
