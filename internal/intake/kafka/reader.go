package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// maxUnstored bounds a partition's submissions in flight. The pipeline bounds their bytes.
const maxUnstored = 64

// ownedPartition is a partition that is assigned to this member, with its progress.
type ownedPartition struct {
	wire.Partition

	mu   sync.Mutex
	done position // every record before it is stored or a dead letter
	end  int64
	held *wire.Range // what the log held when the partition stopped, if it has
}

func (p *ownedPartition) progress() position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.done
}

func (p *ownedPartition) stop(held wire.Range) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = &held
}

func (p *ownedPartition) status() PartitionStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	offset := max(0, p.done.offset)
	unread := offset
	if p.held != nil { // the offset may be past the end, or of another log
		unread = p.held.First
	}
	return PartitionStatus{p.Topic, p.Index, offset, p.end, max(0, p.end-unread)}
}

func (p *ownedPartition) advance(done position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done = done
}

func (p *ownedPartition) sawEnd(end int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.end = max(p.end, end)
}

// submission is a run of a partition's records, up to next, that the pipeline has been given.
type submission struct {
	receipt *ingest.Receipt
	next    position
}

// reader fetches one partition, ahead of the writes.
type reader struct {
	*generation
	owned    *ownedPartition
	draining context.Context // ends after the reading has, so that submitted events can still be stored
	next     position        // to fetch
	checked  bool            // next is known to lie in the log
	refused  bool            // a broker has refused to fetch from next
	epoch    int32           // the leader epoch of the last batch that was fetched
	unstored chan submission
}

// consume reads a partition until owning ends, and waits for its events to be stored until draining ends.
func (g *generation) consume(owning, draining context.Context, owned *ownedPartition) {
	r := &reader{generation: g, owned: owned, draining: draining, epoch: wire.NoEpoch, unstored: make(chan submission, maxUnstored)}
	r.next = owned.progress()
	var follower sync.WaitGroup
	follower.Go(r.followWrites)
	defer follower.Wait()
	defer close(r.unstored)

	subject := owned.String()
	defer g.problems.forget(subject)
	var lost lostOffsets
	step := func() error {
		if err := r.step(owning); err != nil && !errors.As(err, &lost) {
			return fmt.Errorf("%s is held at offset %d: %w", owned, max(0, r.next.offset), err)
		}
		return nil
	}
	for g.keepTrying(owning, subject, step) {
		if lost != (lostOffsets{}) {
			owned.stop(lost.held)
			g.problems.report(subject, lost)
			<-owning.Done()
			return
		}
	}
}

// followWrites advances the partition's progress in the order of the log, so it never passes a record that is not stored.
func (r *reader) followWrites() {
	var err error
	for s := range r.unstored {
		if err == nil && s.receipt != nil {
			err = s.receipt.Wait(r.draining)
		}
		if err == nil {
			r.owned.advance(s.next)
		}
	}
}

// moveTo continues at next. Each record before it is a dead letter, is covered by receipt, or is skipped on purpose.
func (r *reader) moveTo(next position, receipt *ingest.Receipt) {
	r.next = next
	r.unstored <- submission{receipt, next}
}

// step makes one fetch and hands its records on.
func (r *reader) step(ctx context.Context) error {
	if !r.checked {
		if err := r.checkPosition(ctx); err != nil {
			return err
		}
	}
	// A response that is admitted after ctx has ended never releases its memory. That is harmless: the generation is over.
	var admitted atomic.Int64
	defer func() { r.memory.Release(admitted.Load()) }()
	response, err := r.wire.Fetch(ctx, r.owned.Partition, r.next.offset, r.fetchBytes, func(bytes int64) error {
		bytes = min(bytes, fetchedBytes)
		if err := r.memory.Acquire(ctx, bytes); err != nil {
			return err
		}
		admitted.Store(bytes)
		return nil
	})
	if errors.Is(err, kafkago.OffsetOutOfRange) {
		r.checked = false
		r.refused = true
		return cmp.Or(r.checkPosition(ctx), err)
	}
	if err != nil {
		return err
	}
	r.history.markRead(r.owned.Partition)
	r.owned.sawEnd(response.HighWatermark)
	if len(response.RecordBatches) == 0 {
		return nil
	}
	r.epoch = max(r.epoch, wire.LastEpoch(response))
	select {
	case c := <-r.classifiers:
		defer func() { r.classifiers <- c }()
		return c.classify(ctx, r, response)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkPosition makes sure that the log still holds the next record, or returns lostOffsets.
func (r *reader) checkPosition(ctx context.Context) error {
	p := r.owned.Partition
	held, err := r.wire.Range(ctx, p)
	if err != nil {
		return err
	}
	r.owned.sawEnd(held.End)
	if r.next.isNewerFormat() {
		return lostOffsets{p, r.next, held}
	}
	if r.next == noPosition {
		if err := r.checkLogExists(ctx); err != nil {
			return err
		}
		if held.First > 0 {
			r.log.Warn("the group has no offset here, so it starts at the oldest record that is left",
				"topic", p.Topic, "partition", p.Index, "offset", held.First)
		}
		r.moveTo(positionIn(p, held.First), nil)
	}
	if !r.next.isIn(p) || r.next.offset < held.First || r.next.offset > held.End {
		if held, err = r.wire.ConfirmedRange(ctx, p); err != nil {
			return fmt.Errorf("a broker lacks that offset, and may be out of date: %w", err)
		}
	}
	truncated := r.next.offset > held.End
	if r.refused && !truncated && r.next.offset >= held.First {
		if truncated, err = r.wire.WasTruncated(ctx, p, r.next.offset, r.epoch); err != nil {
			return fmt.Errorf("asking whether the log was cut short: %w", err)
		}
	}
	if truncated {
		r.moveTo(position{r.next.offset, vanishedLog}, nil)
	}
	if !r.next.isIn(p) || r.next.offset < held.First {
		lost := lostOffsets{p, r.next, held}
		if !r.history.acceptsLoss(p) {
			return lost
		}
		r.log.Warn("going on without lost records, as the operator asked",
			"topic", p.Topic, "partition", p.Index, "lost", lost.what(), "offset", held.First)
		r.moveTo(positionIn(p, held.First), nil)
	}
	r.checked = true
	r.refused = false
	return nil
}

// checkLogExists fails if the topic was recreated after this member joined. The group's offset went with the old topic,
// and a start from the first record would overwrite what the history knows of it.
func (r *reader) checkLogExists(ctx context.Context) error {
	found, err := r.wire.Describe(ctx, r.owned.Topic)
	if _, exists := found.Leaders[r.owned.Partition]; err == nil && !exists {
		return errors.New("its topic has been deleted")
	}
	return err
}

// chunkBytes is how much a classifier gathers before it submits it.
const chunkBytes = 1 << 20

// decoder reads a record as an event. Consuming and replaying share it, so both derive the same id.
type decoder struct {
	events *events.Decoder
	place  []byte
}

func newDecoder(fields events.Fields) decoder { return decoder{events: events.NewDecoder(fields)} }

func (d *decoder) decode(source wire.TopicPartition, r *wire.Record) (events.Event, error) {
	if r.Skipped != nil {
		return events.Event{}, r.Skipped
	}
	// Stored ids derive from this form, so it must never change.
	d.place = append(append(d.place[:0], source.Topic...), '/')
	d.place = append(strconv.AppendInt(d.place, int64(source.Index), 10), '/')
	d.place = strconv.AppendInt(d.place, r.Offset, 10)
	return d.events.Decode(r.Value, events.Origin{UserID: string(r.Key), Time: r.Time, Place: d.place})
}

// classifier splits a fetch into events and dead letters. All partitions share a few, which bounds the memory for unpacking.
type classifier struct {
	unpacker wire.Unpacker
	decoder
	good  []events.Event
	bad   []message
	bytes int
}

// classify submits the records of a fetch, and moves r past those that it has submitted.
func (c *classifier) classify(ctx context.Context, r *reader, response *wire.Fetched) error {
	source := r.owned.TopicPartition
	erased, err := r.erased(ctx)
	if err != nil {
		return err
	}
	var flushErr error
	reached := r.next.offset
	next, err := c.unpacker.Unpack(response, r.next.offset, func(rec *wire.Record) error {
		if event, reason := c.decode(source, rec); reason == nil {
			c.good = append(c.good, event)
			c.bytes += ingest.Size(&event)
		} else if erased.Len() > 0 && c.ownerOf(rec, time.Time{}).isErased(erased) {
			r.dropped.Add(1)
		} else {
			c.bad = append(c.bad, letterFor(source, rec, reason))
			c.bytes += c.bad[len(c.bad)-1].size()
		}
		reached = rec.Offset + 1
		if c.bytes >= chunkBytes {
			flushErr = c.flush(ctx, r, reached)
		}
		return flushErr
	})
	if flushErr != nil {
		return flushErr
	}
	// The records before a corrupt batch are sound.
	return cmp.Or(c.flush(ctx, r, max(next, reached)), err)
}

// flush writes the dead letters first. While that fails the partition waits, and no event is submitted twice.
func (c *classifier) flush(ctx context.Context, r *reader, next int64) error {
	defer func() {
		clear(c.good)
		c.good, c.bad, c.bytes = c.good[:0], nil, 0
	}()
	if err := ctx.Err(); err != nil {
		return err
	}
	// A chunk that has been started is finished during the drain, so that a rebalance does not repeat its dead letters.
	if err := r.writeLetters(r.draining, c.bad); err != nil {
		return fmt.Errorf("a bad record cannot reach the dead-letter topic: %w", err)
	}
	r.deadLetters.Add(int64(len(c.bad)))
	receipt, err := r.pipeline.Submit(r.draining, c.good)
	if err != nil {
		return err
	}
	r.moveTo(positionIn(r.owned.Partition, next), receipt)
	return nil
}
