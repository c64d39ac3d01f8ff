package httpapi

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

// claim is one request's share of the bytes in flight. A POST's grows as the body arrives, so a client cannot hold room
// by announcing a body that it does not send.
type claim struct {
	room  *semaphore.Weighted
	bytes int64
}

func (c *claim) add(bytes int64) error {
	if !c.room.TryAcquire(bytes) {
		return errBusy
	}
	c.bytes += bytes
	return nil
}

// await adds bytes, and waits for room no longer than patience.
func (c *claim) await(ctx context.Context, bytes int64, patience time.Duration) bool {
	if c.add(bytes) == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if c.room.Acquire(ctx, bytes) != nil {
		return false
	}
	c.bytes += bytes
	return true
}

// resize never waits, as claims that wait for more could block each other.
func (c *claim) resize(bytes int64) bool {
	if bytes > c.bytes {
		return c.add(bytes-c.bytes) == nil
	}
	c.room.Release(c.bytes - bytes)
	c.bytes = bytes
	return true
}

func (c *claim) release() {
	c.room.Release(c.bytes)
	c.bytes = 0
}
