package testenv

import (
	"fmt"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// lingerTimeout is how long a goroutine may outlive the last test. A driver's Close does not wait for all of its own.
const lingerTimeout = 30 * time.Second

// Main runs a package's tests and then the clean-ups of what they share. It fails if a goroutine is left after that.
func Main(m *testing.M, cleanups ...func() error) {
	code := m.Run()
	for _, cleanup := range cleanups {
		if err := cleanup(); err != nil {
			fmt.Fprintln(os.Stderr, "clean up after the tests:", err)
			code = 1
		}
	}
	if code == 0 {
		if err := findLeaks(lingerTimeout); err != nil {
			fmt.Fprintln(os.Stderr, "the tests passed, but", err)
			code = 1
		}
	}
	os.Exit(code)
}

func findLeaks(timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	for {
		err := goleak.Find() // itself waits for about half a second
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
