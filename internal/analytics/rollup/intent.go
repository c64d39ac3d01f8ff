package rollup

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/repository/driver"
)

// An intent is a copy of a mark that is posted before the write, in the mark's field with intentSuffix added. A worker
// carries it from round to round until the mark joins it, so nothing is removed on the path of a write. If no mark
// comes, the write failed or its process died, and the intent serves as the mark.
const (
	intentSuffix = "?"
	// intentTimeout is how long an intent waits for its mark. The write is cancelled after writeTimeout, which leaves
	// time for requests that are still on their way.
	intentTimeout = 90 * time.Second
	writeTimeout  = 80 * time.Second
)

// write holds the marks of one change.
type write struct {
	began     time.Time
	dated     time.Time // the time to which its marks hold the freshness back
	cells     queueCells
	covered   []string // the indexes that the cells are for
	coversAll bool     // set if they are for every index
	spooled   bool     // set if the intent went to the spool, where the mark must follow it
}

// newWrite dates a follower's write from when the application may have made the change.
func newWrite(ctx context.Context) *write {
	now := time.Now()
	return &write{began: now, dated: earlier(now, feed.CommittedAfter(ctx))}
}

// marks returns the cells, after adding those of any index that they did not cover yet.
func (w *write) marks(entries []driver.Entry, s *snapshot) queueCells {
	isNew := func(index string) bool { return !slices.Contains(w.covered, index) }
	if w.coversAll || (!s.allIndexes && !slices.ContainsFunc(s.indexes, isNew)) {
		return w.cells
	}
	late := w.began.Add(-LateAfter).UnixMicro()
	byQueue := [queueCount]marks{recentQueue: {}, lateQueue: {}}
	for _, entry := range entries {
		// Rows of every type are marked, since one may hide a row that was counted.
		index := entry.Partition.Index
		if entry.Partition.IsHistory() || !isNew(index) || (!s.allIndexes && !slices.Contains(s.indexes, index)) {
			continue
		}
		id := recentQueue
		if entry.Key.Time < late {
			id = lateQueue
		}
		at := second(entry.Key.Time)
		byQueue[id].add(index, entry.Partition.Value, period{at, at + 1})
	}
	for id, touched := range byQueue {
		made := marks{}
		for index, keys := range touched {
			made[indexID(index)] = keys
		}
		w.cells[id] = append(w.cells[id], made.cells(w.dated)...)
	}
	w.covered = append(w.covered, s.indexes...)
	w.coversAll = s.allIndexes
	return w.cells
}

func asIntents(made queueCells) (intents queueCells) {
	for id, cells := range made {
		for _, cell := range cells {
			intents[id] = append(intents[id], driver.Cell{Field: cell.Field + intentSuffix, Value: cell.Value})
		}
	}
	return intents
}

const (
	// reuseIntentFor is how long the retries of a failed write share its intent.
	reuseIntentFor = 20 * time.Second
	// Bounds of failedWrites. The intent of a write that does not fit merely waits for intentTimeout.
	maxFailedWrites  = 64
	maxFailedEntries = 500_000
)

// failedWrites remembers the writes that failed, since they are likely to be retried, whole or in parts. The retries share
// one intent, so an outage does not fill the round with copies. Once all its entries are stored, the intent gets its mark.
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

// covering returns a write that failed recently and included all of the entries, or nil.
func (f *failedWrites) covering(entries []driver.Entry) *write {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.lastFailed) > intentTimeout {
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

// stored notes entries that are now stored and marked, and returns the failed writes that they complete.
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
