//go:build linux

package changing

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/driver"
)

// process is a worker that can be frozen between reading rows and acting on them, and then thawed or killed.
type process struct {
	// follows is set for a follower. A job may follow too, while it waits for changes, but is not frozen at that.
	follows bool
	// steps counts down the reads and writes until it freezes. It never does from zero.
	steps                atomic.Int64
	frozen, thawed, done chan struct{}
	thaw                 func()
	cancel               context.CancelFunc
	// losesWrites says that the writes which it holds never arrive.
	losesWrites atomic.Bool
	// leases holds a function for each lease that it has taken, which makes that expire.
	leases sync.Map
	err    error
}

// start runs work on a worker of its own.
func (s inProcess) start(follows bool, steps int, work func(context.Context, *reconcile.Worker, *process) error) *process {
	ctx, cancel := context.WithCancel(s.t.Context())
	p := &process{follows: follows, frozen: make(chan struct{}), thawed: make(chan struct{}), done: make(chan struct{}), cancel: cancel}
	p.thaw = sync.OnceFunc(func() { close(p.thawed) })
	p.steps.Store(int64(steps))
	worker := s.Worker()
	for side, store := range worker.Stores {
		worker.Stores[side] = freezingStore{store, p}
	}
	go func() {
		defer close(p.done)
		p.err = work(ctx, worker, p)
	}()
	s.t.Cleanup(p.kill)
	return p
}

// kill lets the writes that the process holds arrive, unless it loses them.
func (p *process) kill() {
	p.cancel()
	p.thaw()
	<-p.done
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// step reports whether the process was held there.
func (p *process) step(ctx context.Context) bool {
	if isFollowing := !feed.CommittedAfter(ctx).IsZero(); isFollowing != p.follows {
		return false
	}
	if p.steps.Add(-1) == 0 {
		close(p.frozen)
	}
	return p.waitIfFrozen()
}

func (p *process) waitIfFrozen() bool {
	held := isClosed(p.frozen) && !isClosed(p.thawed)
	if held {
		<-p.thawed
	}
	return held
}

type freezingStore struct {
	driver.Store
	p *process
}

func (s freezingStore) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	page, err := s.Store.Scan(ctx, span, cursor)
	if len(page.Entries) > 0 {
		s.p.step(ctx)
	}
	return page, err
}

func (s freezingStore) Put(ctx context.Context, batch driver.Batch) error {
	if s.p.step(ctx) {
		if s.p.losesWrites.Load() {
			return context.Canceled
		}
		ctx = context.WithoutCancel(ctx) // a process that wakes sends its write before it learns of anything
	}
	return s.Store.Put(ctx, batch)
}

// freezingTable keeps a frozen follower from renewing its lease.
type freezingTable struct {
	driver.Table
	p *process
}

func (t freezingTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	if ttl > 0 {
		t.p.waitIfFrozen()
		t.p.leases.Store(at, func(ctx context.Context) error {
			_, err := t.Table.Swap(ctx, at, field, next, nil, 0)
			return err
		})
	}
	return t.Table.Swap(ctx, at, field, old, next, ttl)
}
