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

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/ingest"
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
		shown := DeadLetter{Reason: l.reason, Topic: l.source.topic, Partition: l.source.index, Offset: l.offset, Time: l.time, Replayed: replayed}
		shown.Key, shown.KeyBase64 = textOrBinary(l.key)
		shown.Value, shown.ValueBase64 = textOrBinary(l.value)
		return visit(shown)
	})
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
		result ReplayResult
		batch  []events.Event
		marks  []fingerprint
		size   int
	)
	flush := func() error {
		if len(batch) == 0 {
			return nil
		}
		if err := pipeline.Write(ctx, batch); err != nil {
			return err
		}
		if _, err := briefly(ctx, func() (struct{}, error) {
			return struct{}{}, c.produce(ctx, c.config.DeadLetterTopic, []message{noteFor(marks)})
		}); err != nil {
			return fmt.Errorf("noting letters as replayed: %w", err)
		}
		result.Replayed += int64(len(batch))
		batch, marks, size = batch[:0], marks[:0], 0
		return nil
	}
	decoder := newDecoder(c.fields)
	err := c.eachLetter(ctx, func(l *letter, mark fingerprint, replayed bool) error {
		if replayed {
			return nil
		}
		event, reason := decoder.decode(l.source, &l.record)
		if reason != nil || l.foreign {
			result.StillBad++
			return nil
		}
		batch, marks = append(batch, event), append(marks, mark)
		if size += ingest.Size(&event); size < replayBytes {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	return result, err
}

// eachLetter reads the topic twice, because a note comes after the letters that it names.
func (c *Client) eachLetter(ctx context.Context, visit func(l *letter, mark fingerprint, replayed bool) error) error {
	spans, err := c.deadLetterSpans(ctx)
	if err != nil {
		return err
	}
	type state struct{ replayed, visited bool }
	states := map[fingerprint]state{}
	err = c.scan(ctx, spans, func(_ partition, r *record) error {
		if err := checkFormat(r); err != nil || !isNote(r) {
			return err
		}
		for mark := range slices.Chunk(r.value, len(fingerprint{})) {
			states[fingerprint(mark)] = state{replayed: true}
		}
		return nil
	})
	if err != nil {
		return err
	}
	pending := unfinished{}
	return c.scan(ctx, spans, func(p partition, r *record) error {
		if isNote(r) {
			return nil
		}
		if isPart(r) {
			whole, err := pending.add(r)
			if whole == nil {
				return err
			}
			r = whole
		}
		l := parseLetter(p.slot(), r)
		mark := l.fingerprint()
		before := states[mark]
		if before.visited {
			return nil
		}
		states[mark] = state{before.replayed, true}
		return visit(&l, mark, before.replayed)
	})
}

func (c *Client) deadLetterSpans(ctx context.Context) (map[partition]span, error) {
	found, err := c.describe(ctx, c.config.DeadLetterTopic)
	if err := cmp.Or(err, found.unusable[c.config.DeadLetterTopic]); err != nil {
		return nil, err
	}
	spans := map[partition]span{}
	for p := range found.leaders {
		if spans[p], err = briefly(ctx, func() (span, error) { return c.span(ctx, p) }); err != nil {
			return nil, fmt.Errorf("reading %s: %w", p, err)
		}
		if first := spans[p].first; first > 0 {
			c.log.Warn("Kafka has deleted the oldest dead letters: check the topic's retention", "topic", p.topic, "partition", p.index, "records", first)
		}
	}
	return spans, nil
}

// scan visits the records in spans, a partition at a time.
func (c *Client) scan(ctx context.Context, spans map[partition]span, visit func(partition, *record) error) error {
	var u unpacker
	for _, p := range slices.SortedFunc(maps.Keys(spans), func(a, b partition) int { return cmp.Compare(a.index, b.index) }) {
		for next, end := spans[p].first, spans[p].end; next < end; {
			response, err := briefly(ctx, func() (*fetched, error) {
				response, err := c.fetch(ctx, p, next, maxFetchBytes, nil)
				if err == nil && len(response.RecordBatches) == 0 {
					err = errors.New("the broker holds back its records, perhaps for an open transaction")
				}
				return response, err
			})
			if err != nil {
				return fmt.Errorf("reading %s at offset %d: %w", p, next, err)
			}
			next, err = u.unpack(response, next, func(r *record) error {
				if r.offset >= end {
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
