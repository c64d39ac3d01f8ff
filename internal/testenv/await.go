package testenv

import (
	"errors"
	"testing"
	"time"
)

// Timeout bounds every wait. Only a failing test waits that long.
var Timeout = 5 * time.Minute

const shortestPause, longestPause = 10 * time.Millisecond, 250 * time.Millisecond

// Await polls until a condition holds. What completes the words "waiting for".
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	notYet := errors.New("still waiting for " + what)
	AwaitNoError(t, func() error {
		t.Helper()
		if holds() {
			return nil
		}
		return notYet
	})
}

// AwaitNoError polls until check returns nil. It ends the test with the last error after Timeout, or as soon as the
// test has failed for another reason.
func AwaitNoError(t testing.TB, check func() error) {
	t.Helper()
	start := time.Now()
	for {
		asked := time.Now()
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(start)
		if t.Failed() || waited > Timeout {
			t.Fatalf("gave up after %s: %v", waited.Round(time.Second), err)
		}
		// The pause grows with the wait, which it lengthens by only 5%, and with the cost of the check.
		pause := max(shortestPause, waited/20, time.Since(asked))
		time.Sleep(min(pause, longestPause))
	}
}
