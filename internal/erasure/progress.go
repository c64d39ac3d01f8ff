package erasure

import (
	"context"
	"time"
)

type advancedKey struct{}

// WhileAdvancing returns a context that ends once the work has not called Advanced for as long as patience.
// Its cause is then context.DeadlineExceeded.
func WhileAdvancing(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(patience, func() { cancel(context.DeadlineExceeded) })
	return context.WithValue(ctx, advancedKey{}, func() { timer.Reset(patience) }), func() {
		timer.Stop()
		cancel(nil)
	}
}

// Advanced says that a Holder has got further, and so does not hang.
func Advanced(ctx context.Context) {
	if note, ok := ctx.Value(advancedKey{}).(func()); ok {
		note()
	}
}
