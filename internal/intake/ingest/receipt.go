package ingest

import (
	"context"
	"sync"
)

// Receipt tells when a submission is stored.
type Receipt struct {
	wanted context.Context // the submitter's
	meter  *meter
	done   chan struct{}

	mu        sync.Mutex
	unsettled int // events
	err       error
}

func newReceipt(wanted context.Context, m *meter, count int) *Receipt {
	r := &Receipt{wanted: wanted, meter: m, done: make(chan struct{}), unsettled: count}
	if count == 0 {
		close(r.done)
	}
	return r
}

// Wait returns nil once every event of the submission is stored. It fails when ctx or the submitter's context
// ends first, or the pipeline closes; the error then wraps the store's latest error too.
func (r *Receipt) Wait(ctx context.Context) error {
	var cause error
	select {
	case <-r.done:
	case <-ctx.Done():
		cause = context.Cause(ctx)
	case <-r.wanted.Done():
		cause = context.Cause(r.wanted)
	}
	select {
	case <-r.done: // an outcome counts even if a context has ended as well
		return r.err
	default:
		return r.meter.explain(cause)
	}
}

func (r *Receipt) settle(count int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.err = err
	}
	if r.unsettled -= count; r.unsettled == 0 {
		close(r.done)
	}
}
