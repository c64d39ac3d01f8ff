package cache

import (
	"context"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/repository/driver"
)

// What an entry holds.
const (
	kindGone    = iota // the mark that a delete or an eviction leaves
	kindMissing        // the Loader found nothing
	kindBytes
	kindJSON
)

// minCellLife keeps every entry in the table, even a dead one, until no load that began before it can still end.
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

// sighting is what a read found: the zero entry if there was none.
type sighting struct {
	entry
	head *head
}

func (s sighting) isLive() bool {
	return s.kind != kindGone && s.generation >= s.head.generation && now() < s.expires
}

func (c *Cache) entryAddress(key string) driver.Address {
	return driver.Address{Family: c.family, Key: key}
}

func (c *Cache) readEntry(ctx context.Context, key string) (s sighting, err error) {
	if s.head, err = c.freshHead(ctx); err != nil {
		return s, err
	}
	cell, err := c.table.Get(ctx, c.entryAddress(key), entryField)
	if cell != nil && err == nil {
		s.value, err = readCell(cell, &s.stamp, &s.generation, &s.expires, &s.kind)
	}
	return s, err
}

func (c *Cache) writeEntry(ctx context.Context, key string, e entry, ttl time.Duration) error {
	cell := append(appendCell(nil, e.stamp, e.generation, e.expires, e.kind), e.value...)
	return c.setAt(ctx, c.entryAddress(key), driver.Cell{Field: entryField, Value: cell}, e.stamp, max(ttl, minCellLife))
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
