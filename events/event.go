// Package events defines the tracked event: its limits, its JSON and msgpack forms, and the order of its keys.
package events

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"github.com/go-json-experiment/json/jsontext"
)

// Limits that every store can hold. An event is checked against them once, before any write.
const (
	MaxIDBytes        = 512     // of an id or a user id
	MaxTypeBytes      = 255     // of a type
	MaxAttributeBytes = 960_000 // of the attributes as JSON; the whole event then fits Kafka's default message size
	MaxDepth          = 64      // of nested objects and arrays
	// MaxRecordBytes bounds a record before it is parsed. The largest event fits even with every byte escaped as \u00XX.
	MaxRecordBytes = 6 << 20
)

// DefaultType is the type of an event that names none.
const DefaultType = "event"

// The range of times that MySQL's DATETIME and RFC 3339 share.
var (
	MinTime = time.Date(1, 1, 1, 0, 0, 0, 1000, time.UTC)
	MaxTime = time.Date(9999, 12, 31, 23, 59, 59, 999_999_000, time.UTC)
)

// Event is one version of something that a user did.
type Event struct {
	ID     string
	UserID string
	Time   time.Time // kept to the microsecond
	Type   string
	// Version is 1 for a new event. A higher one corrects every lower version with the same UserID and ID.
	Version int64
	// Retracted hides the event. Only a correction can retract.
	Retracted  bool
	Attributes Attributes
}

// Validate reports the first reason why a store could not hold e.
func (e *Event) Validate() error {
	if err := errors.Join(
		checkText("user_id", e.UserID, MaxIDBytes),
		checkText("id", e.ID, MaxIDBytes),
		checkText("type", e.Type, MaxTypeBytes),
	); err != nil {
		return err
	}
	switch size := len(e.Attributes.JSON()); {
	case e.Time.IsZero():
		return errors.New("time is missing")
	case e.Time.Before(MinTime) || e.Time.After(MaxTime):
		return fmt.Errorf("time %s is outside the years 1 to 9999", e.Time.UTC().Format(time.RFC3339))
	case e.Version < 1:
		return fmt.Errorf("event_version is %d, but versions start at 1", e.Version)
	case e.Retracted && e.Version == 1:
		return errors.New("a retraction needs an event_version higher than that of the event, so 2 or more")
	case size > MaxAttributeBytes:
		return fmt.Errorf("the attributes take %d bytes, over the limit of %d", size, MaxAttributeBytes)
	}
	return nil
}

func checkText(field, value string, limit int) error {
	switch {
	case value == "":
		return fmt.Errorf("%s is missing", field)
	case len(value) > limit:
		return fmt.Errorf("%s takes %d bytes, over the limit of %d", field, len(value), limit)
	case !utf8.ValidString(value):
		return fmt.Errorf("%s is not valid UTF-8", field)
	}
	return nil
}

// Key returns the identity of the row that holds e.
func (e *Event) Key() Key {
	return Key{Time: e.Time.UnixMicro(), ID: e.ID, UserID: e.UserID, Version: e.Version, Digest: Digest(e.Type, e.Retracted, e.Attributes)}
}

// Digest hashes the parts of an event that are not in its key. Keys store it, so it must never change.
func Digest(eventType string, retracted bool, attributes Attributes) uint64 {
	var head [3]byte
	binary.BigEndian.PutUint16(head[:], uint16(len(eventType)))
	if retracted {
		head[2] = 1
	}
	var hash xxhash.Digest
	hash.Reset()
	_, _ = hash.Write(head[:])
	_, _ = hash.WriteString(eventType)
	_, _ = hash.WriteString(attributes.JSON())
	return hash.Sum64()
}

// Attributes is a JSON object in canonical form: no white space, members sorted by name, numbers spelled as they came.
// It is kept as text because no binary number type holds every decimal. The zero value is the empty object.
type Attributes struct{ text string }

// ParseAttributes puts a JSON object into canonical form. It refuses repeated names, bad UTF-8 and nesting past MaxDepth.
func ParseAttributes(json []byte) (Attributes, error) {
	if len(json) > MaxRecordBytes {
		return Attributes{}, fmt.Errorf("the attributes take %d bytes, over the limit of %d", len(json), MaxAttributeBytes)
	}
	c := canonicalizers.Get().(*canonicalizer)
	defer canonicalizers.Put(c)
	text, err := c.canonical(json)
	return StoredAttributes(text), err
}

// StoredAttributes wraps text that JSON returned earlier. It checks nothing: use ParseAttributes for any other text.
func StoredAttributes(text string) Attributes {
	if text == "{}" {
		return Attributes{}
	}
	return Attributes{text}
}

// JSON returns the object's canonical text.
func (a Attributes) JSON() string {
	if a.text == "" {
		return "{}"
	}
	return a.text
}

// AppendJSON adds the output form of e to b. If e is valid, any Decoder reads that form back as the same event.
func (e *Event) AppendJSON(b []byte) []byte {
	b = appendQuoted(append(b, `{"id":`...), e.ID)
	b = appendQuoted(append(b, `,"user_id":`...), e.UserID)
	b = appendTime(append(b, `,"time":"`...), e.Time)
	b = appendQuoted(append(b, `","type":`...), e.Type)
	b = strconv.AppendInt(append(b, `,"event_version":`...), e.Version, 10)
	if e.Retracted {
		b = append(b, `,"retracted":true`...)
	}
	b = append(append(b, `,"attributes":`...), e.Attributes.JSON()...)
	return append(b, '}')
}

func appendQuoted(b []byte, text string) []byte {
	b, _ = jsontext.AppendQuote(b, text) // fails only on bad UTF-8, which Validate refuses
	return b
}

// MarshalJSON returns the output form. It refuses an invalid event, so that a producer learns of it at once.
func (e Event) MarshalJSON() ([]byte, error) {
	if err := e.Validate(); err != nil {
		return nil, err
	}
	return e.AppendJSON(nil), nil
}

// UnmarshalJSON reads a record with the default field names. Use a Decoder for many.
func (e *Event) UnmarshalJSON(data []byte) (err error) {
	if string(data) == "null" {
		return nil
	}
	*e, err = NewDecoder(Fields{}).Decode(data, Origin{})
	return err
}
