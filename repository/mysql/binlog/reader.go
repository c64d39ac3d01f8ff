package binlog

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// nextWait is how long Next waits for news.
	nextWait = 500 * time.Millisecond
	// maxQueued is how many batches are read ahead.
	maxQueued = 2
	// maxEvents ends a batch.
	maxEvents = 1000
	// maxSamples is how many ends of the log a reader remembers while it works off a backlog.
	maxSamples = 1024
)

// reader is a driver.LogReader: the batches that wait between a follower and its caller.
type reader struct {
	stop    context.CancelFunc
	stopped chan struct{}
	news    chan struct{} // Next may have something to return
	room    chan struct{} // push may go on

	mu sync.Mutex
	// queue ends in the batch that is being filled. That has the latest position, even when it is empty.
	queue    []driver.LogBatch
	bytes    int       // of the last batch
	at       place     // of the last batch, or zero if that is of no use in comparing
	samples  []sample  // that lie after at, oldest first
	returned time.Time // the last CaughtUp that Next gave
	err      error
}

// sample is a place before which lies all that the primary had logged by some time.
type sample struct {
	time time.Time
	end  place
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (r *reader) last() *driver.LogBatch { return &r.queue[len(r.queue)-1] }

// push adds to the last batch, or starts another. It waits while the queue is full.
func (r *reader) push(ctx context.Context, more driver.LogBatch, at place) error {
	size := 0
	for i := range more.Changes {
		size += changeSize(&more.Changes[i])
	}
	for !r.tryPush(more, size, at) {
		select {
		case <-r.room:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func changeSize(c *driver.RowChange) int {
	size := 96
	for _, row := range [...]*driver.Row{c.Before, c.After} {
		if row != nil {
			size += row.Size()
		}
	}
	if c.Rejected != nil {
		size += len(c.Rejected.Row) + len(c.Rejected.Cause)
	}
	return size
}

func (r *reader) tryPush(more driver.LogBatch, size int, at place) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.last(); len(more.Changes) > 0 && (len(last.Events) > 0 || r.bytes >= driver.PageBytes) || len(last.Events) >= maxEvents {
		if len(r.queue) >= maxQueued {
			return false
		}
		r.queue, r.bytes = append(r.queue, driver.LogBatch{CaughtUp: last.CaughtUp}), 0
	}
	last := r.last()
	last.Changes, last.Unfollowable, last.Next = append(last.Changes, more.Changes...), more.Unfollowable, more.Next
	for _, e := range more.Events {
		last.Events = appendEvent(last.Events, e)
	}
	r.bytes, r.at = r.bytes+size, at
	r.catchUp()
	return true
}

// note adds a sample. In a long backlog, every other one is forgotten.
func (r *reader) note(s sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.samples) >= maxSamples {
		for i := range maxSamples / 2 {
			r.samples[i] = r.samples[2*i]
		}
		r.samples = r.samples[:maxSamples/2]
	}
	r.samples = append(r.samples, s)
	r.catchUp()
}

// forget drops what was known of a log that has been lost.
func (r *reader) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.at, r.samples = place{}, nil
}

// catchUp passes the samples that have been reached, and wakes Next if there is news.
func (r *reader) catchUp() {
	for len(r.samples) > 0 && r.at.Server == r.samples[0].end.Server && r.at.compare(r.samples[0].end) >= 0 {
		r.last().CaughtUp, r.samples = r.samples[0].time, r.samples[1:]
	}
	if r.hasNews() {
		signal(r.news)
	}
}

func (r *reader) hasNews() bool {
	first := &r.queue[0]
	return len(first.Changes) > 0 || len(first.Events) > 0 || first.CaughtUp.After(r.returned)
}

// Next also returns as soon as CaughtUp has advanced.
func (r *reader) Next(ctx context.Context) (driver.LogBatch, error) {
	timer := time.NewTimer(nextWait)
	defer timer.Stop()
	for waited := false; ; {
		if batch, ok, err := r.take(waited); ok || err != nil {
			return batch, err
		}
		select {
		case <-r.news:
		case <-r.stopped:
		case <-timer.C:
			waited = true
		case <-ctx.Done():
			return driver.LogBatch{}, ctx.Err()
		}
	}
}

// take returns the first batch if it has news, or else any failure, or else an empty batch if that will do.
func (r *reader) take(evenEmpty bool) (batch driver.LogBatch, ok bool, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.hasNews() && (r.err != nil || !evenEmpty) {
		return batch, false, r.err
	}
	batch = r.queue[0]
	if len(r.queue) > 1 {
		r.queue = slices.Delete(r.queue, 0, 1)
	} else {
		r.last().Changes, r.last().Events, r.bytes = nil, nil, 0
	}
	r.returned = batch.CaughtUp
	signal(r.room)
	return batch, true, nil
}

var errClosed = errors.New("the reader of the binary log is closed")

// Close hangs up, and waits for the reader's goroutines.
func (r *reader) Close() error {
	r.stop()
	<-r.stopped
	return nil
}
