package rollup

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/repository"
)

const (
	// backlogEntries is a size of batch that ingest reaches only when events are waiting for it.
	backlogEntries = 3000
	// maxFailedKeys bounds the keys of one index that are remembered from failed writes.
	maxFailedKeys = 100_000
)

// Marked is a store whose writes succeed only once they are marked.
type Marked struct {
	repository.ReadWriter
	Marker *Marker

	writing   atomic.Int64 // large batches under way
	busyUntil atomic.Pointer[time.Time]

	mu     sync.Mutex
	failed touches
}

// Put stores the batch, and then marks it. One that fails is left for MarkFailed.
func (s *Marked) Put(ctx context.Context, batch repository.Batch) error {
	if len(batch.Entries) >= backlogEntries {
		s.writing.Add(1)
		defer func(start time.Time) {
			s.busyUntil.Store(new(time.Now().Add(min(time.Since(start), time.Second))))
			s.writing.Add(-1)
		}(time.Now())
	}
	err := s.ReadWriter.Put(ctx, batch)
	if err == nil {
		err = s.Marker.Mark(ctx, batch.Entries)
	}
	if err != nil {
		s.remember(touchesOf(batch.Entries))
	}
	return err
}

// Busy reports whether a backlog is being written.
func (s *Marked) Busy() bool {
	until := s.busyUntil.Load()
	return s.writing.Load() > 0 || (until != nil && time.Now().Before(*until))
}

// MarkFailed marks the writes that have failed, since they may have stored events and may never be repeated.
func (s *Marked) MarkFailed(ctx context.Context) error {
	s.mu.Lock()
	failed := s.failed
	s.failed = nil
	s.mu.Unlock()
	_, err := s.Marker.doubt(ctx, failed)
	if err != nil {
		s.remember(failed)
	}
	return err
}

func (s *Marked) remember(failed touches) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed == nil {
		s.failed = touches{}
	}
	for index, keys := range failed {
		for key, list := range keys {
			if known := s.failed[index]; known[key] != nil || len(known) < maxFailedKeys {
				key = strings.Clone(key) // it may be a small part of a large event
				s.failed.add(index, key, list...)
				s.failed[index][key] = s.failed[index][key].merged()
			}
		}
	}
}

// touches is marks by the name of an index, in place of a rollup's ID.
type touches = marks

func touchesOf(entries []repository.Entry) touches {
	touched := touches{}
	for _, entry := range entries {
		if at := second(entry.Key.Time); !entry.Partition.IsHistory() {
			touched.add(entry.Partition.Index, entry.Partition.Value, span{at, at + 1})
		}
	}
	return touched
}

// Intend records entries that are about to be put or deleted, so that they are counted even if this process dies
// before it can mark them. Calling withdraw after Mark saves that work.
func (m *Marker) Intend(ctx context.Context, entries []repository.Entry) (withdraw func(), err error) {
	placed, err := m.doubt(ctx, touchesOf(entries))
	return func() { _ = placed.remove(ctx) }, err
}

func (m *Marker) doubt(ctx context.Context, touched touches) (posting, error) {
	if len(touched) == 0 {
		return posting{}, nil
	}
	placed, err := m.post(ctx, func(rollups []rollup) [lanes]marks {
		made := marks{}
		for _, r := range rollups {
			for key, list := range touched[r.Index] {
				made.add(r.ID, key, list...)
			}
		}
		return [lanes]marks{doubtLane: made}
	})
	return placed[doubtLane], err
}
