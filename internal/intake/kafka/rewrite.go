package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// Kafka deletes only the start of a partition. So an erasure appends a copy of each record that stays, and then deletes
// all that it has read. Readers heed neither order nor repeats, so a kill, a tracker or a second erasure cannot spoil that.

// segmentAge is Kafka's default for segment.ms. A write to an older segment file starts a new one.
const segmentAge = 7 * 24 * time.Hour

// stock is what the topic held at one moment.
type stock struct {
	ranges map[wire.Partition]wire.Range
	// A letter that lacks parts goes by the key of its parts.
	erased, unreadable map[fingerprint]bool
	// erasedParts has the keys of the parts of erased letters.
	erasedParts map[string]bool
	// lastErasure is the time of the last rewrite, if that removed letters.
	lastErasure time.Time
}

func (c *Client) takeStock(ctx context.Context, list *erasure.List) (found *stock, err error) {
	decoder := newDecoder(c.fields)
	judge := func(id fingerprint, o owner, partsKey string) {
		switch {
		case o.isErased(list):
			found.erased[id], found.erasedParts[partsKey] = true, true
		case o.unreadable:
			found.unreadable[id] = true
		}
	}
	err = c.readLetters(ctx, func(ranges map[wire.Partition]wire.Range) error {
		found = &stock{ranges: ranges, erased: map[fingerprint]bool{}, unreadable: map[fingerprint]bool{}, erasedParts: map[string]bool{}}
		pending := partialLetters{}
		err := c.scan(ctx, ranges, func(p wire.Partition, r *wire.Record) (err error) {
			if err := checkFormat(r); err != nil || isNote(r) {
				if cut, isCut := parseCut(r); isCut && cut.erased > 0 {
					found.lastErasure = r.Time
				} else if isCut {
					found.lastErasure = time.Time{}
				}
				return err
			}
			var partsKey string
			if isPart(r) {
				partsKey = string(r.Key)
				if r, err = pending.add(r); r == nil {
					return err
				}
			}
			l := parseLetter(p.TopicPartition, r)
			judge(l.fingerprint(), decoder.ownerOf(&l.Record, l.written), partsKey)
			return nil
		})
		for key, partial := range pending {
			if !partial.joined {
				var id fingerprint
				copy(id[:], key)
				judge(id, owner{userID: partial.recordKey(), since: partial.written.UnixMicro(), unreadable: true}, key)
			}
		}
		return err
	})
	return found, err
}

// needsRewrite also holds some time after an erasure. A broker deletes only whole files, and the copies may have gone
// to the file that holds the erased letters.
func (s *stock) needsRewrite(now time.Time) bool {
	return len(s.erased) > 0 || (!s.lastErasure.IsZero() && now.Sub(s.lastErasure) > segmentAge)
}

func (c *Client) rewrite(ctx context.Context, found *stock) error {
	for p, held := range found.ranges {
		// This deletes nothing. Without the right, each attempt would otherwise leave more copies.
		if err := c.deleteBefore(ctx, p, held.First); err != nil {
			return err
		}
	}
	for p := range found.ranges {
		if err := c.copyForward(ctx, p, found); err != nil {
			return err
		}
		if err := c.deleteBefore(ctx, p, found.ranges[p].End); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) deleteBefore(ctx context.Context, p wire.Partition, offset int64) error {
	var refusal error
	err := briefRetry.Do(ctx, func() error {
		err := c.wire.DeleteBefore(ctx, p, offset)
		if errors.Is(err, kafkago.TopicAuthorizationFailed) {
			refusal = fmt.Errorf("%w: allow this account Delete on the topic", err)
			return nil
		}
		return err
	})
	if err = errors.Join(err, refusal); err != nil {
		return fmt.Errorf("deleting erased letters from %s: %w", p, err)
	}
	return nil
}

// copyForward keeps each record in its partition, so that a reader who finds it deleted is sure to find its copy.
func (c *Client) copyForward(ctx context.Context, p wire.Partition, found *stock) error {
	var batch []message
	size := 0
	flush := func() error {
		copies := batch
		batch, size = nil, 0
		return briefRetry.Do(ctx, func() error {
			return writeOrSplit(copies, func(some []message) error { return c.produceTo(ctx, p.Topic, int(p.Index), some) })
		})
	}
	// The note goes first and alone. It has the present time, by which the broker decides to start a new file.
	batch = append(batch, cut{before: found.ranges[p].End, erased: len(found.erased)}.note())
	if err := flush(); err != nil {
		return err
	}
	copied := map[string]bool{}
	err := c.scan(ctx, map[wire.Partition]wire.Range{p: found.ranges[p]}, func(_ wire.Partition, r *wire.Record) error {
		m, identity, stays := found.copyOf(p, r)
		if !stays || copied[identity] {
			return nil
		}
		copied[identity] = true
		batch, size = append(batch, m), size+m.size()
		if size < chunkBytes {
			return nil
		}
		return flush()
	})
	if err != nil || len(batch) == 0 {
		return err
	}
	return flush()
}

// copyOf also returns what the record has in common with its repeats.
func (s *stock) copyOf(p wire.Partition, r *wire.Record) (m message, identity string, stays bool) {
	m = message{key: bytes.Clone(r.Key), value: bytes.Clone(r.Value), headers: cloneHeaders(r.Headers), time: r.Time}
	switch {
	case isNote(r):
		return m, string(r.Value), len(r.Value) > 0
	case isPart(r):
		return m, string(r.Key) + string(r.Headers[len(r.Headers)-3].Value), !s.erasedParts[string(r.Key)]
	}
	l := parseLetter(p.TopicPartition, r)
	if l.source == p.TopicPartition && l.Offset == r.Offset { // a foreign record is known by its offset, which the copy must state
		m = letterFor(l.source, r, errors.New(l.reason))
		m.time = r.Time
	}
	id := l.fingerprint()
	return m, "letter " + string(id[:]), !s.erased[id]
}

// cut is a note that names no letters. It says that the records before an offset were deleted on purpose.
type cut struct {
	before int64
	erased int
}

const cutBeforeHeader, cutErasedHeader = "crossfade-cut-before", "crossfade-cut-erased"

func (c cut) note() message {
	note := noteFor(nil)
	note.headers = append([]kafkago.Header{
		{Key: cutBeforeHeader, Value: strconv.AppendInt(nil, c.before, 10)},
		{Key: cutErasedHeader, Value: []byte(strconv.Itoa(c.erased))},
	}, note.headers...)
	return note
}

func parseCut(r *wire.Record) (cut, bool) {
	if !isNote(r) || !endsWith(r.Headers, cutBeforeHeader, cutErasedHeader, replayedHeader, formatHeader) {
		return cut{}, false
	}
	own := r.Headers[len(r.Headers)-4:]
	before, beforeErr := strconv.ParseInt(string(own[0].Value), 10, 64)
	erased, erasedErr := strconv.Atoi(string(own[1].Value))
	return cut{before, erased}, beforeErr == nil && erasedErr == nil
}
