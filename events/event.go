// Package events defines the tracked event: its limits, its JSON and msgpack forms, and the order of its keys.
package events

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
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
