package testenv

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// recorder stands in for a test that is meant to fail.
type recorder struct {
	testing.TB
	failed  bool
	message string
}

func (r *recorder) Failed() bool { return r.failed }

func (r *recorder) Fatalf(format string, args ...any) {
	r.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAwaitReturnsSoonAfterTheConditionHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		Await(t, "a second to pass", func() bool { return time.Since(start) >= time.Second })
		if took := time.Since(start); took < time.Second || took > 1050*time.Millisecond {
			t.Errorf("the wait took %s", took)
		}
	})
}

func TestAwaitGivesUpWithTheLastError(t *testing.T) {
	for failedBefore, want := range map[bool]string{false: "gave up after 5m0s: no answer", true: "gave up after 0s: no answer"} {
		r := &recorder{TB: t, failed: failedBefore}
		synctest.Test(t, func(*testing.T) {
			var waiting sync.WaitGroup // Fatalf ends the goroutine that calls it
			waiting.Go(func() { AwaitNoError(r, func() error { return errors.New("no answer") }) })
			waiting.Wait()
		})
		if r.message != want {
			t.Errorf("the test ended with %q, want %q", r.message, want)
		}
	}
}

func TestALeakIsFoundAndNamed(t *testing.T) {
	stop := make(chan struct{})
	go func() { <-stop }()
	if err := findLeaks(0); err == nil || !strings.Contains(err.Error(), t.Name()) {
		t.Errorf("with a goroutine left, the check gave %v", err)
	}
	close(stop)
	Must(t, findLeaks(lingerTimeout))
}
