package job

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

// Handler does a stage's work on a range.
type Handler struct {
	// Handle takes the next window. If it fails, the window is read and handled again.
	Handle func(context.Context, Range, Window) (Counts, error)
	// Save, if not nil, is called after each window. It may store what the handler holds in memory, and note that in the
	// checkpoint. It reports whether the checkpoint may now be stored, which must be so once the range is done.
	Save func(context.Context, *Checkpoint) (bool, error)
}

// ErrRestart is returned by a handler to give its range up, and have the next run begin it afresh.
var ErrRestart = errors.New("the range must be scanned again")

// ownedCheckpoint is the stored checkpoint of a range that this worker has taken.
// Its compare-and-set is the fence against a worker that has lost its lease and does not know yet.
type ownedCheckpoint struct {
	mu    sync.Mutex
	doc   *document.Document[Checkpoint]
	owner string
}

func (c *ownedCheckpoint) take(ctx context.Context) error {
	return c.doc.Update(ctx, func(stored *Checkpoint) error {
		stored.Owner = c.owner
		stored.Beat++
		stored.Heard = time.Now().UTC()
		return nil
	})
}

// update fails with lease.ErrLost if another worker has taken the range.
func (c *ownedCheckpoint) update(ctx context.Context, change func(*Checkpoint)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.doc.Update(ctx, func(stored *Checkpoint) error {
		if stored.Owner != c.owner {
			return lease.ErrLost
		}
		beat := stored.Beat
		change(stored)
		stored.Beat = beat + 1
		stored.Heard = time.Now().UTC()
		return nil
	})
}

// giveUp removes this worker's name, also after an interrupt.
func (c *ownedCheckpoint) giveUp(ctx context.Context, restart bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = c.update(ctx, func(stored *Checkpoint) {
		stored.Owner, stored.Waiting = "", ""
		if restart {
			*stored = Checkpoint{}
		}
	})
}

// work takes a range from its checkpoint to its end, and releases its lease.
func (r *Runner) work(held *lease.Held, index int, doc *document.Document[Checkpoint]) error {
	defer held.Release()
	ctx := held.Context()
	c := &ownedCheckpoint{doc: doc, owner: r.owner}
	if err := r.retry(ctx, nil, c.take); err != nil {
		return held.Explain(err)
	}
	from := doc.Value
	stopBeating := periodic.Start(ctx, periodic.Task{Delay: pollEvery, Interval: pollEvery, Do: func(ctx context.Context) error {
		return c.update(ctx, func(stored *Checkpoint) { stored.Waiting = r.whyWaiting() })
	}})
	err := r.advance(ctx, index, from, c)
	stopBeating()
	if err != nil {
		c.giveUp(ctx, errors.Is(err, ErrRestart))
	}
	return held.Explain(err)
}

// advance reads, handles and saves one window after another.
func (r *Runner) advance(ctx context.Context, index int, at Checkpoint, c *ownedCheckpoint) error {
	part := r.Ranges[index]
	part.Since = r.Since
	handler := r.Handler
	if r.Open != nil {
		err := r.retry(ctx, nil, func(ctx context.Context) (err error) {
			handler, err = r.Open(ctx, index, &at)
			return err
		})
		if err != nil {
			return err
		}
	}
	at.Problem, at.Waiting = "", ""
	showProblem := func(err error) {
		_ = c.update(ctx, func(stored *Checkpoint) { stored.Problem = err.Error() })
	}
	save := func(ctx context.Context) error {
		if handler.Save != nil {
			if due, err := handler.Save(ctx, &at); err != nil || !due {
				return err
			}
		}
		return c.update(ctx, func(stored *Checkpoint) { *stored = at })
	}
	for !at.Done {
		allowed, err := r.reserve(ctx)
		if err != nil {
			return err
		}
		handleNext := func() error {
			return r.retry(ctx, showProblem, func(ctx context.Context) error {
				return r.handleWindow(ctx, part, &at, allowed, handler)
			})
		}
		if r.EachPage == nil {
			err = handleNext()
		} else {
			err = r.EachPage(ctx, handleNext)
		}
		if err == nil {
			err = r.retry(ctx, showProblem, save)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// handleWindow moves the checkpoint past the next window, if that is handled.
func (r *Runner) handleWindow(ctx context.Context, part Range, at *Checkpoint, allowed int, handler Handler) error {
	rows := allowed
	if r.EachPage != nil {
		rows = OnePage
	}
	w, err := r.readWindow(ctx, r.Stores[part.Side], part.Span, at.Cursor, rows)
	if err != nil {
		return err
	}
	counts, err := handler.Handle(ctx, part, w)
	if err != nil {
		return err
	}
	r.charge(w.Rows() - allowed)
	at.Cursor = w.next
	at.Scanned += int64(w.Rows())
	at.Counts.Add(counts)
	at.Done = w.next == nil || (part.TailRows > 0 && at.Scanned >= part.TailRows)
	return nil
}

var stepRetries = retry.Policy{First: 100 * time.Millisecond, Max: 2 * time.Second}

// retry repeats a step until it has failed for RetryFor. ShowProblem is nil unless the step moves a range on. Such steps
// share their time: while none of them succeeds, a later range gives up sooner.
func (r *Runner) retry(ctx context.Context, showProblem func(error), step func(context.Context) error) error {
	var firstFailure time.Time
	err := stepRetries.Do(ctx, func() error {
		err := runStep(ctx, step)
		if err == nil || ctx.Err() != nil || isPermanent(err) {
			return retry.Permanent(err)
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		failingFor := time.Since(firstFailure)
		if showProblem != nil {
			showProblem(err)
			r.failingSince.CompareAndSwap(nil, new(firstFailure))
			if since := r.failingSince.Load(); since != nil {
				failingFor = max(failingFor, time.Since(*since))
			}
		}
		if failingFor > cmp.Or(r.RetryFor, time.Minute) {
			return retry.Permanent(err)
		}
		return err
	})
	if err == nil && showProblem != nil {
		r.failingSince.Store(nil)
	}
	return err
}

func isPermanent(err error) bool {
	_, refused := errors.AsType[*phase.Refusal](err)
	return refused || errors.Is(err, lease.ErrLost) || errors.Is(err, ErrRestart) || errors.Is(err, driver.ErrNewerFormat)
}
