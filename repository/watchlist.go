package repository

import (
	"encoding/binary"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/repository/driver"
)

// eventHash stands for a user and an id. Notes store it, so it must never change.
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

// watchList is a set of events in bounded memory. It is exact while it is small, and then becomes a Bloom filter.
type watchList struct {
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

func (w *watchList) add(hashes []eventHash) {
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

func (w *watchList) set(hash eventHash) {
	for _, bit := range probes(hash) {
		w.bloom[bit/64] |= 1 << (bit % 64)
	}
}

// matches returns the indexes of the rows that may be of events in the set, and whether they certainly are.
func (w *watchList) matches(rows []*driver.Row) (indexes []int, certain bool) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.bloom == nil && len(w.exact) == 0 {
		return nil, true
	}
	for i, row := range rows {
		if w.mayHave(hashEvent(row.Key.UserID, row.Key.ID)) {
			indexes = append(indexes, i)
		}
	}
	return indexes, w.bloom == nil
}

func (w *watchList) mayHave(hash eventHash) bool {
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
