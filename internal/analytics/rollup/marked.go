package rollup

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// backlogEntries is a size of batch that ingest reaches only when events are waiting for it.
	backlogEntries = 3000
	// A smaller batch that takes over slowWrite shows that the store or its link has nothing to spare, for slowFor.
	slowWrite = 500 * time.Millisecond
	slowFor   = 5 * time.Second
)

// Marked is a store whose writes succeed only once they are marked.
type Marked struct {
	driver.ReadWriter
	Marker *Marker

	writing   atomic.Int64 // large batches under way
	busyUntil atomic.Pointer[time.Time]
}

// Put stores the batch between its intent and its mark.
func (s *Marked) Put(ctx context.Context, batch driver.Batch) error {
	if len(batch.Entries) >= backlogEntries {
		s.writing.Add(1)
		defer func(start time.Time) {
			s.busyUntil.Store(new(time.Now().Add(min(time.Since(start), time.Second))))
			s.writing.Add(-1)
		}(time.Now())
	} else {
		defer func(start time.Time) {
			if time.Since(start) > slowWrite {
				s.busyUntil.Store(new(time.Now().Add(slowFor)))
			}
		}(time.Now())
	}
	return s.Marker.Around(ctx, batch.Entries, func(ctx context.Context) error { return s.ReadWriter.Put(ctx, batch) })
}

// Busy reports whether a backlog is being written, or writes are slow.
func (s *Marked) Busy() bool {
	until := s.busyUntil.Load()
	return s.writing.Load() > 0 || (until != nil && time.Now().Before(*until))
}
