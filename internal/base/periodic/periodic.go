// Package periodic runs background work at intervals.
package periodic

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Sleep waits for d. If ctx ends first, or has ended, it returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// Task is work that is repeated. Its runs never overlap.
type Task struct {
	Do func(context.Context) error
	// Interval is the pause between the end of one run and the start of the next.
	Interval time.Duration
	// Delay is the pause before the first run.
	Delay time.Duration
	// AfterFailure replaces Interval after a run that failed, if it is longer.
	AfterFailure time.Duration
	// Report, if not nil, receives each failure that was not caused by the end of the context.
	Report func(error)
}

// Run repeats the tasks side by side. It returns once ctx has ended and they have all stopped.
func Run(ctx context.Context, tasks ...Task) {
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() { task.repeat(ctx) })
	}
	running.Wait()
}

// Start is Run in the background. Stop returns once the tasks have stopped.
func Start(ctx context.Context, tasks ...Task) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { Run(ctx, tasks...) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (t Task) repeat(ctx context.Context) {
	pause := t.Delay
	for Sleep(ctx, pause) == nil {
		pause = t.Interval
		err := t.Do(ctx)
		if err == nil || ctx.Err() != nil {
			continue
		}
		pause = max(pause, t.AfterFailure)
		if t.Report != nil {
			t.Report(err)
		}
	}
}

// Warner returns a Report that logs the failures of the named work, one a minute at most.
func Warner(log *slog.Logger, work string) func(error) {
	sometimes := rate.Sometimes{Interval: time.Minute}
	return func(err error) {
		sometimes.Do(func() { log.Warn(work+" failed and will be retried", "error", err) })
	}
}
