package cassandra

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"
)

const (
	// maxSenders bounds the batches under way for a store's long writes. A sender keeps its place until its plan is sent,
	// which wakes fewer goroutines than taking turns, and lets the server go through one plan's tokens at a time.
	maxSenders = 192
	// A write of this many rows does not wait for a place, so it is not held up by long ones.
	shortWriteRows   = 1024
	maxBytesInFlight = 8 << 20
)

// retryPauses are short: they ride out a lost connection or a slow replica, and leave an outage to the caller.
var retryPauses = []time.Duration{20 * time.Millisecond, 200 * time.Millisecond}

// send applies writes that can safely be repeated, and stops at the first that keeps failing.
func (s *Store) send(ctx context.Context, p *plan, consistency gocql.Consistency) error {
	if len(p.writes) == 0 {
		return nil
	}
	return s.use(ctx, func(session *session) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		batches := p.pack(session.batchBytes, session.router.ring().replicaSet)
		workers := min(len(batches), maxSenders)
		results := make(chan error, workers)
		w := &sending{store: s, session: session, plan: p, consistency: consistency, batches: batches}
		for range workers {
			go func() { results <- w.work(ctx) }()
		}
		// A worker that is stuck on a full socket is left behind, since the driver does not interrupt it.
		for w.sent.Load() < int64(len(batches)) {
			select {
			case err := <-results:
				if err != nil {
					return err
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
}

// sending is a send under way.
type sending struct {
	store       *Store
	session     *session
	consistency gocql.Consistency
	plan        *plan
	batches     []batch
	taken, sent atomic.Int64
}

// work is one sender, which takes a batch at a time until none is left.
func (w *sending) work(ctx context.Context) error {
	if len(w.plan.writes) > shortWriteRows {
		if err := w.store.senders.Acquire(ctx, 1); err != nil {
			return err
		}
		defer w.store.senders.Release(1)
	}
	for i := w.taken.Add(1); i <= int64(len(w.batches)); i = w.taken.Add(1) {
		if err := w.send(ctx, w.batches[i-1]); err != nil {
			return err
		}
		w.sent.Add(1)
	}
	return nil
}

func (w *sending) send(ctx context.Context, b batch) error {
	weight := min(int64(b.size), maxBytesInFlight)
	if err := w.store.inFlight.Acquire(ctx, weight); err != nil {
		return err
	}
	defer w.store.inFlight.Release(weight)

	request := newRequest(w.plan, b.writes, w.session.listedRows)
	defer request.release()
	execute := func(s *session) error { return request.execute(ctx, s, w.consistency, w.store.stamp()) }
	attempt := func() error { return w.session.carry(ctx, b.size, execute) }
	err := attempt()
	for _, pause := range retryPauses {
		if err == nil || isRefusal(err) {
			break
		}
		select {
		case <-time.After(pause):
			err = attempt()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// isRefusal reports whether the server found fault with the request itself.
func isRefusal(err error) bool {
	refusal, ok := errors.AsType[gocql.RequestError](err)
	return ok && (refusal.Code() == gocql.ErrCodeInvalid || refusal.Code() == gocql.ErrCodeUnauthorized)
}
