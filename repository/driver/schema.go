package driver

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"time"
)

// Index is a lookup by the value of one attribute.
type Index struct {
	Name  string
	Field string // the attribute's name or dotted path
	// Building makes lookups fail with ErrIndexNotBuilt. New events are indexed all the same.
	Building bool
}

// Schema says where rows are placed and how long they are kept. Every writer of a store must use the same one.
type Schema struct {
	Indexes []Index
	// Retention, if not zero, hides events that are older than this, and lets the stores drop them.
	Retention time.Duration
}

// Lookup returns the partition that holds the rows with one value in one index.
func Lookup(index, value string) Partition {
	if len(value) >= MaxIndexValueBytes {
		// Only shortened values have the full length, so one never equals a value that was left alone.
		sum := sha256.Sum256([]byte(value))
		value = value[:MaxIndexValueBytes-2*len(sum)] + hex.EncodeToString(sum[:])
	}
	return Partition{Index: index, Value: value}
}

// Place appends row's entries: one in its user's history, and one in each index for which it has a value.
func (s Schema) Place(entries []Entry, row *Row) []Entry {
	entries = append(entries, Entry{History(row.Key.UserID), row})
	event := row.Event()
	for _, index := range s.Indexes {
		if value, ok := event.Field(index.Field); ok {
			entries = append(entries, Entry{Lookup(index.Name, value), row})
		}
	}
	return entries
}

// Batch returns the write that stores rows.
func (s Schema) Batch(rows []Row) Batch {
	entries := make([]Entry, 0, len(rows)*(1+len(s.Indexes)))
	for i := range rows {
		entries = s.Place(entries, &rows[i])
	}
	return Batch{Entries: entries, Retention: s.Retention}
}

// Cutoff returns the time, in Unix microseconds, before which events have expired.
func (s Schema) Cutoff(now time.Time) int64 {
	if s.Retention == 0 {
		return math.MinInt64
	}
	return Steady(now).Add(-s.Retention).UnixMicro()
}
