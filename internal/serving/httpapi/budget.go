package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// Limits of the reads under way. Small and large ones have a pool each, so that a small one never queues behind a large one.
const (
	smallReadsBytes = 24 << 20
	largeReadsBytes = 48 << 20
	// A read first reserves bytesPerEvent for each event of its limit. It is large once it needs more than maxSmallRead.
	bytesPerEvent = 480
	maxSmallRead  = 1 << 20
	// largeRead is a full page, with the event that overfills it and the one that shows that there are more.
	largeRead        = driver.PageBytes + 3<<20
	readQueueTimeout = 30 * time.Second
)

var (
	errTooManyReads = Problemf(http.StatusTooManyRequests, "too many reads are under way: try again shortly, or with a lower limit")
	errOutgrown     = errors.New("the read needs more memory than is free")
)

// readPools is the memory for all reads of events.
type readPools struct{ small, large *memoryPool }

// readBudget is one read's share of that memory. The stores report to it what they hold, row by row.
type readBudget struct {
	pools   readPools
	timeout time.Duration // of each attempt

	mu     sync.Mutex
	held   reservation
	used   int64
	cancel context.CancelCauseFunc // of the attempt under way, or nil between attempts
	// refused is set once the attempt has been cancelled for lack of memory.
	refused bool
}

// run calls read, which returns up to limit events and must be safe to repeat. A read that needs more memory than is free
// releases what it has and queues for more, so no request waits while it holds any. The memory stays reserved in b.held.
func (b *readBudget) run(ctx context.Context, limit int, read func(context.Context) error) error {
	for expected := int64(limit) * bytesPerEvent; ; {
		if !b.reserve(ctx, expected) {
			return cmp.Or[error](ctx.Err(), errTooManyReads)
		}
		err := b.attempt(ctx, read)
		if !b.refused {
			return err
		}
		expected = 2 * b.used
		if b.held.pool == b.pools.large {
			expected = 2 * b.held.bytes
		}
		b.held.release()
	}
}

// poolFor returns the pool for a read of that size, and how much it reserves there.
func (r readPools) poolFor(bytes int64) (*memoryPool, int64) {
	if bytes <= maxSmallRead {
		return r.small, bytes
	}
	return r.large, min(max(bytes, largeRead), r.large.size)
}

func (b *readBudget) reserve(ctx context.Context, expected int64) bool {
	var bytes int64
	b.held.pool, bytes = b.pools.poolFor(expected)
	if b.held.try(bytes) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, readQueueTimeout)
	defer cancel()
	return b.held.await(ctx, bytes)
}

func (b *readBudget) attempt(ctx context.Context, read func(context.Context) error) error {
	ctx, stop := context.WithTimeout(ctx, b.timeout)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	b.mu.Lock()
	b.used, b.refused, b.cancel = 0, false, cancel
	b.mu.Unlock()
	err := read(driver.WithBudget(ctx, b))
	b.mu.Lock()
	b.cancel = nil // a store may have left work behind, which must not change the reservation
	b.mu.Unlock()
	return err
}

func (b *readBudget) Hold(bytes int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cancel == nil || b.refused {
		return errOutgrown
	}
	b.used += int64(bytes)
	if b.used <= b.held.bytes || b.grow() {
		return nil
	}
	b.refused = true
	b.cancel(errOutgrown)
	return errOutgrown
}

func (b *readBudget) Release(bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cancel != nil {
		b.used -= int64(bytes)
	}
}

// grow extends the reservation to what is used, if that takes no waiting. A read that has the whole large pool may exceed it.
func (b *readBudget) grow() bool {
	pool, bytes := b.pools.poolFor(b.used)
	if pool == b.held.pool {
		return bytes == b.held.bytes || b.held.try(bytes-b.held.bytes)
	}
	moved := reservation{pool: pool}
	if !moved.try(bytes) {
		return false
	}
	b.held.release()
	b.held = moved
	return true
}
