package composite

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// writeGrace, plus twice what the old store took, is how much longer a write waits for the new store before it records a debt.
const writeGrace = 150 * time.Millisecond

// Put writes to the stores that the plan names, at the same time.
func (s *Store) Put(ctx context.Context, batch driver.Batch) error {
	return s.options.Router.Attempt(ctx, func(ctx context.Context, plan Plan) error {
		switch {
		case !plan.WriteNew:
			return s.put(ctx, Old, batch)
		case !plan.WriteOld:
			return s.put(ctx, New, batch)
		case plan.Owe && len(batch.Remove) == 0: // debt is paid by copying, which removes nothing
			return s.putOrOwe(ctx, batch)
		default:
			second := s.startPutNew(ctx, batch)
			return errors.Join(s.put(ctx, Old, batch), <-second)
		}
	})
}

func (s *Store) putOrOwe(ctx context.Context, batch driver.Batch) error {
	var second <-chan error
	if s.writeBreaker.closed() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		second = s.startPutNew(ctx, batch)
	}
	start := time.Now()
	if err := s.put(ctx, Old, batch); err != nil {
		return err
	}
	if second != nil {
		waiting := time.Now()
		select {
		case err := <-second:
			if err == nil {
				return nil
			}
		case <-time.After(writeGrace + 2*time.Since(start)):
		}
		s.writeBreaker.trip(time.Since(waiting))
	}
	// Debt is paid from the old store, so it is recorded only once the rows are there.
	return s.options.Ledger.Owe(ctx, batch)
}

func (s *Store) startPutNew(ctx context.Context, batch driver.Batch) <-chan error {
	result := make(chan error, 1)
	go func() { result <- s.put(ctx, New, batch) }()
	return result
}

func (s *Store) put(ctx context.Context, side Side, batch driver.Batch) error {
	start := time.Now()
	err := s.stores[side].Put(ctx, batch)
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.options.Observer.Wrote(side, time.Since(start), err)
	}
	return err
}

// breaker is a circuit breaker: while it is open, callers skip a store that has just failed or been slow.
type breaker struct{ openUntil atomic.Pointer[time.Time] }

func (b *breaker) closed() bool {
	until := b.openUntil.Load()
	return until == nil || time.Now().After(*until)
}

// trip opens the breaker for long enough that trying again wastes about a tenth of the callers' time.
func (b *breaker) trip(wasted time.Duration) {
	until := time.Now().Add(min(max(10*wasted, 250*time.Millisecond), 3*time.Second))
	b.openUntil.Store(&until)
}
