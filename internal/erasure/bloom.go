package erasure

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

const (
	wordBytes = 8
	// hashesPerWord is the load at which a filter is full. It then passes about 3% of the hashes that it lacks.
	hashesPerWord = 8
)

// bloom is a Bloom filter that keeps each hash's bits in one word. It rules out most users with one access to memory,
// where a search takes two for each run. It only gains bits, so a list shares it with the lists that extend it.
type bloom struct{ *memory }

func newBloom(capacity int) bloom { return bloom{allocate((capacity/hashesPerWord + 1) * wordBytes)} }

func (b bloom) capacity() int { return len(b.bytes) / wordBytes * hashesPerWord }

// place returns a hash's word, and its four bits there.
func (b bloom) place(h Hash) (word *atomic.Uint64, bits uint64) {
	index := h.slot(len(b.bytes) / wordBytes)
	for _, bit := range h[4:8] {
		bits |= 1 << (bit % 64)
	}
	return (*atomic.Uint64)(unsafe.Pointer(&b.bytes[index*wordBytes])), bits
}

func (b bloom) add(h Hash) {
	word, bits := b.place(h)
	word.Or(bits)
	runtime.KeepAlive(b.memory)
}

func (b bloom) mayHave(h Hash) bool {
	word, bits := b.place(h)
	has := word.Load()&bits == bits
	runtime.KeepAlive(b.memory)
	return has
}
