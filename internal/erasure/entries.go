package erasure

import (
	"encoding/binary"
	"runtime"
)

type entry struct {
	hash    Hash
	segment uint16
}

const entryBytes = len(Hash{}) + 2

// entries is an array of entries.
type entries struct{ *memory }

func newEntries(count int) entries { return entries{allocate(count * entryBytes)} }

func (a entries) len() int { return len(a.bytes) / entryBytes }

func (a entries) at(i int) entry {
	b := a.bytes[i*entryBytes:][:entryBytes]
	e := entry{Hash(b), binary.LittleEndian.Uint16(b[len(Hash{}):])}
	runtime.KeepAlive(a.memory)
	return e
}

func (a entries) set(i int, e entry) {
	b := a.bytes[i*entryBytes:][:entryBytes]
	binary.LittleEndian.PutUint16(b[copy(b, e.hash[:]):], e.segment)
	runtime.KeepAlive(a.memory)
}
