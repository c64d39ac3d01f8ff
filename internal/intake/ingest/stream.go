package ingest

import (
	"context"

	"github.com/crossfade/crossfade/events"
)

const (
	streamBatchBytes = windowBytes / 16
	// streamAhead is how many batches may be unconfirmed. It is more than the pipeline holds, so only the pipeline slows a stream.
	streamAhead = 2 * maxPendingBytes / streamBatchBytes
)

// Stream feeds a pipeline one event at a time, without waiting for each write. It is not safe for concurrent use.
type Stream struct {
	pipeline *Pipeline
	batch    []events.Event
	bytes    int
	sent     []*Receipt
	stored   int64
}

// NewStream returns an empty stream.
func NewStream(p *Pipeline) *Stream { return &Stream{pipeline: p} }

// Stored returns how many events, from the first on, are known to be stored.
func (s *Stream) Stored() int64 { return s.stored }

// Add queues a valid event.
func (s *Stream) Add(ctx context.Context, event events.Event) error {
	s.batch = append(s.batch, event)
	s.bytes += Size(&event)
	if s.bytes < streamBatchBytes {
		return nil
	}
	return s.submit(ctx, streamAhead)
}

// Flush waits until every event is stored.
func (s *Stream) Flush(ctx context.Context) error { return s.submit(ctx, 0) }

func (s *Stream) submit(ctx context.Context, ahead int) error {
	receipt, err := s.pipeline.Submit(ctx, s.batch)
	if err != nil {
		return err
	}
	s.sent = append(s.sent, receipt)
	s.batch, s.bytes = s.batch[:0], 0
	for len(s.sent) > 0 {
		oldest := s.sent[0]
		select {
		case <-oldest.done:
		default:
			if len(s.sent) <= ahead {
				return nil
			}
		}
		if err := oldest.Wait(ctx); err != nil {
			return err
		}
		s.stored += int64(oldest.events)
		s.sent = s.sent[1:]
	}
	return nil
}
