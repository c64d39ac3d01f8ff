package cassandra

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/gocql/gocql"
)

// ringTTL is how long a copy of the ring is used. A stale one costs a hop between nodes and nothing else.
const ringTTL = 10 * time.Second

// router tells which partitions live on the same nodes, by asking the driver once for each token range.
type router struct {
	session *gocql.Session
	policy  gocql.HostSelectionPolicy
	copies  int
	latest  atomic.Pointer[ring]
}

type ring struct {
	*router
	expires time.Time
	ends    []int64         // the last token of each range, in order; empty if every node holds everything
	sets    []atomic.Uint32 // the replica set of each range, or zero until it is first needed
}

func (r *router) ring() *ring {
	if latest := r.latest.Load(); latest != nil && time.Now().Before(latest.expires) {
		return latest
	}
	var ends []int64
	nodes := 0
	next := r.policy.Pick(nil)
	for host := next(); host != nil; host = next() {
		nodes++
		for _, text := range host.Info().Tokens() {
			if end, err := strconv.ParseInt(text, 10, 64); err == nil {
				ends = append(ends, end)
			}
		}
	}
	if nodes <= r.copies {
		ends = nil
	}
	slices.Sort(ends)
	latest := &ring{router: r, expires: time.Now().Add(ringTTL), ends: ends, sets: make([]atomic.Uint32, len(ends))}
	r.latest.Store(latest)
	return latest
}

// replicaSet returns a number that is equal for partitions with the same replicas.
func (r *ring) replicaSet(partition []byte, token int64) uint32 {
	if len(r.ends) == 0 {
		return 0
	}
	i, _ := slices.BinarySearch(r.ends, token)
	known := &r.sets[i%len(r.ends)]
	set := known.Load()
	if set == 0 {
		next := r.policy.Pick(r.session.Query("").RoutingKey(partition))
		for range r.copies { // the driver offers the replicas first, in any order
			if host := next(); host != nil {
				set += uint32(xxhash.Sum64String(host.Info().HostID()))
			}
		}
		known.Store(set)
	}
	return set
}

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
