package kafka

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
)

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
	err := c.produce(ctx, c.config.DeadLetterTopic, letters)
	if !errors.Is(err, errTooLarge) {
		return err
	}
	var smaller []message
	for _, l := range letters {
		smaller = append(smaller, split(l)...)
	}
	return c.produce(ctx, c.config.DeadLetterTopic, smaller)
}

// split returns the parts of a letter, or just the letter if it is small.
func split(l message) (parts []message) {
	if l.size() <= partBytes {
		return []message{l}
	}
	whole := encodeRecord(l)
	hash := sha256.Sum256(whole)
	for start := 0; start < len(whole); start += partBytes {
		parts = append(parts, message{key: hash[:], value: whole[start:min(start+partBytes, len(whole))], headers: []kafkago.Header{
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

func isPart(r *record) bool {
	return endsWith(r.headers, partStartHeader, partTotalHeader, formatHeader)
}

// unfinished holds the bytes so far of each letter whose last part has not been read, by the parts' key.
type unfinished map[string][]byte

// add takes a part, and returns the letter's record if that completes it.
//
// A tracker that dies between two parts has not committed the record, so all its parts come again.
func (u unfinished) add(part *record) (*record, error) {
	own := part.headers[len(part.headers)-3:]
	start, startErr := strconv.Atoi(string(own[0].Value))
	total, totalErr := strconv.Atoi(string(own[1].Value))
	if err := errors.Join(startErr, totalErr); err != nil {
		return nil, fmt.Errorf("the part of a dead letter at offset %d is damaged: %w", part.offset, err)
	}
	key := string(part.key)
	if start != len(u[key]) { // a repeat, or retention has deleted the first part
		return nil, nil
	}
	whole := append(u[key], part.value...)
	if len(whole) < total {
		u[key] = whole
		return nil, nil
	}
	delete(u, key)
	var parsed kmsg.Record
	if hash := sha256.Sum256(whole); string(hash[:]) != key || parsed.ReadFrom(whole) != nil {
		return nil, fmt.Errorf("the dead letter whose last part is at offset %d is damaged", part.offset)
	}
	return &record{offset: part.offset, time: part.time, key: parsed.Key, value: parsed.Value, headers: parsed.Headers}, nil
}
