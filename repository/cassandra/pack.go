package cassandra

import (
	"bytes"
	"cmp"
	"slices"
)

// What the server adds to the keys and values when it measures a batch. It does not count partition keys.
const (
	cellOverhead      = 20
	rowOverhead       = 21
	partitionOverhead = 29
)

// partitionBatchBytes caps a batch on a single partition, which the server does not limit.
const partitionBatchBytes = 128 << 10

// batch is one request.
type batch struct {
	writes []write
	size   int // as the server counts it
}

// pack cuts the writes into batches that make the least work for the server. A batch holds one table and one replica
// set, in the order of tokens, and stays within limit unless it holds just one partition.
// It moves the writes about, so a plan can be packed only once.
func (p *plan) pack(limit int, replicaSet func(partition []byte, token int64) uint32) []batch {
	if whole, fits := packWhole(p.writes, limit); fits {
		return []batch{whole}
	}
	for i := range p.writes {
		w := &p.writes[i]
		w.replicaSet = replicaSet(p.partition(w), w.token)
	}
	slices.SortFunc(p.writes, comparePlaces)

	// Busy partitions are moved aside, so that none cuts a mixed batch short. The rest close up in place.
	mixed, single := packer{room: p.writes[:0]}, packer{}
	var previous write
	for rest := p.writes; len(rest) > 0; {
		first, count, size := rest[0], 0, partitionOverhead
		for ; count < len(rest) && p.samePartition(&first, &rest[count]); count++ {
			size += int(rest[count].size)
		}
		if first.table != previous.table || first.replicaSet != previous.replicaSet {
			mixed.flush()
		}
		if size > limit {
			single.add(rest[:count], partitionBatchBytes)
			single.flush()
		} else {
			mixed.add(rest[:count], limit)
		}
		previous, rest = first, rest[count:]
	}
	mixed.flush()
	return append(single.batches, mixed.batches...) // the slowest start first
}

// packWhole makes a few writes one round trip, wherever they belong.
func packWhole(writes []write, limit int) (whole batch, fits bool) {
	for _, w := range writes {
		if whole.size += partitionOverhead + int(w.size); whole.size > limit {
			return batch{}, false
		}
	}
	whole.writes = writes
	return whole, true
}

// comparePlaces puts the later writes to a partition first: events mostly come oldest first, and are stored newest first.
func comparePlaces(a, b write) int {
	switch {
	case a.table != b.table:
		return cmp.Compare(a.table, b.table)
	case a.replicaSet != b.replicaSet:
		return cmp.Compare(a.replicaSet, b.replicaSet)
	case a.token != b.token:
		return cmp.Compare(a.token, b.token)
	}
	return cmp.Compare(b.start, a.start)
}

func (p *plan) samePartition(a, b *write) bool {
	return a.token == b.token && a.table == b.table && (a.start == b.start || bytes.Equal(p.partition(a), p.partition(b)))
}

type packer struct {
	batches []batch
	room    []write // the open batch
	size    int
}

// add appends the writes of one partition, starting new batches as needed.
func (p *packer) add(partition []write, limit int) {
	overhead := partitionOverhead
	for _, w := range partition {
		if p.size+overhead+int(w.size) > limit {
			p.flush()
			overhead = partitionOverhead
		}
		p.room = append(p.room, w)
		p.size += overhead + int(w.size)
		overhead = 0
	}
}

func (p *packer) flush() {
	if len(p.room) > 0 {
		p.batches = append(p.batches, batch{p.room, p.size})
		p.room, p.size = p.room[len(p.room):], 0
	}
}
