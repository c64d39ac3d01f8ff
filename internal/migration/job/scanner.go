package job

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/batchsize"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// WindowRows is how many entries are handled at once. Cassandra takes a large sorted window much faster.
	WindowRows = 20_000
	// OnePage is the number of rows that asks for windows of a single page.
	OnePage = 0
	// StepTimeout ends a transfer, or a step that makes no progress.
	StepTimeout = time.Minute

	// transferAim is how long a scan or a write should take. A healthy store manages a whole window in that time.
	transferAim = 2 * time.Second
	// windowAim is how long it should take to write a window, since a failure repeats all of it.
	windowAim = 10 * time.Second
)

// Source is a store or an old table.
type Source interface {
	Name() string
	Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error)
}

// Window is some consecutive pages of a span.
type Window struct {
	Entries  []driver.Entry
	Rejected []driver.Rejected
	// Erased is that of driver.ScanPage.
	Erased []driver.Entry
	next   []byte // the cursor that follows it, or nil at the span's end
}

// Rows counts the window's rows, rejected and erased ones included.
func (w Window) Rows() int { return len(w.Entries) + len(w.Rejected) + len(w.Erased) }

// Scanner reads and writes in batches whose size suits each server. It is safe for concurrent use.
// The zero value is ready, and is not throttled until Obey is called.
type Scanner struct {
	Pacer
	routes sync.Map // of *route, by routeName
	// writable is the bytes that would be written in windowAim at the latest speed, or zero before the first write.
	writable atomic.Int64
}

// routeName keeps servers apart, so that a slow one does not slow the others.
type routeName struct {
	store, server string
	writes        bool
}

type route struct {
	*batchsize.Sizer
	largestRow atomic.Int64 // of the latest page, in bytes
}

func (s *Scanner) route(name routeName) *route {
	known, ok := s.routes.Load(name)
	if !ok {
		known, _ = s.routes.LoadOrStore(name, &route{Sizer: batchsize.NewSizer(transferAim)})
	}
	return known.(*route)
}

// Scan visits each window of the spans, with no checkpoints or retries. A window ends with the page that gives it that
// many rows. The context that visit gets ends after StepTimeout without a transfer.
func (s *Scanner) Scan(ctx context.Context, source Source, spans []driver.Span, rows int, visit func(context.Context, Window) error) error {
	var w Window
	for len(spans) > 0 {
		err := s.Step(ctx, func(ctx context.Context, allowed int) (_ int, err error) {
			w, err = s.readWindow(ctx, source, spans[0], w.next, min(rows, allowed))
			return w.Rows(), err
		})
		if err == nil {
			err = runStep(ctx, func(ctx context.Context) error { return visit(ctx, w) })
		}
		if err != nil {
			return err
		}
		if w.next == nil {
			spans = spans[1:]
		}
	}
	return nil
}

// readWindow scans from cursor until it has about the given number of rows, or as many as can be handled in good time.
func (s *Scanner) readWindow(ctx context.Context, source Source, span driver.Span, cursor []byte, rows int) (Window, error) {
	scans := s.route(routeName{store: source.Name(), server: span.Server})
	maxBytes := scans.Bytes()
	if writable := s.writable.Load(); writable > 0 {
		maxBytes = int(min(int64(maxBytes), writable))
	}
	w := Window{next: cursor}
	size := 0
	for start := time.Now(); ; {
		span.PageBytes = min(scans.Bytes(), maxBytes)
		page, bytes, err := scans.readPage(ctx, source, span, w.next)
		if err != nil {
			return Window{}, err
		}
		size += bytes
		w = Window{append(w.Entries, page.Entries...), append(w.Rejected, page.Rejected...), append(w.Erased, page.Erased...), page.Next}
		if w.next == nil || w.Rows() >= rows || size >= min(maxBytes, driver.PageBytes) || time.Since(start) > transferAim {
			return w, nil
		}
	}
}

func (r *route) readPage(ctx context.Context, source Source, span driver.Span, cursor []byte) (page driver.ScanPage, bytes int, err error) {
	err = r.transfer(ctx, int(r.largestRow.Load()), func(ctx context.Context) (_ int, err error) {
		if page, err = source.Scan(ctx, span, cursor); err != nil {
			return 0, err
		}
		largest := 0
		for _, entries := range [][]driver.Entry{page.Entries, page.Erased} {
			for _, entry := range entries {
				bytes += entry.Size()
				largest = max(largest, entry.Size())
			}
		}
		r.largestRow.Store(int64(largest))
		if page.Next != nil { // the page was full, though a filter may have left little of it
			return max(bytes, span.PageBytes), nil
		}
		return bytes, nil
	})
	return page, bytes, err
}

// Write passes entries to write, in batches that suit the named store. It repeats a batch that fails in smaller ones.
func (s *Scanner) Write(ctx context.Context, store string, entries []driver.Entry, write func(context.Context, []driver.Entry) error) error {
	writes := s.route(routeName{store: store, writes: true})
	written := 0
	for start := time.Now(); len(entries) > 0; {
		rows, bytes := batchsize.Fit(entries, writes.Bytes(), func(entry *driver.Entry) int { return entry.Size() })
		err := writes.transfer(ctx, entries[0].Size(), func(ctx context.Context) (int, error) {
			return bytes, write(ctx, entries[:rows])
		})
		switch {
		case err == nil:
			entries = entries[rows:]
			written += bytes
			s.writable.Store(max(int64(float64(written)*float64(windowAim)/float64(time.Since(start)+1)), batchsize.Smallest))
		case rows == 1 || bytes <= batchsize.Smallest || ctx.Err() != nil: // a smaller write would do no better
			s.writable.Store(batchsize.Smallest)
			return err
		}
	}
	return nil
}

var errStepTimeout = fmt.Errorf("no progress for %s: %w", StepTimeout, context.DeadlineExceeded)

// stepTimer ends a step that makes no progress. It stands still during transfers, which have deadlines of their own.
type stepTimer struct {
	mu        sync.Mutex
	timer     *time.Timer
	transfers int
}

type stepTimerKey struct{}

// runStep gives do StepTimeout, counted anew after each transfer. Over a slow link a step may thus take any time.
func runStep(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	t := &stepTimer{timer: time.AfterFunc(StepTimeout, func() { cancel(errStepTimeout) })}
	defer t.timer.Stop()
	err := do(context.WithValue(ctx, stepTimerKey{}, t))
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errStepTimeout) {
		return fmt.Errorf("%w (%s)", errStepTimeout, err.Error()) // it must not pass for an interrupt
	}
	return err
}

// transfer is Sizer.Do with a deadline, which begins once the transfer has its turn.
func (r *route) transfer(ctx context.Context, item int, move func(context.Context) (int, error)) error {
	if t, inStep := ctx.Value(stepTimerKey{}).(*stepTimer); inStep {
		t.addTransfers(1)
		defer t.addTransfers(-1)
	}
	return r.Do(ctx, item, func(ctx context.Context) (int, error) {
		ctx, cancel := context.WithTimeout(ctx, StepTimeout)
		defer cancel()
		return move(ctx)
	})
}

func (t *stepTimer) addTransfers(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.transfers += n
	if t.transfers > 0 {
		t.timer.Stop()
	} else {
		t.timer.Reset(StepTimeout)
	}
}
