// Package retry repeats calls that fail or get no answer.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Policy says how a failing call is repeated. The pauses double from First up to Max, with jitter.
type Policy struct {
	First, Max time.Duration
	// GiveUpAfter ends the attempts, unless it is zero.
	GiveUpAfter time.Duration
}

// Outage is for a server that may be down for any time. Work resumes about a second after it is back.
var Outage = Policy{First: 25 * time.Millisecond, Max: time.Second}

// Pauses returns the policy's pauses, for a caller that waits for other things too.
func (p Policy) Pauses() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: p.First, MaxInterval: p.Max, Multiplier: 2, RandomizationFactor: 0.25}
}

// Do repeats call until it succeeds, its error is Permanent, the policy gives up or ctx ends.
// It returns the error of the last call, which says more than that of the context.
func (p Policy) Do(ctx context.Context, call func() error) error {
	var last error
	attempt := func() (struct{}, error) {
		last = call()
		return struct{}{}, last
	}
	_, _ = backoff.Retry(ctx, attempt, backoff.WithBackOff(p.Pauses()), backoff.WithMaxElapsedTime(p.GiveUpAfter))
	if permanent, ok := errors.AsType[*backoff.PermanentError](last); ok {
		return permanent.Err
	}
	return last
}

// Permanent marks an error that Do must return at once. It leaves nil as it is.
func Permanent(err error) error { return backoff.Permanent(err) }
