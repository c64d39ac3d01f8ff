// Package ingest is the one path by which events reach a store. It gathers submissions into writes as large
// as the store takes quickly, retries those that fail, and holds submitters back so that memory stays bounded.
package ingest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/batchsize"
	"github.com/crossfade/crossfade/internal/base/periodic"
)

const (
	// A window is the events that one worker takes from the queue. A large one lets a store group many rows by server
	// and partition.
	windowEvents = 20_000
	windowBytes  = 8 << 20
	// While the store finishes the slowest rows of one window, it has the next to work on.
	windowsInFlight = 2
	maxPendingBytes = (windowsInFlight + 1) * windowBytes
	// writeTarget is how long a write should take. The lease's heartbeats may have to wait behind it on a slow link.
	writeTarget = time.Second
)

// ErrClosed is the outcome of events that were not yet written when the pipeline closed.
var ErrClosed = errors.New("the ingest pipeline is closed")

// Writer stores valid events. Write must be safe to repeat and to call concurrently, take a batch of any size,
// and set its own deadlines, lengthened by batchsize.Extra. Every error is taken as a reason to try again.
type Writer interface {
	Write(ctx context.Context, batch []events.Event) error
}

// Pipeline feeds a Writer. It is safe for concurrent use, and keeps no order between submissions.
type Pipeline struct {
	writer   Writer
	memory   *semaphore.Weighted // bytes that may still be queued
	sizer    *batchsize.Sizer
	meter    meter
	hot      hotUsers
	lifetime context.Context // ends at Close
	end      context.CancelFunc
	workers  sync.WaitGroup

	mu     sync.Mutex
	queued *sync.Cond
	queue  []part
}

// part is a submission, or as much of one as fits a window.
type part struct {
	receipt *Receipt
	events  []events.Event
	bytes   int64
}

// New starts a pipeline, which runs until Close.
func New(w Writer, log *slog.Logger) *Pipeline {
	p := &Pipeline{writer: w, memory: semaphore.NewWeighted(maxPendingBytes), sizer: batchsize.NewSizer(writeTarget), meter: meter{log: log}}
	p.lifetime, p.end = context.WithCancel(context.Background())
	p.queued = sync.NewCond(&p.mu)
	for range windowsInFlight {
		p.workers.Go(p.work)
	}
	p.workers.Go(func() {
		periodic.Run(p.lifetime, periodic.Task{Do: p.meter.checkStall, Delay: watchEvery, Interval: watchEvery})
	})
	return p
}

// Write submits valid events and waits until they are stored.
func (p *Pipeline) Write(ctx context.Context, batch []events.Event) error {
	receipt, err := p.Submit(ctx, batch)
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}

// Submit queues valid events, and blocks while the pipeline is full. The caller may reuse batch once it returns.
// The events are retried for as long as ctx lives. After an error, here or from Wait, any of them may be stored.
func (p *Pipeline) Submit(ctx context.Context, batch []events.Event) (*Receipt, error) {
	receipt := &Receipt{wanted: ctx, meter: &p.meter, events: len(batch), done: make(chan struct{})}
	receipt.settle(0, nil) // an empty submission is done at once
	p.hot.sample(batch)
	for len(batch) > 0 {
		count, bytes := fitWindow(batch)
		if p.memory.Acquire(ctx, bytes) != nil {
			return nil, p.meter.explain(context.Cause(ctx))
		}
		if err := p.enqueue(part{receipt, slices.Clone(batch[:count]), bytes}); err != nil {
			p.memory.Release(bytes)
			return nil, err
		}
		batch = batch[count:]
	}
	return receipt, nil
}

// Close gives up on the events that are not yet written, whose receipts report ErrClosed, and waits for the
// writer's calls to return. To drain a pipeline, wait for its receipts first.
func (p *Pipeline) Close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.queued.Broadcast()
	p.workers.Wait()
}

// Size is the memory that the pipeline counts for e.
func Size(e *events.Event) int {
	return int(unsafe.Sizeof(*e)) + len(e.ID) + len(e.UserID) + len(e.Type) + len(e.Attributes.JSON())
}

// fitWindow measures the longest prefix of batch that fits in a window. Its last event may exceed the limit of bytes.
func fitWindow(batch []events.Event) (count int, bytes int64) {
	for count < min(len(batch), windowEvents) && bytes < windowBytes {
		bytes += int64(Size(&batch[count]))
		count++
	}
	return count, bytes
}

func (p *Pipeline) enqueue(next part) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return ErrClosed
	}
	p.meter.pendingBytes.Add(next.bytes)
	p.queue = append(p.queue, next)
	p.queued.Signal()
	return nil
}

// nextWindow waits for a part and takes whatever else is queued, up to a window. It returns nil once the
// pipeline is closed and empty.
func (p *Pipeline) nextWindow() []part {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.queue) == 0 && p.lifetime.Err() == nil {
		p.queued.Wait()
	}
	var window []part
	count, bytes := 0, int64(0)
	for _, next := range p.queue {
		count += len(next.events)
		bytes += next.bytes
		if window != nil && (count > windowEvents || bytes > windowBytes) {
			break
		}
		window = append(window, next)
	}
	p.queue = slices.Delete(p.queue, 0, len(window))
	return window
}

// Receipt tells when a submission is stored.
type Receipt struct {
	wanted context.Context // the submitter's
	meter  *meter
	events int
	done   chan struct{}

	mu      sync.Mutex
	settled int // events
	err     error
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
	r.settled += count
	if r.settled == r.events {
		close(r.done)
	}
}
