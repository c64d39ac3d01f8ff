package retry

import (
	"context"
	"time"
)

// firstDeadline is far more than a table that works takes to answer.
const firstDeadline = 3 * time.Second

// Reissue makes a call that is safe to repeat, and makes it again with twice the time whenever it gets no answer.
// A half-open connection then costs seconds and not its driver's timeout, and a slow link still gets the time it needs.
func Reissue(ctx context.Context, call func(context.Context) error) error {
	for deadline := firstDeadline; ; deadline *= 2 {
		attempt, cancel := context.WithTimeout(ctx, deadline)
		err := call(attempt)
		timedOut := attempt.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil || !timedOut {
			return err
		}
	}
}
