package cassandra

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/gocql/gocql"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/crossfade/crossfade/repository"
)

// Put writes the entries at local quorum, and lists each bucket that they fall in.
func (s *Store) Put(ctx context.Context, batch repository.Batch) error {
	return s.send(ctx, s.puts(batch, repository.Steady(time.Now()).Unix()), gocql.LocalQuorum)
}

// Delete leaves buckets listed: unlisting one would race with a write to it, and an empty one costs only a read.
func (s *Store) Delete(ctx context.Context, entries []repository.Entry) error {
	p := newPlan(entries)
	for _, entry := range entries {
		table := tableOf(entry.Partition)
		partition, key := p.locate(entry, s.widthOf(entry.Partition))
		p.add(table.name, table.remove, *partition, len(*key), partition, key)
	}
	return s.send(ctx, p.writes, gocql.LocalQuorum)
}

func (s *Store) puts(batch repository.Batch, now int64) []write {
	p := newPlan(batch.Entries)
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(&p.arena)

	var row *repository.Row
	var body, large, ttl *raw
	var expires bool
	listed := map[string]struct{}{}
	for _, entry := range batch.Entries {
		if entry.Row != row {
			row = entry.Row
			encodeBody(encoder, row)
			if body, large = p.cut(), nil; len(*body) > maxInlineBytes {
				encodeStub(encoder, len(*body))
				body, large = p.cut(), body
			}
			life := entryTTL(now, row.Key.Time, batch.Retention)
			p.arena = binary.BigEndian.AppendUint32(p.arena, uint32(life))
			ttl, expires = p.cut(), life > 0
		}

		table, width := tableOf(entry.Partition), s.widthOf(entry.Partition)
		partition, key := p.locate(entry, width)
		switch size := len(*key) + len(*body); {
		case large != nil:
			p.add(table.name, table.putLarge, *partition, size+cellOverhead+len(*large), ttl, large, body, partition, key)
		case expires:
			p.add(table.name, table.putExpiring, *partition, size, ttl, body, partition, key)
		default:
			p.add(table.name, table.put, *partition, size, body, partition, key)
		}

		if width == 0 {
			continue
		}
		if _, done := listed[string(*partition)]; !done {
			listed[string(*partition)] = struct{}{}
			start, list := width.start(row.Key.Time), []byte(*partition)[:len(*partition)-bucketBytes]
			p.add("buckets", listBucket, list, 2*bucketBytes,
				seconds(batch.Retention), list, start, listingTTL(now, start+int64(width), batch.Retention))
		}
	}
	return p.writes
}

// raw is a value in its wire form. The driver sends a pointer to one without copying or allocating.
type raw []byte

func (r *raw) MarshalCQL(gocql.TypeInfo) ([]byte, error) { return *r, nil }

// plan gathers writes in a few large allocations. Its slices only grow, so what points into them stays valid.
type plan struct {
	arena  arena // the value that is being built, with room for those to come
	values []raw
	args   []any
	writes []write
}

func newPlan(entries []repository.Entry) *plan {
	const fixedBytes = 48 // about what a partition key and a clustering key take beside their text
	var size, rows int
	for i, entry := range entries {
		size += fixedBytes + len(entry.Partition.Index) + len(entry.Partition.Value) + len(entry.Key.ID) + len(entry.Key.UserID)
		if i == 0 || entry.Row != entries[i-1].Row {
			size += len(entry.Type) + len(entry.Attributes.JSON())
			rows++
		}
	}
	writes := len(entries) + rows/4 + 1 // with a guess at the buckets to list
	return &plan{
		arena: make(arena, 0, size), values: make([]raw, 0, 2*len(entries)+2*rows),
		args: make([]any, 0, 4*writes), writes: make([]write, 0, writes),
	}
}

// cut ends the value that is being built.
func (p *plan) cut() *raw {
	p.values = append(p.values, raw(p.arena))
	p.arena = p.arena[len(p.arena):]
	return &p.values[len(p.values)-1]
}

func (p *plan) locate(entry repository.Entry, width bucketWidth) (partition, key *raw) {
	p.arena = appendPlace(p.arena, entry, width)
	partition = p.cut()
	p.arena = appendKey(p.arena, entry.Partition, entry.Key)
	return partition, p.cut()
}

func (p *plan) add(table, statement string, partition []byte, size int, args ...any) {
	start := len(p.args)
	p.args = append(p.args, args...)
	p.writes = append(p.writes, write{table: table, statement: statement, args: p.args[start:], partition: partition, size: size})
}

type arena []byte

func (a *arena) Write(b []byte) (int, error) {
	*a = append(*a, b...)
	return len(b), nil
}

func (a *arena) WriteByte(c byte) error {
	*a = append(*a, c)
	return nil
}
