package reconcile

import (
	"context"

	"github.com/crossfade/crossfade/repository/driver"
)

// throttled is work that has no checkpoints, and obeys the throttle as a stage does.
type throttled struct {
	pacer   pacer
	portion portion
}

// step waits for its turn, and then runs do with a deadline. That is told how many rows it may read, and returns how many it did.
func (t *throttled) step(ctx context.Context, do func(ctx context.Context, allowed int) (int, error)) error {
	allowed, err := t.pacer.wait(ctx)
	if err != nil {
		return err
	}
	return runStep(ctx, func(ctx context.Context) error {
		rows, err := do(ctx, allowed)
		t.pacer.adjust(rows - allowed)
		return err
	})
}

// scan visits each window of a span. One ends with the page that gives it the number of rows.
func (t *throttled) scan(ctx context.Context, store driver.Store, span driver.Span, rows int, visit func(context.Context, window) error) error {
	for cursor := []byte(nil); ; {
		err := t.step(ctx, func(ctx context.Context, allowed int) (int, error) {
			w, err := t.portion.readWindow(ctx, store, span, cursor, min(rows, allowed))
			if err != nil {
				return 0, err
			}
			cursor = w.next
			return w.rows(), visit(ctx, w)
		})
		if err != nil || cursor == nil {
			return err
		}
	}
}
