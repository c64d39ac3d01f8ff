package reconcile

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/batchsize"
)

const stepTimeout = time.Minute

var errStepTimeout = fmt.Errorf("no progress for %s: %w", stepTimeout, context.DeadlineExceeded)

// stepTimer ends a step that makes no progress. It stands still during transfers, which have deadlines of their own.
type stepTimer struct {
	mu        sync.Mutex
	timer     *time.Timer
	transfers int
}

type stepTimerKey struct{}

// runStep gives do stepTimeout, counted anew after each transfer. Over a slow link a step may thus take any time.
func runStep(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	t := &stepTimer{timer: time.AfterFunc(stepTimeout, func() { cancel(errStepTimeout) })}
	defer t.timer.Stop()
	err := do(context.WithValue(ctx, stepTimerKey{}, t))
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errStepTimeout) {
		return fmt.Errorf("%w (%s)", errStepTimeout, err.Error()) // it must not pass for an interrupt
	}
	return err
}

// transfer is Sizer.Do with a deadline, which begins once the transfer has its turn.
func transfer(ctx context.Context, sizer *batchsize.Sizer, item int, move func(context.Context) (int, error)) error {
	if t, inStep := ctx.Value(stepTimerKey{}).(*stepTimer); inStep {
		t.addTransfers(1)
		defer t.addTransfers(-1)
	}
	return sizer.Do(ctx, item, func(ctx context.Context) (int, error) {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		return move(ctx)
	})
}

func (t *stepTimer) addTransfers(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.transfers += n
	if t.transfers > 0 {
		t.timer.Stop()
	} else {
		t.timer.Reset(stepTimeout)
	}
}
