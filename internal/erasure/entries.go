package erasure

import (
	"encoding/binary"
	"runtime"

	"github.com/edsrzf/mmap-go"
)

type entry struct {
	hash    Hash
	segment uint16
}

const (
	entryBytes = len(Hash{}) + 2
	// leastMappedBytes keeps the many short-lived arrays of single erasures on the heap.
	leastMappedBytes = 64 << 10
)

// entries is an array of entries. A large one lies outside Go's heap, since the commands let that grow to five times what is live.
// Its methods keep it alive while they use its bytes, which are unmapped once it is garbage.
type entries struct{ bytes []byte }

func newEntries(count int) *entries {
	size := count * entryBytes
	if size >= leastMappedBytes {
		if mapped, err := mmap.MapRegion(nil, size, mmap.COPY, mmap.ANON, 0); err == nil {
			a := &entries{mapped}
			runtime.AddCleanup(a, func(m mmap.MMap) { _ = m.Unmap() }, mapped)
			return a
		}
	}
	return &entries{make([]byte, size)}
}

func (a *entries) len() int { return len(a.bytes) / entryBytes }

func (a *entries) at(i int) entry {
	b := a.bytes[i*entryBytes:][:entryBytes]
	e := entry{Hash(b), binary.LittleEndian.Uint16(b[len(Hash{}):])}
	runtime.KeepAlive(a)
	return e
}

func (a *entries) set(i int, e entry) {
	b := a.bytes[i*entryBytes:][:entryBytes]
	binary.LittleEndian.PutUint16(b[copy(b, e.hash[:]):], e.segment)
	runtime.KeepAlive(a)
}
