package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/intake/ingest"
)

// maxUnstored bounds a partition's submissions in flight. The pipeline bounds their bytes.
const maxUnstored = 64

// claim is a partition that this member owns.
type claim struct {
	partition

	mu   sync.Mutex
	done position // every record before it is stored or a dead letter
	end  int64
	held *span // what the log held when the partition stopped, if it has
}

func (c *claim) progress() position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.done
}

func (c *claim) stop(held span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = &held
}

func (c *claim) status() PartitionStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	offset := max(0, c.done.offset)
	unread := offset
	if c.held != nil { // the offset may be past the end, or of another log
		unread = c.held.first
	}
	return PartitionStatus{c.topic, c.index, offset, c.end, max(0, c.end-unread)}
}

func (c *claim) advance(done position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = done
}

func (c *claim) sawEnd(end int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end = max(c.end, end)
}

// submission stands for a partition's records up to next.
type submission struct {
	receipt *ingest.Receipt
	next    position
}

// reader fetches one partition, ahead of the writes.
type reader struct {
	*generation
	claim    *claim
	draining context.Context // outlives the reading, so that what was submitted can finish
	next     position        // to fetch
	checked  bool            // next is known to lie in the log
	refused  bool            // a broker has said that it does not
	epoch    int32           // the leader epoch of the last batch that was fetched
	unstored chan submission
}

// consume reads a partition until owning ends, and follows its submissions until draining does.
func (g *generation) consume(owning, draining context.Context, claim *claim) {
	r := &reader{generation: g, claim: claim, draining: draining, epoch: noEpoch, unstored: make(chan submission, maxUnstored)}
	r.next = claim.progress()
	var follower sync.WaitGroup
	follower.Go(r.followWrites)
	defer follower.Wait()
	defer close(r.unstored)

	subject := claim.String()
	defer g.board.forget(subject)
	var lost lostOffsets
	step := func() error {
		if err := r.step(owning); err != nil && !errors.As(err, &lost) {
			return fmt.Errorf("%s is held at offset %d: %w", claim, max(0, r.next.offset), err)
		}
		return nil
	}
	for g.retry(owning, subject, step) {
		if lost != (lostOffsets{}) {
			claim.stop(lost.held)
			g.board.report(subject, lost)
			<-owning.Done()
		}
	}
}

// followWrites advances the claim in the order of the log, so it never passes a record that is not stored.
func (r *reader) followWrites() {
	var err error
	for s := range r.unstored {
		if err == nil && s.receipt != nil {
			err = s.receipt.Wait(r.draining)
		}
		if err == nil {
			r.claim.advance(s.next)
		}
	}
}

// moveTo records that the records before next are dead letters, covered by receipt, or not wanted.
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
	// A response that is admitted after ctx has ended keeps its room, but nobody needs room then.
	var admitted atomic.Int64
	defer func() { r.room.Release(admitted.Load()) }()
	response, err := r.fetch(ctx, r.claim.partition, r.next.offset, r.fetchBytes, func(bytes int64) error {
		bytes = min(bytes, fetchedBytes)
		if err := r.room.Acquire(ctx, bytes); err != nil {
			return err
		}
		admitted.Store(bytes)
		return nil
	})
	if errors.Is(err, kafkago.OffsetOutOfRange) {
		r.checked, r.refused = false, true
		return cmp.Or(r.checkPosition(ctx), err)
	}
	if err != nil {
		return err
	}
	r.history.markRead(r.claim.partition)
	r.claim.sawEnd(response.HighWatermark)
	if len(response.RecordBatches) == 0 {
		return nil
	}
	r.epoch = max(r.epoch, lastEpoch(response))
	select {
	case s := <-r.sorters:
		defer func() { r.sorters <- s }()
		return s.sort(ctx, r, response)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkPosition makes sure that the log still holds the next record, or returns lostOffsets.
func (r *reader) checkPosition(ctx context.Context) error {
	p := r.claim.partition
	held, err := r.span(ctx, p)
	if err != nil {
		return err
	}
	r.claim.sawEnd(held.end)
	if r.next.newer() {
		return lostOffsets{p, r.next, held}
	}
	if r.next == nowhere {
		if held.first > 0 {
			r.log.Warn("the group has no offset here, so it starts at the oldest record that is left",
				"topic", p.topic, "partition", p.index, "offset", held.first)
		}
		r.moveTo(p.at(held.first), nil)
	}
	if !p.continues(r.next) || r.next.offset < held.first || r.next.offset > held.end {
		if held, err = r.confirmedSpan(ctx, p); err != nil {
			return fmt.Errorf("a broker lacks that offset, and may be out of date: %w", err)
		}
	}
	truncated := r.next.offset > held.end
	if r.refused && !truncated && r.next.offset >= held.first {
		if truncated, err = r.wasTruncated(ctx, p, r.next.offset, r.epoch); err != nil {
			return fmt.Errorf("asking whether the log was cut short: %w", err)
		}
	}
	if truncated {
		r.moveTo(position{r.next.offset, vanishedLog}, nil)
	}
	if !p.continues(r.next) || r.next.offset < held.first {
		lost := lostOffsets{p, r.next, held}
		if !r.history.acceptsLoss(p) {
			return lost
		}
		r.log.Warn("going on without lost records, as the operator asked",
			"topic", p.topic, "partition", p.index, "lost", lost.what(), "offset", held.first)
		r.moveTo(p.at(held.first), nil)
	}
	r.checked, r.refused = true, false
	return nil
}
