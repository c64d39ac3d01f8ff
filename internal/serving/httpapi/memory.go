package httpapi

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/internal/base/periodic"
)

// pollEvery is how often a request that waits for memory looks for stalled clients.
const pollEvery = 50 * time.Millisecond

// memoryPool is the memory that one kind of request shares. While a request waits for it, stalled transfers are ended.
type memoryPool struct {
	*semaphore.Weighted
	size int64

	mu      sync.Mutex
	blocked map[*transfer]struct{} // those that are waiting for their clients
}

func newMemoryPool(size int64) *memoryPool {
	return &memoryPool{Weighted: semaphore.NewWeighted(size), size: size, blocked: map[*transfer]struct{}{}}
}

// endStalled ends the transfers that are overdue. It reports whether any request that holds memory is waiting for its client.
func (p *memoryPool) endStalled() (anyBlocked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for t := range p.blocked {
		if now.After(t.due) {
			t.end()
		}
	}
	return len(p.blocked) > 0
}

// reservation is one request's share of a pool. It is not safe for concurrent use.
type reservation struct {
	pool  *memoryPool
	bytes int64
}

// try adds bytes if they are free now.
func (r *reservation) try(bytes int64) bool {
	if !r.pool.TryAcquire(bytes) {
		return false
	}
	r.bytes += bytes
	return true
}

// await queues for bytes until ctx ends. The reservation must be empty, since two that each wait for more could deadlock.
func (r *reservation) await(ctx context.Context, bytes int64) bool {
	stop := periodic.Start(ctx, periodic.Task{Delay: pollEvery, Interval: pollEvery, Do: func(context.Context) error {
		r.pool.endStalled()
		return nil
	}})
	defer stop()
	if r.pool.Acquire(ctx, bytes) != nil {
		return false
	}
	r.bytes = bytes
	return true
}

// grow adds bytes. It waits only while other requests are blocked on their clients, which may turn out to be stalled.
func (r *reservation) grow(ctx context.Context, bytes int64) bool {
	if r.try(bytes) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, stallTime+time.Second)
	defer cancel()
	for r.pool.endStalled() && periodic.Sleep(ctx, pollEvery) == nil {
		if r.try(bytes) {
			return true
		}
	}
	return r.try(bytes)
}

// shrink releases all but the given bytes.
func (r *reservation) shrink(bytes int64) {
	if bytes < r.bytes {
		r.pool.Release(r.bytes - bytes)
		r.bytes = bytes
	}
}

func (r *reservation) release() { r.shrink(0) }

// While other requests wait for memory, a client must keep up a minimum rate, and may fall behind it by stallTime.
// That rate would move the request's reserved bytes in slowestTransfer, so a small request may be very slow.
const (
	stallTime       = 5 * time.Second
	slowestTransfer = 4 * time.Minute
)

// transfer is a body on its way from or to a client, for which memory is reserved.
type transfer struct {
	held *reservation
	// setDeadline is that of the connection, in the body's direction.
	setDeadline func(time.Time) error
	behind      time.Duration

	// The pool's lock guards these.
	due   time.Time
	ended bool
}

// move runs a read or a write of the connection.
func (t *transfer) move(io func([]byte) (int, error), p []byte) (int, error) {
	pool := t.held.pool
	start := time.Now()
	pool.mu.Lock()
	t.due = start.Add(stallTime - t.behind)
	if t.held.bytes > 0 { // otherwise ending it would free nothing
		pool.blocked[t] = struct{}{}
	}
	pool.mu.Unlock()

	n, err := io(p)

	pool.mu.Lock()
	delete(pool.blocked, t)
	pool.mu.Unlock()
	earned := slowestTransfer * time.Duration(n) / time.Duration(max(t.held.bytes, 1))
	t.behind = min(max(t.behind+time.Since(start)-earned, 0), stallTime)
	return n, err
}

// end makes the read or write that is under way fail. It needs the pool's lock.
func (t *transfer) end() {
	t.ended = true
	_ = t.setDeadline(time.Unix(1, 0)) // every real connection has deadlines
}

// wasEnded reports whether the transfer was ended to free its memory.
func (t *transfer) wasEnded() bool {
	t.held.pool.mu.Lock()
	defer t.held.pool.mu.Unlock()
	return t.ended
}
