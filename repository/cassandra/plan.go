package cassandra

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"
	"slices"
)

// A plan is full at either of these limits, which hold a whole ingest window of typical events.
const (
	planBytes  = 16 << 20
	planWrites = 1 << 17
)

// plan is a list of writes. It holds few pointers, which spares the garbage collector most of the
// work that a busy writer would make for it.
type plan struct {
	// values holds each write's partition key and then its values, each after its length, as the protocol has them.
	values []byte
	// tails are the ends of last values, which the copies of a row share.
	tails      []string
	writes     []write
	statements []*statement
	// stamp is the write timestamp in Unix microseconds. If it is zero, each attempt takes the present.
	stamp int64
}

// write is one statement with its values.
type write struct {
	token int64
	// identity tells apart partitions with one token, without reading their keys.
	identity   uint32
	replicaSet uint32
	// These are positions in the plan: of the write's values and of those that a list can hold, of its tail, and of its statement.
	start, last, end uint32
	tail             uint32
	statement        uint8
	size             int32 // of the row, as the server counts it
}

var identitySeed = maphash.MakeSeed()

func (p *plan) full() bool { return len(p.values) >= planBytes || len(p.writes) >= planWrites }

// add lists a write, with values in their wire form. Its size is that of the clustering key and the cells.
// The partition is nil where the driver is to work it out.
func (p *plan) add(s *statement, partition []byte, size int, values ...[]byte) {
	p.addWithTail(s, partition, size, "", values...)
}

// addWithTail is add for a last value that goes on with tail.
func (p *plan) addWithTail(s *statement, partition []byte, size int, tail string, values ...[]byte) {
	number := slices.Index(p.statements, s)
	if number < 0 {
		number = len(p.statements)
		p.statements = append(p.statements, s)
	}
	if len(p.tails) == 0 || p.tails[len(p.tails)-1] != tail {
		p.tails = append(p.tails, tail)
	}
	start := len(p.values)
	p.appendValue(partition, 0)
	lead := len(values) - 1
	if s.remove != nil {
		lead--
	}
	for _, value := range values[:lead] {
		p.appendValue(value, 0)
	}
	last := len(p.values)
	if s.remove != nil {
		p.appendValue(values[lead], 0)
	}
	p.appendValue(values[len(values)-1], len(tail))
	p.writes = append(p.writes, write{
		token: token(partition), identity: uint32(maphash.Bytes(identitySeed, partition)),
		start: uint32(start), last: uint32(last), end: uint32(len(p.values)), tail: uint32(len(p.tails) - 1),
		statement: uint8(number), size: int32(rowOverhead + size),
	})
}

const lengthBytes = 4

func (p *plan) appendValue(value []byte, tailBytes int) {
	p.values = append(binary.BigEndian.AppendUint32(p.values, uint32(len(value)+tailBytes)), value...)
}

func cutValue(values []byte) (value, rest []byte) {
	end := lengthBytes + binary.BigEndian.Uint32(values)
	return values[lengthBytes:end], values[end:]
}

func (p *plan) partition(w *write) []byte {
	partition, _ := cutValue(p.values[w.start:])
	return partition
}

// lead returns a write's partition key and all its values but the last and a replaced key.
func (p *plan) lead(w *write) []byte { return p.values[w.start:w.last] }

// afterReplaced returns the position that follows the key which a write replaces.
func (p *plan) afterReplaced(w *write) uint32 {
	return w.last + lengthBytes + binary.BigEndian.Uint32(p.values[w.last:])
}

// appendFrom adds a write's values from one of its positions on.
func (p *plan) appendFrom(b []byte, w *write, from uint32) []byte {
	return append(append(b, p.values[from:w.end]...), p.tails[w.tail]...)
}

func wireInt(n int32) []byte    { return binary.BigEndian.AppendUint32(make([]byte, 0, 4), uint32(n)) }
func wireBigint(n int64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(n)) }

// What the server adds to the keys and values when it measures a batch. It does not count partition keys.
const (
	cellOverhead      = 20
	rowOverhead       = 21
	partitionOverhead = 29
)

const (
	// partitionBatchBytes caps a batch on a single partition, which the server does not limit.
	partitionBatchBytes = 64 << 10
	// batchRows caps a batch on several partitions. A longer one saves almost nothing more.
	batchRows = 128
)

// batch is one request.
type batch struct {
	writes []write
	size   int // as the server counts it
}

// pack cuts the writes into batches that make the least work for the server. A batch holds one statement and one replica
// set, in the order of tokens, and stays within limit unless it holds just one partition.
// It reorders the writes, so a plan can be packed only once.
func (p *plan) pack(limit int, replicaSet func(partition []byte, token int64) uint32) []batch {
	if whole, fits := packWhole(p.writes, limit); fits {
		return []batch{whole}
	}
	for i := range p.writes {
		w := &p.writes[i]
		w.replicaSet = replicaSet(p.partition(w), w.token)
	}
	p.writes = p.sorted()

	// A partition that exceeds the limit gets batches of its own. The mixed batches reuse the memory of p.writes.
	mixed := packer{room: p.writes[:0], maxRows: batchRows}
	single := packer{maxRows: math.MaxInt}
	var previous write
	for rest := p.writes; len(rest) > 0; {
		first := rest[0]
		count, size := 0, partitionOverhead
		for ; count < len(rest) && samePartition(&first, &rest[count]); count++ {
			size += int(rest[count].size)
		}
		if first.statement != previous.statement || first.replicaSet != previous.replicaSet {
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

// packWhole puts a few writes into one batch, whatever their replicas, so that they take one round trip.
func packWhole(writes []write, limit int) (whole batch, fits bool) {
	for _, w := range writes {
		whole.size += partitionOverhead + int(w.size)
		if whole.size > limit {
			return batch{}, false
		}
	}
	whole.writes = writes
	return whole, true
}

// sorted orders the writes by statement, replica set and token. It puts the later writes to a partition first: events
// mostly come oldest first, and are stored newest first.
//
// Numbers sort several times faster than writes, so each write is ranked by the leading bits of those and its position.
// If two partitions get the same leading bits, the only effect is shorter batches.
func (p *plan) sorted() []write {
	positions := uint64(1)<<bits.Len(uint(len(p.writes))) - 1
	ranks, sorted := make([]uint64, len(p.writes)), make([]write, len(p.writes))
	for i, w := range p.writes {
		place := uint64(w.statement)<<60 | uint64(w.replicaSet>>20)<<48 | (uint64(w.token)+1<<63)>>16
		ranks[i] = place&^positions | ^uint64(i)&positions
	}
	slices.Sort(ranks)
	for i, rank := range ranks {
		sorted[i] = p.writes[^rank&positions]
	}
	return sorted
}

func samePartition(a, b *write) bool {
	return a.token == b.token && a.identity == b.identity && a.statement == b.statement
}

type packer struct {
	batches []batch
	room    []write // the open batch
	size    int
	maxRows int
}

// add appends the writes of one partition, starting new batches as needed.
func (p *packer) add(partition []write, limit int) {
	overhead := partitionOverhead
	for _, w := range partition {
		if p.size+overhead+int(w.size) > limit || len(p.room) == p.maxRows {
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
