package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var errDown = errors.New("down")

func TestDoReturnsTheLastCallsError(t *testing.T) {
	for name, test := range map[string]struct {
		policy      Policy
		answer      func(call int) error
		calls       int
		wantFailure bool
	}{
		"success":   {Outage, func(call int) error { return map[bool]error{true: errDown}[call < 3] }, 3, false},
		"permanent": {Outage, func(int) error { return Permanent(errDown) }, 1, true},
		"time":      {Policy{First: time.Second, Max: time.Second, GiveUpAfter: 1400 * time.Millisecond}, func(int) error { return errDown }, 2, true},
		"context":   {Policy{First: time.Hour, Max: time.Hour}, func(int) error { return errDown }, 1, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			calls := 0
			err := test.policy.Do(ctx, func() error {
				calls++
				return test.answer(calls)
			})
			if calls != test.calls || errors.Is(err, errDown) != test.wantFailure || errors.Unwrap(err) != nil {
				t.Errorf("%s: %d calls, and then %#v", name, calls, err)
			}
		})
	}
}

func TestReissueDoublesTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waited []time.Duration
		err := Reissue(t.Context(), func(ctx context.Context) error {
			if len(waited) == 2 {
				return errDown
			}
			start := time.Now()
			<-ctx.Done()
			waited = append(waited, time.Since(start))
			return ctx.Err()
		})
		if !errors.Is(err, errDown) || !slices.Equal(waited, []time.Duration{firstDeadline, 2 * firstDeadline}) {
			t.Errorf("waited %v, and then %v", waited, err)
		}
	})
}
