package corrections

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/repository/driver"
)

// Most reads of a journal look back by usualDelay. A full read looks back by maxDelay.
const fullReadEvery = 5 * time.Second

// localCopy is one process's copy of a register.
type localCopy struct {
	of     *register
	made   time.Time
	events eventSet
	read   atomic.Pointer[time.Time] // when the last finished read began

	lock     *semaphore.Weighted // held while reading, for the fields below
	settled  string              // the position up to which no cell can have been missed
	readFrom time.Time           // when the last read began, by the table's clock
	lastFull time.Time           // when the last full read began
}

func (g *register) newLocalCopy() *localCopy {
	return &localCopy{of: g, made: time.Now(), lock: semaphore.NewWeighted(1)}
}

func (w *localCopy) isLoaded() bool { return w.read.Load() != nil }

func (w *localCopy) covers(asOf time.Time) bool {
	read := w.read.Load()
	return read != nil && read.After(asOf)
}

// refresh adds the members that were registered before asOf. Callers that wait together share one read, and one that
// is cut short is continued by the next.
func (w *localCopy) refresh(ctx context.Context, asOf time.Time) error {
	if w.covers(asOf) {
		return nil
	}
	if err := w.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.lock.Release(1)
	if w.covers(asOf) {
		return nil
	}
	start := time.Now()
	now, err := w.of.journal.table.clock.now(ctx)
	if err != nil {
		return err
	}
	after := max(w.settled, w.of.start(now))
	settled := driver.PositionAt(now.Add(-maxDelay))
	isFull := start.Sub(w.lastFull) > fullReadEvery
	if !isFull {
		after = driver.PositionAt(w.readFrom.Add(-usualDelay))
	}
	err = w.of.journal.read(ctx, after, func(cells []driver.Cell) error {
		for few := range slices.Chunk(cells, 8) { // so that the set is locked only briefly
			hashes, err := membersOf(few)
			if err != nil {
				return err
			}
			w.events.add(hashes)
		}
		if isFull {
			w.settled = min(cells[len(cells)-1].Field, settled)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if isFull {
		w.settled, w.lastFull = settled, start
	}
	w.readFrom = now
	w.read.Store(&start)
	return nil
}

// eventHash identifies an event by its user and id. Notes store it, so it must never change.
type eventHash [16]byte

func hashEvent(userID, id string) (hash eventHash) {
	var buffer [128]byte
	text := append(append(append(buffer[:0], userID...), separator...), id...)
	binary.BigEndian.PutUint64(hash[:8], xxhash.Sum64(text))
	var second xxhash.Digest
	second.ResetWithSeed(1)
	_, _ = second.Write(text)
	binary.BigEndian.PutUint64(hash[8:], second.Sum64())
	return hash
}

const separator = "\xff" // never part of UTF-8

// eventSet is a set of events in bounded memory. It is exact while it is small, and then becomes a Bloom filter.
type eventSet struct {
	mu    sync.RWMutex
	exact map[eventHash]struct{}
	bloom []uint64
}

const (
	maxExact    = 100_000
	bloomBits   = 1 << 27 // 16 MiB: one false match in 200 with ten million events
	bloomProbes = 4
)

func probes(hash eventHash) (bits [bloomProbes]uint64) {
	start, step := binary.BigEndian.Uint64(hash[:8]), binary.BigEndian.Uint64(hash[8:])|1
	for i := range bits {
		bits[i] = (start + uint64(i)*step) % bloomBits
	}
	return bits
}

func (w *eventSet) add(hashes []eventHash) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bloom == nil && len(w.exact) >= maxExact {
		w.bloom = make([]uint64, bloomBits/64)
		for hash := range w.exact {
			w.set(hash)
		}
		w.exact = nil
	}
	if w.bloom == nil && w.exact == nil {
		w.exact = map[eventHash]struct{}{}
	}
	for _, hash := range hashes {
		if w.bloom == nil {
			w.exact[hash] = struct{}{}
		} else {
			w.set(hash)
		}
	}
}

func (w *eventSet) set(hash eventHash) {
	for _, bit := range probes(hash) {
		w.bloom[bit/64] |= 1 << (bit % 64)
	}
}

// matches returns the rows that may be of events in the set, and whether they certainly are.
func (w *eventSet) matches(rows []*driver.Row) (matched []*driver.Row, certain bool) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.bloom == nil && len(w.exact) == 0 {
		return nil, true
	}
	for _, row := range rows {
		if w.mayHave(hashEvent(row.Key.UserID, row.Key.ID)) {
			matched = append(matched, row)
		}
	}
	return matched, w.bloom == nil
}

func (w *eventSet) mayHave(hash eventHash) bool {
	if w.bloom == nil {
		_, has := w.exact[hash]
		return has
	}
	for _, bit := range probes(hash) {
		if w.bloom[bit/64]&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}
