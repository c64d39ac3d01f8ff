package cassandra

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/gocql/gocql"
)

// planBytes is where a plan is full. It takes a whole window of usual events, and bounds the copies of large ones.
const planBytes = 24 << 20

// plan is a list of writes. It holds next to no pointers, which spares the garbage collector most of the
// work that a busy writer would make for it.
type plan struct {
	// values holds each write's partition key and then its values, each after its length.
	values     []byte
	writes     []write
	statements []*statement
}

// statement is a write on one row of a table.
type statement struct{ table, text string }

// write is one statement with its values.
type write struct {
	token      int64
	replicaSet uint32
	start, end uint32 // in the plan's values
	size       int32  // of the row, as the server counts it
	// These are positions in the plan's statements: the write's own, and the first on its table.
	statement, table uint8
}

func (p *plan) full() bool { return len(p.values) >= planBytes }

// add lists a write, with values in their wire form. Its size is that of the clustering key and the cells.
func (p *plan) add(s *statement, partition []byte, size int, values ...[]byte) {
	number := slices.Index(p.statements, s)
	if number < 0 {
		number, p.statements = len(p.statements), append(p.statements, s)
	}
	table := slices.IndexFunc(p.statements, func(other *statement) bool { return other.table == s.table })
	start := len(p.values)
	p.appendValue(partition)
	for _, value := range values {
		p.appendValue(value)
	}
	p.writes = append(p.writes, write{
		token: token(partition), start: uint32(start), end: uint32(len(p.values)), size: int32(rowOverhead + size),
		statement: uint8(number), table: uint8(table),
	})
}

func (p *plan) appendValue(value []byte) {
	p.values = append(binary.AppendUvarint(p.values, uint64(len(value))), value...)
}

func cutValue(values []byte) (value, rest []byte) {
	size, start := binary.Uvarint(values)
	return values[start:][:size], values[start:][size:]
}

func (p *plan) partition(w *write) []byte {
	partition, _ := cutValue(p.values[w.start:])
	return partition
}

func wireInt(n int32) []byte    { return binary.BigEndian.AppendUint32(make([]byte, 0, 4), uint32(n)) }
func wireBigint(n int64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(n)) }

// raw is a value in its wire form. The driver sends a pointer to one without copying or allocating.
type raw []byte

func (r *raw) MarshalCQL(gocql.TypeInfo) ([]byte, error) { return *r, nil }

// binder puts one batch at a time into the driver's form. Its slices only grow meanwhile, so what points into them stays valid.
type binder struct {
	raws    []raw
	args    []any
	entries []gocql.BatchEntry
}

var binders = sync.Pool{New: func() any { return new(binder) }}

// release lets go of the plan, which would otherwise stay in memory for as long as the binder.
func (b *binder) release() {
	clear(b.raws)
	clear(b.args)
	clear(b.entries)
	b.raws, b.args, b.entries = b.raws[:0], b.args[:0], b.entries[:0]
	binders.Put(b)
}

func (b *binder) bind(p *plan, writes []write) []gocql.BatchEntry {
	for _, w := range writes {
		first := len(b.args)
		for _, rest := cutValue(p.values[w.start:w.end]); len(rest) > 0; {
			var value []byte
			value, rest = cutValue(rest)
			b.raws = append(b.raws, value)
			b.args = append(b.args, &b.raws[len(b.raws)-1])
		}
		b.entries = append(b.entries, gocql.BatchEntry{Stmt: p.statements[w.statement].text, Args: b.args[first:]})
	}
	return b.entries
}
