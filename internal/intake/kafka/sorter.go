package kafka

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/ingest"
)

// chunkBytes is how much a sorter gathers before it hands it on.
const chunkBytes = 1 << 20

// decoder reads a record as an event. Consuming and replaying share it, so both derive the same id.
type decoder struct {
	events *events.Decoder
	place  []byte
}

func newDecoder(fields events.Fields) decoder { return decoder{events: events.NewDecoder(fields)} }

func (d *decoder) decode(source slot, r *record) (events.Event, error) {
	if r.skipped != nil {
		return events.Event{}, r.skipped
	}
	// Stored ids derive from this form, so it must never change.
	d.place = append(append(d.place[:0], source.topic...), '/')
	d.place = append(strconv.AppendInt(d.place, int64(source.index), 10), '/')
	d.place = strconv.AppendInt(d.place, r.offset, 10)
	return d.events.Decode(r.value, events.Origin{UserID: string(r.key), Time: r.time, Place: d.place})
}

// sorter splits a fetch into events and dead letters. The partitions share a few, which bounds what is unpacked at once.
type sorter struct {
	unpacker
	decoder
	good  []events.Event
	bad   []message
	bytes int
}

// sort hands on the records of a fetch, and moves r past those that it has handed on.
func (s *sorter) sort(ctx context.Context, r *reader, response *fetched) error {
	source := r.claim.slot()
	var flushErr error
	reached := r.next.offset
	next, err := s.unpack(response, r.next.offset, func(rec *record) error {
		if event, reason := s.decode(source, rec); reason == nil {
			s.good = append(s.good, event)
			s.bytes += ingest.Size(&event)
		} else {
			s.bad = append(s.bad, letterFor(source, rec, reason))
			s.bytes += s.bad[len(s.bad)-1].size()
		}
		if reached = rec.offset + 1; s.bytes >= chunkBytes {
			flushErr = s.flush(ctx, r, reached)
		}
		return flushErr
	})
	if flushErr != nil {
		return flushErr
	}
	// The records before a corrupt batch are sound.
	return cmp.Or(s.flush(ctx, r, max(next, reached)), err)
}

// flush writes the dead letters first: while that fails, the partition is held and no event is submitted twice.
func (s *sorter) flush(ctx context.Context, r *reader, next int64) error {
	defer s.reset()
	if err := ctx.Err(); err != nil {
		return err
	}
	// A chunk that is begun gets the time of the drain, so that a rebalance repeats no letter.
	if err := r.writeLetters(r.draining, s.bad); err != nil {
		return fmt.Errorf("a bad record cannot reach the dead-letter topic: %w", err)
	}
	r.deadLetters.Add(int64(len(s.bad)))
	receipt, err := r.pipeline.Submit(r.draining, s.good)
	if err != nil {
		return err
	}
	r.moveTo(r.claim.at(next), receipt)
	return nil
}

func (s *sorter) reset() {
	clear(s.good)
	s.good, s.bad, s.bytes = s.good[:0], nil, 0
}
