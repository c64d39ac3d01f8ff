package kafka

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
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
	source slot
	record
	// foreign marks a record that something else put in the dead-letter topic. Its source is that topic.
	foreign bool
}

// letterFor copies a bad record into a message for the dead-letter topic.
func letterFor(source slot, r *record, cause error) message {
	m := message{key: bytes.Clone(r.key), value: bytes.Clone(r.value), headers: make([]kafkago.Header, 0, len(r.headers)+len(letterHeaders))}
	for _, header := range r.headers {
		m.headers = append(m.headers, kafkago.Header{Key: header.Key, Value: bytes.Clone(header.Value)})
	}
	reason := cause.Error()
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "\uFFFD")
	millis := int64(-1)
	if !r.time.IsZero() {
		millis = r.time.UnixMilli()
	}
	values := [len(letterHeaders)]string{
		reason, source.topic, strconv.Itoa(int(source.index)), strconv.FormatInt(r.offset, 10), strconv.FormatInt(millis, 10), letterFormat,
	}
	for i, name := range letterHeaders {
		m.headers = append(m.headers, kafkago.Header{Key: name, Value: []byte(values[i])})
	}
	return m
}

// parseLetter reads a record of the dead-letter topic that is not a note. The letter shares the record's bytes.
func parseLetter(holder slot, r *record) letter {
	foreign := letter{reason: "Crossfade did not write this record", source: holder, record: *r, foreign: true}
	if !endsWith(r.headers, letterHeaders[:]...) {
		return foreign
	}
	own := len(r.headers) - len(letterHeaders)
	value := func(i int) string { return string(r.headers[own+i].Value) }
	index, indexErr := strconv.ParseInt(value(2), 10, 32)
	offset, offsetErr := strconv.ParseInt(value(3), 10, 64)
	millis, timeErr := strconv.ParseInt(value(4), 10, 64)
	if errors.Join(indexErr, offsetErr, timeErr) != nil {
		return foreign
	}
	return letter{reason: value(0), source: slot{value(1), int32(index)}, record: record{offset, recordTime(millis), r.key, r.value, r.headers[:own], nil}}
}

// checkFormat refuses what a later release wrote.
func checkFormat(r *record) error {
	if !endsWith(r.headers, formatHeader) {
		return nil
	}
	if format := r.headers[len(r.headers)-1].Value; string(format) != letterFormat && string(format) != partFormat {
		return fmt.Errorf("the dead letter at offset %d has format %.20q, and this release reads up to format %s: upgrade Crossfade", r.offset, format, partFormat)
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
	fmt.Fprintf(hash, "%s/%d/%d/%s/%d/", l.source.topic, l.source.index, l.offset, l.time.Format(time.RFC3339Nano), len(l.key))
	hash.Write(l.key)
	hash.Write(l.value)
	return fingerprint(hash.Sum(nil))
}

// noteFor returns the note that marks letters as replayed. Its value is their fingerprints, end to end.
func noteFor(replayed []fingerprint) message {
	note := message{headers: []kafkago.Header{
		{Key: replayedHeader, Value: []byte(strconv.Itoa(len(replayed)))},
		{Key: formatHeader, Value: []byte(letterFormat)},
	}}
	for _, mark := range replayed {
		note.value = append(note.value, mark[:]...)
	}
	return note
}

func isNote(r *record) bool {
	return endsWith(r.headers, replayedHeader, formatHeader) && len(r.value)%len(fingerprint{}) == 0
}
