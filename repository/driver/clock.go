package driver

import (
	"context"
	"time"
)

var started = time.Now()

// Steady returns now, less any jump forward that the wall clock has made since this process began.
// Retention goes by it, so that a jump cannot make events expire.
func Steady(now time.Time) time.Time {
	if steady := started.Add(time.Since(started)).Round(0); steady.Before(now.Round(0)) {
		return steady
	}
	return now
}

// Clock is a store or a table that can tell its server's time, which is the same for every process.
type Clock interface {
	Now(ctx context.Context) (time.Time, error)
}
