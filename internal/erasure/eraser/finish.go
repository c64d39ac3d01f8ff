package eraser

import (
	"context"
	"errors"
	"time"

	"github.com/crossfade/crossfade/internal/state/lease"
)

// Follow takes one request on until it is done, sharing the work with the trackers, and returns its last receipt.
// It stops at the first failure, which the receipt shows too. It gives the sweep only sweepFor, and returns no error then.
func (e *Eraser) Follow(ctx context.Context, id string, sweepFor time.Duration) (Receipt, error) {
	// until repeats a step while the request is at an earlier stage.
	until := func(ctx context.Context, reached func(Receipt) bool, step func(context.Context) error) error {
		for {
			receipt, err := e.load(ctx, id)
			if err != nil || reached(receipt) {
				return err
			}
			if err := step(ctx); err != nil && !isTakenOver(err) {
				return err
			}
			if err := pause(ctx); err != nil {
				return err
			}
		}
	}
	// A tracker that keeps the lease and keeps failing must not hold the caller up, and neither must a pause.
	isRemovedOrHeldUp := func(r Receipt) bool {
		for _, owed := range r.Owed() {
			if owed.Problem == "" {
				return r.Problem != ""
			}
		}
		return true
	}
	err := until(ctx, isRemovedOrHeldUp, func(ctx context.Context) error { return e.advance(ctx, id, 0) })
	if err == nil {
		sweeping, cancel := context.WithTimeout(ctx, sweepFor)
		defer cancel()
		if err = until(sweeping, func(r Receipt) bool { return r.Stage == Done || len(r.Owed()) > 0 }, func(ctx context.Context) error {
			return errors.Join(e.advance(ctx, id, 0), e.Sweep(ctx))
		}); sweeping.Err() != nil {
			err = ctx.Err()
		}
	}
	receipt, getErr := e.Get(ctx, id)
	return receipt, errors.Join(err, getErr)
}

// Finish works until every request is done, with no rest between sweeps. It stops at the first failure.
func (e *Eraser) Finish(ctx context.Context) error {
	for {
		if err := errors.Join(e.advance(ctx, "", 0), e.sweep(ctx, false)); err != nil && !isTakenOver(err) {
			return err
		}
		left, err := e.Summary(ctx)
		if err != nil || left.Owed+left.Unswept == 0 {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

func isTakenOver(err error) bool { return errors.Is(err, errChanged) || errors.Is(err, lease.ErrLost) }
