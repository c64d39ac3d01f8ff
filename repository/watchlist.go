package repository

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// watchList remembers corrected events in constant memory, so that a first version costs a read only when it is late.
// It is a Bloom filter in two generations: a false match costs one needless read.
type watchList struct {
	sweeping          sync.Mutex // held while the current generation is refilled from the notes
	current, previous atomic.Pointer[bloom]
}

const (
	bloomBits   = 1 << 25 // 4 MiB: one false match in 6,000 with a million events
	bloomProbes = 4
)

type bloom [bloomBits / 64]atomic.Uint64

var bloomSeed = maphash.MakeSeed()

func probes(userID, id string) (bits [bloomProbes]uint64) {
	hash := maphash.Comparable(bloomSeed, [2]string{userID, id})
	for i := range bits {
		bits[i] = (hash + uint64(i)*(hash>>32|1)) % bloomBits
	}
	return bits
}

func (w *watchList) add(userID, id string) {
	filter := w.current.Load()
	for filter == nil {
		w.current.CompareAndSwap(nil, new(bloom))
		filter = w.current.Load()
	}
	for _, bit := range probes(userID, id) {
		filter[bit/64].Or(1 << (bit % 64))
	}
}

func (w *watchList) mayHave(userID, id string) bool {
	return w.current.Load().mayHave(userID, id) || w.previous.Load().mayHave(userID, id)
}

func (b *bloom) mayHave(userID, id string) bool {
	if b == nil {
		return false
	}
	for _, bit := range probes(userID, id) {
		if b[bit/64].Load()&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}

// age forgets the events that were not added since the call before.
func (w *watchList) age() {
	for {
		filter := w.current.Load()
		w.previous.Store(filter)
		if w.current.CompareAndSwap(filter, nil) {
			return
		}
	}
}
