package httpapi

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// pollEvery is how often a request that waits for room looks for stalled clients.
const pollEvery = 50 * time.Millisecond

// room is the memory that one kind of request shares. While a request waits for it, stalled transfers are ended.
type room struct {
	*semaphore.Weighted
	size int64

	mu      sync.Mutex
	blocked map[*transfer]struct{} // those that are waiting for their clients
}

func newRoom(size int64) *room {
	return &room{Weighted: semaphore.NewWeighted(size), size: size, blocked: map[*transfer]struct{}{}}
}

// endStalled ends the transfers that are overdue, and reports whether any client is holding room up.
func (r *room) endStalled() (anyBlocked bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	for t := range r.blocked {
		if now.After(t.due) {
			t.end()
		}
	}
	return len(r.blocked) > 0
}

func (r *room) endStalledUntil(ctx context.Context) {
	for pause(ctx, pollEvery) {
		r.endStalled()
	}
}

// claim is one request's share of a room. It is not safe for concurrent use.
type claim struct {
	room  *room
	bytes int64
}

// try adds bytes if they are free now.
func (c *claim) try(bytes int64) bool {
	if !c.room.TryAcquire(bytes) {
		return false
	}
	c.bytes += bytes
	return true
}

// await queues for bytes until ctx ends. The claim must be empty, as claims that wait for more could block each other.
func (c *claim) await(ctx context.Context, bytes int64) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go c.room.endStalledUntil(ctx)
	if c.room.Acquire(ctx, bytes) != nil {
		return false
	}
	c.bytes = bytes
	return true
}

// grow adds bytes. It waits only to see whether other clients have stalled, never for claims that wait themselves.
func (c *claim) grow(ctx context.Context, bytes int64) bool {
	if c.try(bytes) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, stallTime+time.Second)
	defer cancel()
	for c.room.endStalled() && pause(ctx, pollEvery) {
		if c.try(bytes) {
			return true
		}
	}
	return c.try(bytes)
}

// shrink gives up what the claim holds beyond bytes.
func (c *claim) shrink(bytes int64) {
	if bytes < c.bytes {
		c.room.Release(c.bytes - bytes)
		c.bytes = bytes
	}
}

func (c *claim) release() { c.shrink(0) }

// pause reports whether ctx has outlived it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
