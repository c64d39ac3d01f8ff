package cache

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
)

// What an entry holds.
const (
	kindGone    = iota // deleted or evicted
	kindMissing        // the Loader found nothing
	kindBytes
	kindJSON
)

// minCellLife keeps even a deleted or expired entry in the table, until every load that began before it has ended.
const minCellLife = time.Minute

const entryField = "entry"

// entry is a key's only cell. Of two writes to it, the greater stamp wins.
type entry struct {
	stamp      int64
	generation int64 // of the head that its writer saw
	expires    int64 // in Unix microseconds, since a table's own TTL is coarser, and may not reach as far
	kind       int64
	value      []byte
}

func kindOf(value []byte) int64 {
	if jsontext.Value(value).IsValid() {
		return kindJSON
	}
	return kindBytes
}

func (e entry) holdsValue() bool { return e.kind >= kindBytes }

// snapshot is an entry as it was read, with the head at that time. The entry is zero if the key had none.
type snapshot struct {
	entry
	head *head
}

func (s snapshot) isLive() bool {
	return s.kind != kindGone && s.generation >= s.head.generation && now() < s.expires
}

func (c *Cache) readEntry(ctx context.Context, key string) (s snapshot, err error) {
	s.head, err = c.freshHead(ctx)
	if err != nil {
		return s, err
	}
	cell, err := c.table.Get(ctx, c.family.Row(key), entryField)
	if cell != nil && err == nil {
		s.value, err = readCell(cell, &s.stamp, &s.generation, &s.expires, &s.kind)
	}
	return s, err
}

func (c *Cache) writeEntry(ctx context.Context, key string, e entry, ttl time.Duration) error {
	cell := append(appendCell(nil, e.stamp, e.generation, e.expires, e.kind), e.value...)
	return c.setAt(ctx, c.family.Row(key), driver.Cell{Field: entryField, Value: cell}, e.stamp, max(ttl, minCellLife))
}

// store writes an entry that lives for ttl from now. The journal comes first, so that no value goes uncounted.
func (c *Cache) store(ctx context.Context, h *head, key string, e entry, ttl time.Duration) error {
	e.generation, e.expires = h.generation, now()+ttl.Microseconds()
	if e.holdsValue() {
		if err := c.journal(ctx, h, key, e); err != nil {
			return err
		}
	}
	return c.writeEntry(ctx, key, e, ttl)
}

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

// Clear invalidates every entry with one write. It then waits 0.3 s, until all processes of this data centre have seen that.
// After an error the entries may still be served.
func (c *Cache) Clear(ctx context.Context) error {
	err := c.ask(ctx, tableTimeout, func(ctx context.Context) error {
		// Read the head afresh: this clear needs a greater stamp than a very recent one, even if this clock is behind.
		h, err := c.headSince(ctx, time.Now())
		if err != nil {
			return err
		}
		return c.writeGeneration(ctx, stampAfter(h.generation))
	})
	if err != nil {
		return err
	}
	return periodic.Sleep(ctx, c.timing.headAge)
}
