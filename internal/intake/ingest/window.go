package ingest

import (
	"context"
	"slices"

	"github.com/cenkalti/backoff/v5"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/batchsize"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/base/retry"
)

func (p *Pipeline) work() {
	for window := p.nextWindow(); window != nil; window = p.nextWindow() {
		p.write(window)
	}
}

// write stores a window one batch at a time, until each of its parts is stored or no longer wanted.
func (p *Pipeline) write(window []part) {
	pauses := retry.Outage.Pauses()
	for {
		window = slices.DeleteFunc(window, p.abandon)
		if len(window) == 0 {
			return
		}
		next, rest := split(window, p.sizer.Bytes())
		if p.attempt(next, pauses) {
			window = rest
			pauses.Reset()
		}
	}
}

// attempt writes the parts once. If that works it settles them, and otherwise it pauses before it returns.
func (p *Pipeline) attempt(parts []part, pauses backoff.BackOff) (stored bool) {
	ctx, cancel := whileWanted(p.lifetime, parts)
	defer cancel()
	batch, bytes := flatten(parts)
	err := p.sizer.Do(ctx, Size(&batch[0]), func(ctx context.Context) (int, error) { return bytes, p.writer.Write(ctx, batch) })
	if err == nil {
		p.meter.succeeded(len(batch))
		for _, written := range parts {
			p.settle(written, nil)
		}
		return true
	}
	if ctx.Err() == nil {
		p.meter.failed(err)
	}
	_ = periodic.Sleep(ctx, pauses.NextBackOff())
	return false
}

// split cuts a window after limit bytes, or after its first event if that is larger. It does not change the window.
func split(window []part, limit int) (head, rest []part) {
	for i, next := range window {
		if int(next.bytes) <= limit {
			limit -= int(next.bytes)
			continue
		}
		count, bytes := batchsize.Fit(next.events, limit, Size)
		switch {
		case i > 0 && bytes > limit:
			return window[:i], window[i:]
		case count == len(next.events):
			return window[:i+1], window[i+1:]
		}
		front := part{next.receipt, next.events[:count], int64(bytes)}
		back := part{next.receipt, next.events[count:], next.bytes - front.bytes}
		return append(window[:i:i], front), append([]part{back}, window[i+1:]...)
	}
	return window, nil
}

// abandon settles a part with an error if its submitter has given up or the pipeline is closed, and reports whether it did.
func (p *Pipeline) abandon(candidate part) bool {
	cause := context.Cause(candidate.receipt.wanted)
	if p.lifetime.Err() != nil {
		cause = ErrClosed
	}
	if cause != nil {
		p.settle(candidate, p.meter.explain(cause))
	}
	return cause != nil
}

func (p *Pipeline) settle(done part, err error) {
	p.meter.pendingBytes.Add(-done.bytes)
	p.memory.Release(done.bytes)
	done.receipt.settle(len(done.events), err)
}

// whileWanted returns a context that ends when the last of the window's submitters has given up.
func whileWanted(parent context.Context, window []part) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	window = slices.Clone(window) // the goroutine may outlast the attempt, after which the window changes
	go func() {
		defer cancel()
		for _, next := range window {
			select {
			case <-next.receipt.wanted.Done():
			case <-ctx.Done():
			}
		}
	}()
	return ctx, cancel
}

// flatten gives each attempt a slice of its own, which the writer may reorder or keep.
func flatten(window []part) (batch []events.Event, bytes int) {
	batches := make([][]events.Event, len(window))
	for i := range window {
		batches[i] = window[i].events
		bytes += int(window[i].bytes)
	}
	return slices.Concat(batches...), bytes
}
