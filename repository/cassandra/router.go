package cassandra

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/gocql/gocql"
)

// ringLife is how long a picture of the ring is used. A stale one costs a hop between nodes and nothing else.
const ringLife = 10 * time.Second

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
	latest := &ring{router: r, expires: time.Now().Add(ringLife), ends: ends, sets: make([]atomic.Uint32, len(ends))}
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
