package control

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/phase"
)

// Sleep waits for a while, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// Patiently repeats a request for as long as its refusal may end by itself: trackers catch up, a dead one's lease
// runs out, or a small debt is paid.
func Patiently(ctx context.Context, request func() error) error {
	start := time.Now()
	for {
		err := request()
		var refusal *phase.Refusal
		if !errors.As(err, &refusal) {
			return err
		}
		var patience time.Duration
		if refusal.Only(phase.GateTrackers) {
			patience = 30 * time.Second
		} else if refusal.Only(phase.GateDebt, phase.GateRollout) {
			patience = 2 * phase.LeaseTime
		}
		if time.Since(start) >= patience {
			return err
		}
		if err := Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// Warner returns a function that logs the failures of some repeated work, one a minute at most.
func Warner(log *slog.Logger, work string) func(error) {
	sometimes := rate.Sometimes{Interval: time.Minute}
	return func(err error) {
		sometimes.Do(func() { log.Warn(work+" failed and will be retried", "error", err) })
	}
}
