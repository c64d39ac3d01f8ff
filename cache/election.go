package cache

import (
	"bytes"
	"context"
	"math/rand/v2"
	"time"
)

const (
	leaseField = "lease"
	leaseLife  = 5 * time.Second
)

// standForEvictor evicts while this process holds the cache's lease, and hands that back on Close.
func (c *Cache) standForEvictor() {
	at, me := c.stateAddress("evictor"), appendCell(nil, rand.Int64())
	var resign context.CancelFunc // nil unless in office
	every(c.life, 2*c.timing.round, func() {
		ctx, cancel := context.WithTimeout(c.life, tableTimeout)
		defer cancel()
		holder, err := c.table.Get(ctx, at, leaseField)
		elected := false
		if err == nil && (holder == nil || bytes.Equal(holder, me)) {
			elected, err = c.table.Swap(ctx, at, leaseField, holder, me, leaseLife)
		}
		switch {
		case err != nil:
			c.warn("the lease for eviction could not be checked", err)
		case elected && resign == nil:
			var term context.Context
			term, resign = context.WithCancel(c.life)
			c.background.Go(func() { c.evict(term) })
		case !elected && resign != nil:
			resign()
			resign = nil
		}
	})
	if resign != nil {
		resign()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = c.table.Swap(ctx, at, leaseField, me, nil, 0) // or else it runs out
	}
}
