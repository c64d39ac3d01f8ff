package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// replayBytes is how many bytes of events a replay writes at a time. Their note then fits any topic's default limit.
const replayBytes = 4 << 20

// DeadLetter is a record that was not a valid event, with its place in its source topic.
// Key and Value are nil where the record's were null, or are not UTF-8 and so are in KeyBase64 and ValueBase64.
type DeadLetter struct {
	Reason      string    `json:"reason"`
	Topic       string    `json:"topic"`
	Partition   int32     `json:"partition"`
	Offset      int64     `json:"offset"`
	Time        time.Time `json:"time,omitzero"`
	Key         *string   `json:"key,omitzero"`
	KeyBase64   []byte    `json:"key_base64,omitzero"`
	Value       *string   `json:"value,omitzero"`
	ValueBase64 []byte    `json:"value_base64,omitzero"`
	Replayed    bool      `json:"replayed,omitzero"`
}

// ReplayResult counts the letters that a replay looked at. Those replayed earlier are in neither count.
type ReplayResult struct {
	Replayed int64 `json:"replayed"`
	StillBad int64 `json:"still_bad"`
}

// DeadLetters visits each letter once, up to the topic's current end. It leaves out replayed ones unless all is true.
func (c *Client) DeadLetters(ctx context.Context, all bool, visit func(DeadLetter) error) error {
	return c.eachLetter(ctx, func(l *letter, _ fingerprint, replayed bool) error {
		if replayed && !all {
			return nil
		}
		return visit(l.shown(replayed))
	})
}

func (l *letter) shown(replayed bool) DeadLetter {
	shown := DeadLetter{Reason: l.reason, Topic: l.source.Topic, Partition: l.source.Index, Offset: l.Offset, Time: l.Time, Replayed: replayed}
	shown.Key, shown.KeyBase64 = textOrBinary(l.Key)
	shown.Value, shown.ValueBase64 = textOrBinary(l.Value)
	return shown
}

func textOrBinary(data []byte) (*string, []byte) {
	if data == nil || !utf8.Valid(data) {
		return nil, bytes.Clone(data)
	}
	return new(string(data)), nil
}

// Replay writes the letters that are valid events under the current fields, and then notes them as replayed.
// Each gets the id that consuming its record would give, so an interrupted replay can simply be run again.
func (c *Client) Replay(ctx context.Context, pipeline *ingest.Pipeline) (ReplayResult, error) {
	var (
		result       ReplayResult
		batch        []events.Event
		fingerprints []fingerprint
		size         int
	)
	flush := func() error {
		if len(batch) == 0 {
			return nil
		}
		if err := pipeline.Write(ctx, batch); err != nil {
			return err
		}
		note := []message{noteFor(fingerprints)}
		if err := briefRetry.Do(ctx, func() error { return c.produce(ctx, c.config.DeadLetterTopic, note) }); err != nil {
			return fmt.Errorf("noting letters as replayed: %w", err)
		}
		result.Replayed += int64(len(batch))
		batch, fingerprints, size = batch[:0], fingerprints[:0], 0
		return nil
	}
	decoder := newDecoder(c.fields)
	err := c.eachLetter(ctx, func(l *letter, id fingerprint, replayed bool) error {
		if replayed {
			return nil
		}
		event, reason := decoder.decode(l.source, &l.Record)
		if reason != nil || l.foreign {
			result.StillBad++
			return nil
		}
		batch = append(batch, event)
		fingerprints = append(fingerprints, id)
		size += ingest.Size(&event)
		if size < replayBytes {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	return result, err
}

// eachLetter reads the topic twice, because a note may come after the letters that it names.
func (c *Client) eachLetter(ctx context.Context, visit func(l *letter, id fingerprint, replayed bool) error) error {
	erased, err := c.erased(ctx)
	if err != nil {
		return err
	}
	decoder := newDecoder(c.fields)
	visited := map[fingerprint]bool{}
	return c.readLetters(ctx, func(ranges map[wire.Partition]wire.Range) error {
		replayed, err := c.readNotes(ctx, ranges)
		if err != nil {
			return err
		}
		pending := partialLetters{}
		return c.scan(ctx, ranges, func(p wire.Partition, r *wire.Record) (err error) {
			if isNote(r) {
				return nil
			}
			if isPart(r) {
				if r, err = pending.add(r); r == nil {
					return err
				}
			}
			l := parseLetter(p.TopicPartition, r)
			id := l.fingerprint()
			if visited[id] || (erased.Len() > 0 && decoder.ownerOf(&l.Record, l.written).isErased(erased)) {
				return nil
			}
			visited[id] = true
			return visit(&l, id, replayed[id])
		})
	})
}

// readNotes returns the letters that were replayed. It warns of records that are gone, unless an erasure deleted them.
func (c *Client) readNotes(ctx context.Context, ranges map[wire.Partition]wire.Range) (map[fingerprint]bool, error) {
	replayed, cuts := map[fingerprint]bool{}, map[wire.Partition]int64{}
	err := c.scan(ctx, ranges, func(p wire.Partition, r *wire.Record) error {
		if err := checkFormat(r); err != nil || !isNote(r) {
			return err
		}
		if cut, isCut := parseCut(r); isCut {
			cuts[p] = max(cuts[p], cut.before)
		}
		for id := range slices.Chunk(r.Value, len(fingerprint{})) {
			replayed[fingerprint(id)] = true
		}
		return nil
	})
	for p, held := range ranges {
		if lost := held.First - cuts[p]; lost > 0 && err == nil {
			c.log.Warn("Kafka has deleted the oldest dead letters: check the topic's retention", "topic", p.Topic, "partition", p.Index, "records", lost)
		}
	}
	return replayed, err
}

// errMoved ends a scan of records that have been deleted since it began.
var errMoved = errors.New("another erasure has moved the dead letters")

// readLetters calls read with what the topic holds, and again whenever an erasure moves that meanwhile.
func (c *Client) readLetters(ctx context.Context, read func(map[wire.Partition]wire.Range) error) error {
	for {
		ranges, err := c.deadLetterRanges(ctx)
		if err != nil {
			return err
		}
		if err := read(ranges); !errors.Is(err, errMoved) {
			return err
		}
	}
}

func (c *Client) deadLetterRanges(ctx context.Context) (map[wire.Partition]wire.Range, error) {
	found, err := c.wire.Describe(ctx, c.config.DeadLetterTopic)
	if err := cmp.Or(err, found.Unusable[c.config.DeadLetterTopic]); err != nil {
		return nil, err
	}
	ranges := map[wire.Partition]wire.Range{}
	for p := range found.Leaders {
		err := briefRetry.Do(ctx, func() (err error) {
			ranges[p], err = c.wire.Range(ctx, p)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", p, err)
		}
	}
	return ranges, nil
}

// scan visits the records in the ranges, a partition at a time.
func (c *Client) scan(ctx context.Context, ranges map[wire.Partition]wire.Range, visit func(wire.Partition, *wire.Record) error) error {
	var u wire.Unpacker
	for _, p := range slices.SortedFunc(maps.Keys(ranges), func(a, b wire.Partition) int { return cmp.Compare(a.Index, b.Index) }) {
		for next, end := ranges[p].First, ranges[p].End; next < end; {
			var response *wire.Fetched
			var moved error
			err := briefRetry.Do(ctx, func() (err error) {
				response, err = c.wire.Fetch(ctx, p, next, wire.MaxFetchBytes, nil)
				if errors.Is(err, kafkago.OffsetOutOfRange) {
					if held, _ := c.wire.Range(ctx, p); held.First > next {
						moved = errMoved
						return nil
					}
				}
				if err == nil && len(response.RecordBatches) == 0 {
					err = errors.New("the broker holds back its records, perhaps for an open transaction")
				}
				return err
			})
			if err := cmp.Or(err, moved); err != nil {
				return fmt.Errorf("reading %s at offset %d: %w", p, next, err)
			}
			erasure.Advanced(ctx)
			next, err = u.Unpack(response, next, func(r *wire.Record) error {
				if r.Offset >= end {
					return nil
				}
				return visit(p, r)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
