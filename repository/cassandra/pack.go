package cassandra

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// write is one statement on one row.
type write struct {
	table, statement string
	args             []any
	partition        []byte
	size             int // of the clustering key and the values
}

// What the server adds to the keys and values when it measures a batch. It does not count partition keys.
const (
	cellOverhead      = 20
	rowOverhead       = 21 + cellOverhead
	partitionOverhead = 29
)

// partitionBatchBytes caps a batch on a single partition, which the server does not limit.
const partitionBatchBytes = 128 << 10

// batch is one request.
type batch struct {
	writes []*write
	size   int // as the server counts it
}

// placed is a write with its place on the ring.
type placed struct {
	*write
	replicaSet uint64
	token      int64
	position   int
}

// pack cuts writes into batches that make the least work for the server. A batch holds one table and one replica set,
// in the order of tokens, and stays within limit unless it holds just one partition.
func pack(writes []write, limit int, replicaSet func(partition []byte, token int64) uint64) []batch {
	if whole, fits := packWhole(writes, limit); fits {
		return []batch{whole}
	}
	order := make([]placed, len(writes))
	for i := range writes {
		t := token(writes[i].partition)
		order[i] = placed{&writes[i], replicaSet(writes[i].partition, t), t, i}
	}
	slices.SortFunc(order, comparePlaces)

	// Each packer appends to room of its own, so that a busy partition does not cut a mixed batch short.
	mixed, single := packer{room: make([]*write, 0, len(writes))}, packer{}
	for start, end := 0, 0; start < len(order); start = end {
		first, size := order[start], 0
		for ; end < len(order) && samePartition(first, order[end]); end++ {
			size += rowOverhead + order[end].size
		}
		if start > 0 && (first.table != order[start-1].table || first.replicaSet != order[start-1].replicaSet) {
			mixed.flush()
		}
		if size+partitionOverhead > limit {
			single.add(order[start:end], partitionBatchBytes)
			single.flush()
		} else {
			mixed.add(order[start:end], limit)
		}
	}
	mixed.flush()
	return append(single.batches, mixed.batches...) // the slowest start first
}

// packWhole makes a few writes one round trip, wherever they belong.
func packWhole(writes []write, limit int) (whole batch, fits bool) {
	for i := range writes {
		if whole.size += partitionOverhead + rowOverhead + writes[i].size; whole.size > limit {
			return batch{}, false
		}
		whole.writes = append(whole.writes, &writes[i])
	}
	return whole, true
}

// comparePlaces puts the later writes to a partition first: events mostly come oldest first, and are stored newest first.
func comparePlaces(a, b placed) int {
	if a.table != b.table {
		return strings.Compare(a.table, b.table)
	}
	if a.replicaSet != b.replicaSet {
		return cmp.Compare(a.replicaSet, b.replicaSet)
	}
	if a.token != b.token {
		return cmp.Compare(a.token, b.token)
	}
	return b.position - a.position
}

func samePartition(a, b placed) bool {
	return a.token == b.token && a.table == b.table && bytes.Equal(a.partition, b.partition)
}

type packer struct {
	batches []batch
	room    []*write // the open batch
	size    int
}

// add appends the writes of one partition, starting new batches as needed.
func (p *packer) add(partition []placed, limit int) {
	overhead := partitionOverhead
	for _, w := range partition {
		if p.size+overhead+rowOverhead+w.size > limit {
			p.flush()
			overhead = partitionOverhead
		}
		p.room = append(p.room, w.write)
		p.size += overhead + rowOverhead + w.size
		overhead = 0
	}
}

func (p *packer) flush() {
	if len(p.room) > 0 {
		p.batches = append(p.batches, batch{p.room, p.size})
		p.room, p.size = p.room[len(p.room):], 0
	}
}
