package rollup

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/repository"
)

// backlogEntries is a size of batch that ingest reaches only when events are waiting for it.
const backlogEntries = 3000

// Marked is a store whose writes succeed only once they are marked.
type Marked struct {
	repository.ReadWriter
	Marker *Marker

	writing   atomic.Int64 // large batches under way
	busyUntil atomic.Pointer[time.Time]
}

// Put stores the batch between its intent and its mark.
func (s *Marked) Put(ctx context.Context, batch repository.Batch) error {
	if len(batch.Entries) >= backlogEntries {
		s.writing.Add(1)
		defer func(start time.Time) {
			s.busyUntil.Store(new(time.Now().Add(min(time.Since(start), time.Second))))
			s.writing.Add(-1)
		}(time.Now())
	}
	return s.Marker.Around(ctx, batch.Entries, func(ctx context.Context) error { return s.ReadWriter.Put(ctx, batch) })
}

// Busy reports whether a backlog is being written.
func (s *Marked) Busy() bool {
	until := s.busyUntil.Load()
	return s.writing.Load() > 0 || (until != nil && time.Now().Before(*until))
}
