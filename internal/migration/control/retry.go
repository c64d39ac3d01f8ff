package control

import (
	"context"
	"errors"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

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
		if err := periodic.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}
