package cassandra

import (
	"encoding/binary"
	"math/bits"
)

// token returns a partition key's place on the ring. Cassandra's Murmur3 sign-extends the bytes after the last whole
// block, so no library's Murmur3 agrees with it, and the driver keeps its own to itself.
func token(partition []byte) int64 {
	const c1, c2 = 0x87c37b91114253d5, 0x4cf5ad432745937f
	var h1, h2 uint64
	rest := partition
	for ; len(rest) >= 16; rest = rest[16:] {
		h1 ^= bits.RotateLeft64(binary.LittleEndian.Uint64(rest)*c1, 31) * c2
		h1 = (bits.RotateLeft64(h1, 27)+h2)*5 + 0x52dce729
		h2 ^= bits.RotateLeft64(binary.LittleEndian.Uint64(rest[8:])*c2, 33) * c1
		h2 = (bits.RotateLeft64(h2, 31)+h1)*5 + 0x38495ab5
	}
	var tail [2]uint64
	for i, c := range rest {
		tail[i/8] ^= uint64(int8(c)) << (i % 8 * 8)
	}
	h1 ^= bits.RotateLeft64(tail[0]*c1, 31)*c2 ^ uint64(len(partition))
	h2 ^= bits.RotateLeft64(tail[1]*c2, 33)*c1 ^ uint64(len(partition))
	h1 += h2
	return int64(avalanche(h1) + avalanche(h1+h2))
}

func avalanche(h uint64) uint64 {
	h = (h ^ h>>33) * 0xff51afd7ed558ccd
	h = (h ^ h>>33) * 0xc4ceb9fe1a85ec53
	return h ^ h>>33
}
