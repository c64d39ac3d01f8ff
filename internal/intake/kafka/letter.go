package kafka

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// The dead-letter topic holds letters, their parts, and notes that name the letters which were replayed. All end with
// formatHeader. Our headers are found by their place at the end, since a record's own may have the same names.
const (
	formatHeader   = "crossfade-format"
	replayedHeader = "crossfade-replayed"
	letterFormat   = "1"
	maxReasonBytes = 1000
)

var letterHeaders = [...]string{"crossfade-reason", "crossfade-topic", "crossfade-partition", "crossfade-offset", "crossfade-time", formatHeader}

// letter is a bad record as it was in its source topic.
type letter struct {
	reason string
	source wire.TopicPartition
	wire.Record
	// foreign marks a record that something else put in the dead-letter topic. Its source is that topic.
	foreign bool
	// written is when the letter was.
	written time.Time
}

// letterFor copies a bad record into a message for the dead-letter topic.
func letterFor(source wire.TopicPartition, r *wire.Record, cause error) message {
	m := message{key: bytes.Clone(r.Key), value: bytes.Clone(r.Value), headers: cloneHeaders(r.Headers)}
	reason := cause.Error()
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "\uFFFD")
	millis := int64(-1)
	if !r.Time.IsZero() {
		millis = r.Time.UnixMilli()
	}
	values := [len(letterHeaders)]string{
		reason, source.Topic, strconv.Itoa(int(source.Index)), strconv.FormatInt(r.Offset, 10), strconv.FormatInt(millis, 10), letterFormat,
	}
	for i, name := range letterHeaders {
		m.headers = append(m.headers, kafkago.Header{Key: name, Value: []byte(values[i])})
	}
	return m
}

func cloneHeaders(headers []kmsg.Header) []kafkago.Header {
	clones := make([]kafkago.Header, 0, len(headers)+len(letterHeaders))
	for _, header := range headers {
		clones = append(clones, kafkago.Header{Key: header.Key, Value: bytes.Clone(header.Value)})
	}
	return clones
}

// parseLetter reads a record of the dead-letter topic that is not a note. The letter shares the record's bytes.
func parseLetter(holder wire.TopicPartition, r *wire.Record) letter {
	foreign := letter{reason: "Crossfade did not write this record", source: holder, Record: *r, foreign: true, written: r.Time}
	if !endsWith(r.Headers, letterHeaders[:]...) {
		return foreign
	}
	own := len(r.Headers) - len(letterHeaders)
	value := func(i int) string { return string(r.Headers[own+i].Value) }
	index, indexErr := strconv.ParseInt(value(2), 10, 32)
	offset, offsetErr := strconv.ParseInt(value(3), 10, 64)
	millis, timeErr := strconv.ParseInt(value(4), 10, 64)
	if errors.Join(indexErr, offsetErr, timeErr) != nil {
		return foreign
	}
	original := wire.Record{Offset: offset, Time: wire.RecordTime(millis), Key: r.Key, Value: r.Value, Headers: r.Headers[:own]}
	source := wire.TopicPartition{Topic: value(1), Index: int32(index)}
	return letter{reason: value(0), source: source, Record: original, foreign: source.Topic == holder.Topic, written: r.Time}
}

// checkFormat refuses what a later release wrote.
func checkFormat(r *wire.Record) error {
	if !endsWith(r.Headers, formatHeader) {
		return nil
	}
	if format := r.Headers[len(r.Headers)-1].Value; string(format) != letterFormat && string(format) != partFormat {
		return fmt.Errorf("the dead letter at offset %d has format %.20q, and this release reads up to format %s: upgrade Crossfade", r.Offset, format, partFormat)
	}
	return nil
}

func endsWith(headers []kmsg.Header, names ...string) bool {
	tail := headers[max(0, len(headers)-len(names)):]
	return slices.EqualFunc(tail, names, func(header kmsg.Header, name string) bool { return header.Key == name })
}

// fingerprint is the same for each delivery of a record. It covers the content, as a recreated topic reuses offsets.
type fingerprint [16]byte

// fingerprint is stored in notes, so it must never change.
func (l *letter) fingerprint() fingerprint {
	hash := sha256.New()
	fmt.Fprintf(hash, "%s/%d/%d/%s/%d/", l.source.Topic, l.source.Index, l.Offset, l.Time.Format(time.RFC3339Nano), len(l.Key))
	hash.Write(l.Key)
	hash.Write(l.Value)
	return fingerprint(hash.Sum(nil))
}

// noteFor returns the note that marks letters as replayed. Its value is their fingerprints, end to end.
func noteFor(replayed []fingerprint) message {
	note := message{headers: []kafkago.Header{
		{Key: replayedHeader, Value: []byte(strconv.Itoa(len(replayed)))},
		{Key: formatHeader, Value: []byte(letterFormat)},
	}}
	for _, id := range replayed {
		note.value = append(note.value, id[:]...)
	}
	return note
}

func isNote(r *wire.Record) bool {
	return endsWith(r.Headers, replayedHeader, formatHeader) && len(r.Value)%len(fingerprint{}) == 0
}

// A letter that its topic refuses as too large is encoded as a Kafka record, and written in parts. Their key is the
// encoding's hash, which keeps them in order in one partition, and is the same for each delivery.
const (
	partStartHeader = "crossfade-part-start"
	partTotalHeader = "crossfade-part-total"
	partFormat      = "2"
	partBytes       = 256 << 10
	// minLetterLimit is the max.message.bytes that takes any part, and any note.
	minLetterLimit = 2 * partBytes
)

// writeLetters may write a letter twice, which readers show once.
func (c *Client) writeLetters(ctx context.Context, letters []message) error {
	return writeOrSplit(letters, func(some []message) error { return c.produce(ctx, c.config.DeadLetterTopic, some) })
}

func writeOrSplit(letters []message, write func([]message) error) error {
	err := write(letters)
	if !errors.Is(err, errTooLarge) {
		return err
	}
	var smaller []message
	for _, l := range letters {
		smaller = append(smaller, split(l)...)
	}
	return write(smaller)
}

// split returns the parts of a letter, or just the message if it is small, a part or a note.
func split(l message) (parts []message) {
	if n := len(l.headers); l.size() <= partBytes || (n > 1 && (l.headers[n-2].Key == partTotalHeader || l.headers[n-2].Key == replayedHeader)) {
		return []message{l}
	}
	whole := encodeRecord(l)
	hash := sha256.Sum256(whole)
	for start := 0; start < len(whole); start += partBytes {
		parts = append(parts, message{key: hash[:], value: whole[start:min(start+partBytes, len(whole))], time: l.time, headers: []kafkago.Header{
			{Key: partStartHeader, Value: []byte(strconv.Itoa(start))},
			{Key: partTotalHeader, Value: []byte(strconv.Itoa(len(whole)))},
			{Key: formatHeader, Value: []byte(partFormat)},
		}})
	}
	return parts
}

func encodeRecord(m message) []byte {
	r := kmsg.Record{Key: m.key, Value: m.value}
	for _, header := range m.headers {
		r.Headers = append(r.Headers, kmsg.Header{Key: header.Key, Value: header.Value})
	}
	body := r.AppendTo(nil)[1:] // without the length, which is still 0
	return append(binary.AppendVarint(nil, int64(len(body))), body...)
}

func isPart(r *wire.Record) bool {
	return endsWith(r.Headers, partStartHeader, partTotalHeader, formatHeader)
}

// partialLetters gathers parts by their key.
type partialLetters map[string]*partialLetter

type partialLetter struct {
	parts   map[int][]byte // by their start
	bytes   int
	written time.Time
	joined  bool
}

// add takes a part, and returns the letter's record if that completes it.
// Parts may be repeated, and come in any order, since an erasure copies the first ones while a tracker writes the rest.
//
// A tracker that dies between two parts has not committed the record, so all its parts come again.
func (u partialLetters) add(part *wire.Record) (*wire.Record, error) {
	own := part.Headers[len(part.Headers)-3:]
	start, startErr := strconv.Atoi(string(own[0].Value))
	total, totalErr := strconv.Atoi(string(own[1].Value))
	if err := errors.Join(startErr, totalErr); err != nil {
		return nil, fmt.Errorf("the part of a dead letter at offset %d is damaged: %w", part.Offset, err)
	}
	key := string(part.Key)
	if u[key] == nil {
		u[key] = &partialLetter{parts: map[int][]byte{}, written: part.Time}
	}
	l := u[key]
	if _, repeated := l.parts[start]; repeated || l.joined {
		return nil, nil
	}
	l.parts[start] = bytes.Clone(part.Value)
	if l.bytes += len(part.Value); l.bytes < total {
		return nil, nil
	}
	whole := make([]byte, 0, l.bytes)
	for _, start := range slices.Sorted(maps.Keys(l.parts)) {
		whole = append(whole, l.parts[start]...)
	}
	l.parts, l.joined = nil, true
	var parsed kmsg.Record
	if hash := sha256.Sum256(whole); string(hash[:]) != key || parsed.ReadFrom(whole) != nil {
		return nil, fmt.Errorf("the dead letter whose last part is at offset %d is damaged", part.Offset)
	}
	return &wire.Record{Offset: part.Offset, Time: l.written, Key: parsed.Key, Value: parsed.Value, Headers: parsed.Headers}, nil
}

// recordKey returns the key of a letter that lacks parts, if it has the first.
func (l *partialLetter) recordKey() string {
	var parsed kmsg.Record
	_ = parsed.ReadFrom(l.parts[0]) // it fails only after the key
	return string(parsed.Key)
}
