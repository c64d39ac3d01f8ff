package vanished

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// heldTable makes each write of copies wait for its result.
type heldTable struct {
	driver.Table
	results chan error
	begun   atomic.Int64
}

func (h *heldTable) Set(_ context.Context, at driver.Address, _ []driver.Cell, _ time.Duration) error {
	if at == keptListAddress {
		return nil
	}
	h.begun.Add(1)
	return <-h.results
}

func TestScatteredCopiesAreKeptConcurrently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		copies := make([]Copy, 3*parallelRows)
		for hour := range copies {
			copies[hour].Key = events.Key{Time: int64(hour) * time.Hour.Microseconds(), ID: "e", UserID: "u"}
		}
		table := &heldTable{results: make(chan error)}
		done := make(chan error)
		go func() { done <- Kept{table}.add(t.Context(), copies, 0) }()
		synctest.Wait()
		if begun := table.begun.Load(); begun != parallelRows {
			t.Errorf("%d writes are under way, want %d", begun, parallelRows)
		}
		failure := errors.New("the table is down")
		table.results <- failure
		close(table.results)
		if err := <-done; !errors.Is(err, failure) {
			t.Errorf("after a failed write, got %v", err)
		}
	})
}
