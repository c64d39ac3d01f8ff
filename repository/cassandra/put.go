package cassandra

import (
	"bytes"
	"context"
	"time"

	"github.com/gocql/gocql"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/crossfade/crossfade/repository/driver"
)

// Put writes the entries at local quorum, and lists each bucket that they fall in.
func (s *Store) Put(ctx context.Context, batch driver.Batch) (err error) {
	if isOneLargeRow(batch.Entries) {
		// Over a slow link its copies would wait for each other, and so miss the deadline of a request.
		for i := 0; i < len(batch.Entries) && err == nil; i++ {
			err = s.Put(ctx, driver.Batch{Entries: batch.Entries[i : i+1], Retention: batch.Retention})
		}
		return err
	}
	for len(batch.Entries) > 0 && err == nil {
		var p *plan
		p, batch.Entries = s.puts(batch, driver.Steady(time.Now()).Unix())
		err = s.send(ctx, p, gocql.LocalQuorum)
	}
	return err
}

func isOneLargeRow(entries []driver.Entry) bool {
	return len(entries) > 1 && entries[0].Row == entries[len(entries)-1].Row && entries[0].Size() > maxPagedBytes
}

// puts plans as many of the entries as fit, and returns the others.
func (s *Store) puts(batch driver.Batch, now int64) (p *plan, rest []driver.Entry) {
	var encoded bytes.Buffer
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(&encoded)

	var row *driver.Row
	var head, stub, partition, key []byte
	var tail string // the body is head and tail
	var life int32
	listed := map[string]struct{}{}
	for p, rest = planFor(batch.Entries), batch.Entries; len(rest) > 0 && !p.full(); rest = rest[1:] {
		entry := rest[0]
		if entry.Row != row {
			row, tail, life = entry.Row, entry.Attributes.JSON(), entryTTL(now, entry.Key.Time, batch.Retention)
			encoded.Reset()
			encodeBody(encoder, row)
			size := encoded.Len()
			if size > maxPagedBytes {
				encodeStub(encoder, size)
			}
			head, stub = encoded.Bytes()[:size-len(tail)], encoded.Bytes()[size:]
		}

		table, width, bodyBytes := tableOf(entry.Partition), s.widthOf(entry.Partition), len(head)+len(tail)
		partition, key = appendPlace(partition[:0], entry, width), append(appendKey(key[:0], entry.Partition, entry.Key), stub...)
		switch size := len(key) + bodyBytes; {
		case bodyBytes > maxPagedBytes:
			p.addWithTail(table.putLarge, partition, size+cellOverhead, tail, wireInt(life), partition, key, head)
		case bodyBytes > maxShortBytes:
			p.addWithTail(table.putBody, partition, size+cellOverhead, tail, wireInt(life), partition, key, head)
		case life > 0:
			key = append(key, head...)
			p.addWithTail(table.putExpiring, partition, size+cellOverhead, tail, wireInt(life), partition, key)
		default:
			key = append(key, head...)
			p.addWithTail(table.put, partition, size, tail, partition, key)
		}

		if width == 0 {
			continue
		}
		if _, done := listed[string(partition)]; !done {
			listed[string(partition)] = struct{}{}
			start, list := width.start(row.Key.Time), partition[:len(partition)-bucketBytes]
			p.add(listBucket, list, 2*bucketBytes+cellOverhead,
				wireBigint(seconds(batch.Retention)), list, wireBigint(start), wireInt(listingTTL(now, start+int64(width), batch.Retention)))
		}
	}
	return p, rest
}

// planFor makes room at once, since growing would copy the plan several times.
func planFor(entries []driver.Entry) *plan {
	const fixedBytes = 56 // about what a write takes beside its texts
	size, count, rows := 0, 0, 0
	for ; count < len(entries) && size < planBytes && count < planWrites; count++ {
		e := entries[count]
		size += fixedBytes + 2*(len(e.Partition.Index)+len(e.Partition.Value)) + len(e.Key.ID) + len(e.Key.UserID) + len(e.Type)
		if e.Partition.IsHistory() {
			rows++
		}
	}
	listings := count/16 + 1 // a guess
	return &plan{values: make([]byte, 0, size), tails: make([]string, 0, rows+2*listings), writes: make([]write, 0, count+listings)}
}
