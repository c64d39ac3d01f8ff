package cache

import "context"

// Peek returns a key's value without loading it. Stored is also set for a value that has expired or was cleared,
// and for a load that found nothing.
func (c *Cache) Peek(ctx context.Context, key string) (value []byte, stored bool, err error) {
	if err := checkKey(key); err != nil {
		return nil, false, err
	}
	err = c.ask(ctx, tableTimeout, func(ctx context.Context) error {
		seen, err := c.readEntry(ctx, key)
		value, stored = seen.value, seen.kind != kindGone
		return err
	})
	return value, stored, err
}
