package reconcile

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// handler does a stage's work on one span.
type handler interface {
	// handle takes the next window. If it fails it is called again with the same one.
	handle(ctx context.Context, w window) (Counts, error)
	// save stores what the handler holds in memory, notes that in c, and reports whether c may now be stored.
	save(ctx context.Context, c *checkpoint) (bool, error)
}

// handlerFunc is a handler that holds nothing.
type handlerFunc func(context.Context, window) (Counts, error)

func (f handlerFunc) handle(ctx context.Context, w window) (Counts, error) {
	return f(ctx, w)
}

func (handlerFunc) save(context.Context, *checkpoint) (bool, error) { return true, nil }

var (
	errTakenOver = errors.New("another worker has taken the range")
	// errRestart gives a span up, and has the next run begin it afresh.
	errRestart = errors.New("the range must be scanned again")
)

// claim is the ownership of a span.
type claim struct {
	mu    sync.Mutex
	doc   *checkpointDoc
	owner string
}

// update changes the stored checkpoint, and shows other workers that this one is alive.
func (c *claim) update(ctx context.Context, change func(*checkpoint)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		next := c.doc.Value
		change(&next)
		next.Owner, next.Beat, next.Heard = c.owner, c.doc.Value.Beat+1, time.Now().UTC()
		if swapped, err := c.doc.Swap(ctx, next); swapped || err != nil {
			return err
		}
		if err := c.doc.Reload(ctx); err != nil {
			return err
		}
		if c.doc.Value.Owner != c.owner { // otherwise an update that seemed to fail did land
			return errTakenOver
		}
	}
}

func (c *claim) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if c.doc.Reload(ctx) == nil && c.doc.Value.Owner == c.owner {
		released := c.doc.Value
		released.Owner, released.Waiting = "", ""
		_, _ = c.doc.Swap(ctx, released)
	}
}

// work claims a span and takes it from its checkpoint to its end.
func (s *stage) work(ctx context.Context, index int, doc *checkpointDoc) (err error) {
	at := doc.Value
	c := &claim{doc: doc, owner: s.owner}
	if err := s.retry(ctx, func(ctx context.Context) error { return c.update(ctx, func(*checkpoint) {}) }, nil); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var heartbeat sync.WaitGroup
	heartbeat.Go(func() {
		for periodic.Sleep(ctx, beatEvery) == nil {
			if err := c.update(ctx, func(stored *checkpoint) { stored.Waiting = s.pacer.reason() }); errors.Is(err, errTakenOver) {
				cancel(err)
			}
		}
	})
	err = s.advance(ctx, s.Tasks[index], at, c)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, errTakenOver) {
		err = cause
	}
	if errors.Is(err, errRestart) {
		err = errors.Join(err, c.update(ctx, func(stored *checkpoint) { *stored = checkpoint{} }))
	}
	cancel(nil)
	heartbeat.Wait()
	if err != nil {
		c.release(ctx)
	}
	return err
}

func (s *stage) advance(ctx context.Context, t task, at checkpoint, c *claim) error {
	t.Since = s.schema.Cutoff(s.Started) // no handler wants older rows
	try := func(step func(context.Context) error) error {
		err := s.retry(ctx, step, func(err error) {
			_ = c.update(ctx, func(stored *checkpoint) { stored.Problem = err.Error() })
		})
		if err == nil {
			s.failingSince.Store(nil)
		}
		return err
	}
	var h handler
	err := s.retry(ctx, func(ctx context.Context) (err error) {
		h, err = s.open(ctx, t, at)
		return err
	}, nil)
	for at.Problem, at.Waiting = "", ""; err == nil && !at.Done; {
		next, rows := at, 0
		if rows, err = s.pacer.wait(ctx); err != nil {
			break
		}
		err = try(func(ctx context.Context) error {
			w, err := s.portion.readWindow(ctx, s.Stores[t.Side], t.Span, at.Cursor, rows)
			if err != nil {
				return err
			}
			counts, err := h.handle(ctx, w)
			if err == nil {
				next.Cursor, next.Done, next.Scanned = w.next, w.next == nil, at.Scanned+int64(w.rows())
				next.Done = next.Done || (t.TailRows > 0 && next.Scanned >= t.TailRows)
				next.Counts.Add(counts)
				s.pacer.adjust(w.rows() - rows)
			}
			return err
		})
		if at = next; err == nil {
			err = try(func(ctx context.Context) error {
				if due, err := h.save(ctx, &at); err != nil || !due {
					return err
				}
				return c.update(ctx, func(stored *checkpoint) { *stored = at })
			})
		}
	}
	return err
}

// retry repeats a step until it has failed for too long. While nothing at all succeeds, later spans give up sooner.
func (s *stage) retry(ctx context.Context, step func(context.Context) error, failed func(error)) error {
	patience := cmp.Or(s.Patience, time.Minute)
	var start time.Time // of the failures
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		err := runStep(ctx, step)
		var refusal *phase.Refusal
		if err == nil || ctx.Err() != nil || errors.As(err, &refusal) || errors.Is(err, errTakenOver) || errors.Is(err, errRestart) ||
			errors.Is(err, driver.ErrNewerFormat) {
			return err
		}
		if start.IsZero() {
			start = time.Now()
		}
		since := &start
		if failed != nil {
			failed(err)
			s.failingSince.CompareAndSwap(nil, &start)
			if all := s.failingSince.Load(); all != nil && all.Before(start) {
				since = all
			}
		}
		if time.Since(*since) > patience || periodic.Sleep(ctx, pause) != nil {
			return err
		}
	}
}
