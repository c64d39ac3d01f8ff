package erasure

import (
	"runtime"

	"github.com/edsrzf/mmap-go"
)

// leastMappedBytes keeps the many short-lived arrays of single erasures on the heap.
const leastMappedBytes = 64 << 10

// memory is an array of bytes. A large one lies outside Go's heap, since the commands let that grow to five times what is live.
// Its users must keep it alive while they use its bytes, which are unmapped once it is garbage.
type memory struct{ bytes []byte }

func allocate(size int) *memory {
	if size >= leastMappedBytes {
		if mapped, err := mmap.MapRegion(nil, size, mmap.COPY, mmap.ANON, 0); err == nil {
			m := &memory{mapped}
			runtime.AddCleanup(m, func(m mmap.MMap) { _ = m.Unmap() }, mapped)
			return m
		}
	}
	return &memory{make([]byte, size)}
}
