package reconcile

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
)

const (
	// windowRows is how many entries are handled at once. Cassandra takes a large sorted window much faster.
	windowRows  = 20_000
	stepTimeout = time.Minute
)

// handler does a stage's work on one span.
type handler interface {
	// handle takes the next window. If it fails it is called again with the same one.
	handle(ctx context.Context, entries []repository.Entry) (Counts, error)
	// save stores what the handler holds in memory, notes that in c, and reports whether c may now be stored.
	save(ctx context.Context, c *checkpoint) (bool, error)
}

// handlerFunc is a handler that holds nothing.
type handlerFunc func(context.Context, []repository.Entry) (Counts, error)

func (f handlerFunc) handle(ctx context.Context, entries []repository.Entry) (Counts, error) {
	return f(ctx, entries)
}

func (handlerFunc) save(context.Context, *checkpoint) (bool, error) { return true, nil }

var errTakenOver = errors.New("another worker has taken the range")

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
		next.Owner, next.Beat = c.owner, c.doc.Value.Beat+1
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
		released.Owner = ""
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
		for control.Sleep(ctx, beatEvery) == nil {
			if err := c.update(ctx, func(*checkpoint) {}); errors.Is(err, errTakenOver) {
				cancel(err)
			}
		}
	})
	err = s.advance(ctx, s.Tasks[index], at, c)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, errTakenOver) {
		err = cause
	}
	cancel(nil)
	heartbeat.Wait()
	if err != nil {
		c.release(ctx)
	}
	return err
}

func (s *stage) advance(ctx context.Context, t task, at checkpoint, c *claim) error {
	try := func(step func(context.Context) error) error {
		err := s.retry(ctx, step, func(err error) {
			_ = c.update(ctx, func(stored *checkpoint) { stored.Problem = err.Error() })
		})
		if err == nil {
			s.mu.Lock()
			s.lastSuccess = time.Now()
			s.mu.Unlock()
		}
		return err
	}
	var h handler
	err := s.retry(ctx, func(ctx context.Context) (err error) {
		h, err = s.open(ctx, t, at)
		return err
	}, nil)
	for at.Problem = ""; err == nil && !at.Done; {
		next := at
		err = try(func(ctx context.Context) error {
			window, cursor, err := readWindow(ctx, s.Stores[t.Side], t.Span, at.Cursor)
			if err != nil {
				return err
			}
			counts, err := h.handle(ctx, window)
			if err == nil {
				next.Cursor, next.Done, next.Scanned = cursor, cursor == nil, at.Scanned+int64(len(window))
				next.Counts.add(counts)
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

// readWindow scans from cursor, and returns the cursor that follows the window.
func readWindow(ctx context.Context, store repository.Store, span repository.Span, cursor []byte) (window []repository.Entry, next []byte, err error) {
	for start, size := time.Now(), 0; ; {
		page, err := store.Scan(ctx, span, cursor)
		if err != nil {
			return nil, nil, err
		}
		for _, entry := range page.Entries {
			size += len(entry.Attributes.JSON())
		}
		window, cursor = append(window, page.Entries...), page.Next
		if cursor == nil || len(window) >= windowRows || size >= repository.PageBytes || time.Since(start) > 2*time.Second {
			return window, cursor, nil
		}
	}
}

// retry repeats a step until it has failed for too long. While nothing at all succeeds, later spans give up sooner.
func (s *stage) retry(ctx context.Context, step func(context.Context) error, failed func(error)) error {
	patience, start := cmp.Or(s.Patience, time.Minute), time.Now()
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		stepCtx, cancel := context.WithTimeout(ctx, stepTimeout)
		err := step(stepCtx)
		cancel()
		var refusal *phase.Refusal
		if err == nil || ctx.Err() != nil || errors.As(err, &refusal) || errors.Is(err, errTakenOver) || errors.Is(err, repository.ErrNewerFormat) {
			return err
		}
		if failed != nil {
			failed(err)
		}
		s.mu.Lock()
		stalled := failed != nil && time.Since(s.lastSuccess) > patience
		s.mu.Unlock()
		if stalled || time.Since(start) > patience || control.Sleep(ctx, pause) != nil {
			return err
		}
	}
}
