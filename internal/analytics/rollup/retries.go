package rollup

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// reuseIntentFor is how long the retries of a failed write share its intent.
	reuseIntentFor = 20 * time.Second
	// Bounds of what is remembered. The intent of a write that is forgotten merely waits out doubtFor.
	maxFailedWrites  = 64
	maxFailedEntries = 500_000
)

// failedWrites follows writes that are likely to be tried again, whole or in parts. Once all of one is stored its
// intent can be settled, and an outage does not fill the round with copies of it.
type failedWrites struct {
	mu         sync.Mutex
	writes     []failedWrite
	lastFailed time.Time
}

type failedWrite struct {
	*write
	left map[uint64]bool // the hashes of the entries that have not been stored since
}

var entrySeed = maphash.MakeSeed()

func hashOf(entry driver.Entry) uint64 {
	type identity struct {
		partition driver.Partition
		key       events.Key
	}
	return maphash.Comparable(entrySeed, identity{entry.Partition, entry.Key})
}

func (f *failedWrites) add(entries []driver.Entry, w *write) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastFailed = time.Now()
	size := len(entries)
	for _, known := range f.writes {
		if known.write == w {
			return
		}
		size += len(known.left)
	}
	if len(f.writes) >= maxFailedWrites || size > maxFailedEntries {
		return
	}
	left := make(map[uint64]bool, len(entries))
	for _, entry := range entries {
		left[hashOf(entry)] = true
	}
	f.writes = append(f.writes, failedWrite{w, left})
}

// covering returns a write that has just failed and had all of the entries, or nil.
func (f *failedWrites) covering(entries []driver.Entry) *write {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.lastFailed) > doubtFor {
		f.writes = nil
	}
	for _, known := range f.writes {
		isOther := func(entry driver.Entry) bool { return !known.left[hashOf(entry)] }
		if time.Since(known.began) < reuseIntentFor && !slices.ContainsFunc(entries, isOther) {
			return known.write
		}
	}
	return nil
}

// stored takes in entries that are stored and marked, and returns the failed writes that they complete.
func (f *failedWrites) stored(entries []driver.Entry) (complete []*write) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.writes) == 0 {
		return nil
	}
	for _, entry := range entries {
		hash := hashOf(entry)
		for _, known := range f.writes {
			delete(known.left, hash)
		}
	}
	f.writes = slices.DeleteFunc(f.writes, func(known failedWrite) bool {
		if len(known.left) == 0 {
			complete = append(complete, known.write)
		}
		return len(known.left) == 0
	})
	return complete
}
