// Package lease picks the one process that does a piece of work.
//
// A lease only saves effort. A holder that was frozen may go on for a moment after another has taken over, so the work
// must be repeatable, or store its results by compare-and-set. Writers of events hold control's fencing lease instead.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// tokenFormat is the first byte of a lease's cell. The rest is random, and is only ever compared.
const tokenFormat = 1

// releaseTimeout bounds a release. If that fails, the lease expires by itself.
const releaseTimeout = 2 * time.Second

// ErrLost is the cause with which a holder's context ends when another process has taken the lease.
var ErrLost = errors.New("another process has taken over the work")

// Lease is a cell that names its holder. The table's server ends it TTL after the last renewal, so no clocks are compared.
type Lease struct {
	Table driver.Table
	At    driver.Address
	Field string
	TTL   time.Duration
}

// Named returns the lease on the work of that name.
func Named(table driver.Table, name string, ttl time.Duration) Lease {
	return Lease{Table: table, At: family.WorkLeases.Row(name), Field: "holder", TTL: ttl}
}

// IsHeld reports whether any process holds the lease.
func (l Lease) IsHeld(ctx context.Context) (bool, error) {
	holder, err := l.Table.Get(ctx, l.At, l.Field)
	return holder != nil, err
}

// Do runs work under the lease. It does nothing if another process holds that.
func (l Lease) Do(ctx context.Context, work func(context.Context) error) error {
	held, err := l.Acquire(ctx)
	if held == nil {
		return err
	}
	defer held.Release()
	return held.Explain(work(held.Context()))
}

// Held is a lease that this process has, and renews until it is released.
type Held struct {
	lease        Lease
	token        []byte
	ctx          context.Context
	cancel       context.CancelCauseFunc
	stopRenewing func()
}

// Acquire takes the lease, or returns nil if another process holds it. The caller must release it.
func (l Lease) Acquire(ctx context.Context) (*Held, error) {
	// A read costs Cassandra much less than a swap that fails.
	if isHeld, err := l.IsHeld(ctx); isHeld || err != nil {
		return nil, err
	}
	h := &Held{lease: l, token: append([]byte{tokenFormat}, rand.Text()...)}
	if taken, err := h.swap(ctx, nil, h.token, l.TTL); !taken || err != nil {
		return nil, err
	}
	h.ctx, h.cancel = context.WithCancelCause(ctx)
	h.stopRenewing = periodic.Start(h.ctx, periodic.Task{Delay: l.TTL / 4, Interval: l.TTL / 4, Do: h.renew})
	return h, nil
}

// Context ends with that of Acquire, on release, or when the lease is lost.
func (h *Held) Context() context.Context { return h.ctx }

// Explain returns ErrLost in place of the error of work that was cut short by the loss of the lease.
func (h *Held) Explain(err error) error {
	if err != nil && errors.Is(context.Cause(h.ctx), ErrLost) {
		return ErrLost
	}
	return err
}

// renew keeps the lease through an outage of the table, if nobody has taken it meanwhile.
func (h *Held) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, h.lease.TTL/2)
	defer cancel()
	kept, err := h.swap(ctx, h.token, h.token, h.lease.TTL)
	if !kept && err == nil {
		kept, err = h.swap(ctx, nil, h.token, h.lease.TTL)
	}
	if !kept && err == nil {
		h.cancel(ErrLost)
	}
	return err
}

// Release lets any process take the lease.
func (h *Held) Release() { h.ReleaseAfter(0) }

// ReleaseAfter ends the work, and keeps every process from the lease for the cooldown, without waiting for that.
// A cooldown under a second counts as none.
func (h *Held) ReleaseAfter(cooldown time.Duration) {
	h.cancel(nil)
	h.stopRenewing()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(h.ctx), releaseTimeout)
	defer cancel()
	if cooldown < time.Second {
		_, _ = h.swap(ctx, h.token, nil, 0)
	} else {
		_, _ = h.swap(ctx, h.token, h.token, cooldown)
	}
}

func (h *Held) swap(ctx context.Context, old, next []byte, ttl time.Duration) (bool, error) {
	return h.lease.Table.Swap(ctx, h.lease.At, h.lease.Field, old, next, ttl)
}
