package periodic

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestATaskPausesLongerAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		start, failure := time.Now(), errors.New("down")
		var runs []time.Duration
		var reported []error
		Run(ctx, Task{
			Delay: time.Second, Interval: 2 * time.Second, AfterFailure: 10 * time.Second,
			Report: func(err error) { reported = append(reported, err) },
			Do: func(context.Context) error {
				runs = append(runs, time.Since(start)/time.Second)
				switch len(runs) {
				case 2:
					return failure
				case 4:
					cancel()
					return ctx.Err()
				}
				return nil
			},
		})
		if !slices.Equal(runs, []time.Duration{1, 3, 13, 15}) || !slices.Equal(reported, []error{failure}) {
			t.Errorf("ran at the seconds %d and reported %v", runs, reported)
		}
	})
}

func TestNothingRunsAfterTheContextHasEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		Run(ctx, Task{Do: func(context.Context) error { t.Error("the task ran"); return nil }})
	}
}
