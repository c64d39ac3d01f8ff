package cassandra

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"
)

// maxInFlight bounds the batches under way in a store. A large row counts as several.
const maxInFlight = 64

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
		workers := min(len(batches), maxInFlight)
		results := make(chan error, workers)
		var taken atomic.Int64
		for range workers {
			go func() {
				w := sender{store: s, session: session, plan: p, consistency: consistency}
				var err error
				for i := taken.Add(1); i <= int64(len(batches)) && err == nil; i = taken.Add(1) {
					err = w.send(ctx, batches[i-1])
				}
				results <- err
			}()
		}
		// A worker that is stuck on a full socket is left behind, since the driver does not interrupt it.
		for range workers {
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

// sender sends one batch at a time.
type sender struct {
	store       *Store
	session     *session
	consistency gocql.Consistency
	plan        *plan
}

func (w *sender) send(ctx context.Context, b batch) error {
	weight := min(1+int64(b.size/partitionBatchBytes), maxInFlight)
	if err := w.store.inFlight.Acquire(ctx, weight); err != nil {
		return err
	}
	defer w.store.inFlight.Release(weight)

	binder := binders.Get().(*binder)
	defer binder.release()
	entries := binder.bind(w.plan, b.writes)
	err := w.attempt(ctx, entries)
	for _, pause := range retryPauses {
		if err == nil || isRefusal(err) {
			break
		}
		select {
		case <-time.After(pause):
			err = w.attempt(ctx, entries)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

func (w *sender) attempt(ctx context.Context, entries []gocql.BatchEntry) error {
	request := w.session.NewBatch(gocql.UnloggedBatch).WithContext(ctx).WithTimestamp(w.store.stamp())
	request.Entries, request.Cons = entries, w.consistency
	return w.session.ExecuteBatch(request)
}

// isRefusal reports whether the server found fault with the request itself.
func isRefusal(err error) bool {
	refusal, ok := errors.AsType[gocql.RequestError](err)
	return ok && (refusal.Code() == gocql.ErrCodeInvalid || refusal.Code() == gocql.ErrCodeUnauthorized)
}
