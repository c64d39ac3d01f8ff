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

// Limits of the reads under way. Small and large ones have a room each, so that a small one never queues behind a large one.
const (
	smallReadsBytes = 24 << 20
	largeReadsBytes = 48 << 20
	// A read begins with room for its limit at bytesPerEvent, and is large once it needs more than maxSmallRead.
	bytesPerEvent = 480
	maxSmallRead  = 1 << 20
	// largeRead is a full page, with the event that overfills it and the one that shows that there are more.
	largeRead       = driver.PageBytes + 3<<20
	readRoomTimeout = 30 * time.Second
)

var (
	errTooManyReads = Problemf(http.StatusTooManyRequests, "too many reads are under way: try again shortly, or with a lower limit")
	errOutgrown     = errors.New("the read needs more memory than is free")
)

// readRooms is the memory for all reads of events.
type readRooms struct{ small, large *room }

// readBudget is one request's share. The stores charge it row by row.
type readBudget struct {
	rooms readRooms

	mu     sync.Mutex
	held   claim
	used   int64
	cancel context.CancelCauseFunc // of the attempt under way, or nil between attempts
	// refused is set once the attempt has been cancelled for want of room.
	refused bool
}

// run calls read, which must be safe to repeat. A read that outgrows the free room gives up what it has and queues for
// more, so no request waits while it holds any. The room is held afterwards too, until release.
func (b *readBudget) run(ctx context.Context, expected int64, read func(context.Context) error) error {
	for {
		if !b.reserve(ctx, expected) {
			return cmp.Or[error](ctx.Err(), errTooManyReads)
		}
		err := b.attempt(ctx, read)
		if !b.refused {
			return err
		}
		if expected = 2 * b.used; b.held.room == b.rooms.large {
			expected = 2 * b.held.bytes
		}
		b.release()
	}
}

// roomFor returns where a read of that size belongs, and how much it takes there.
func (r readRooms) roomFor(bytes int64) (*room, int64) {
	if bytes <= maxSmallRead {
		return r.small, bytes
	}
	return r.large, min(max(bytes, largeRead), r.large.size)
}

func (b *readBudget) reserve(ctx context.Context, expected int64) bool {
	var bytes int64
	b.held.room, bytes = b.rooms.roomFor(expected)
	if b.held.try(bytes) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, readRoomTimeout)
	defer cancel()
	return b.held.await(ctx, bytes)
}

func (b *readBudget) attempt(ctx context.Context, read func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	b.mu.Lock()
	b.used, b.refused, b.cancel = 0, false, cancel
	b.mu.Unlock()
	err := read(driver.WithBudget(ctx, b))
	b.mu.Lock()
	b.cancel = nil // a store may have left work behind, which must not touch the claim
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

// grow makes the claim cover what is used, if that takes no waiting. A read that has all the large room may exceed it.
func (b *readBudget) grow() bool {
	room, bytes := b.rooms.roomFor(b.used)
	if room == b.held.room {
		return bytes == b.held.bytes || b.held.try(bytes-b.held.bytes)
	}
	moved := claim{room: room}
	if !moved.try(bytes) {
		return false
	}
	b.held.release()
	b.held = moved
	return true
}

func (b *readBudget) release() { b.held.release() }
