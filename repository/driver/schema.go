package driver

import (
	"context"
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
		// Only shortened values have the maximum length, so none can equal a value that was not shortened.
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

var started = time.Now()

// Steady returns now, less any jump forward that the wall clock has made since this process began.
// Retention uses it, so that a jump cannot make events expire.
func Steady(now time.Time) time.Time {
	if steady := started.Add(time.Since(started)).Round(0); steady.Before(now.Round(0)) {
		return steady
	}
	return now
}

// Clock is a store or a table that can tell its server's time, which is the same for every process.
type Clock interface {
	Now(ctx context.Context) (time.Time, error)
}
