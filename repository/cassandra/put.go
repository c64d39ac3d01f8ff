package cassandra

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gocql/gocql"
	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// Put writes the entries at local quorum, and lists each bucket that they fall in.
func (s *Store) Put(ctx context.Context, batch driver.Batch) (err error) {
	if isOneLargeRow(batch.Entries) {
		// Send its copies one by one. Over a slow link they would otherwise wait for each other, and time out.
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
	var ttl int32
	listed := map[string]struct{}{}
	p = planFor(batch.Entries)
	for rest = batch.Entries; len(rest) > 0 && !p.full(); rest = rest[1:] {
		entry := rest[0]
		if entry.Row != row {
			row = entry.Row
			tail = entry.Attributes.JSON()
			ttl = entryTTL(now, entry.Key.Time, batch.Retention)
			encoded.Reset()
			encodeBody(encoder, row)
			size := encoded.Len()
			if size > maxPagedBytes {
				encodeStub(encoder, size)
			}
			head, stub = encoded.Bytes()[:size-len(tail)], encoded.Bytes()[size:]
		}

		table := tableOf(entry.Partition)
		width := s.widthOf(entry.Partition)
		bodyBytes := len(head) + len(tail)
		partition = appendPlace(partition[:0], entry, width)
		key = append(appendKey(key[:0], entry.Partition, entry.Key), stub...)
		switch size := len(key) + bodyBytes; {
		case bodyBytes > maxPagedBytes:
			p.addWithTail(table.putLarge, partition, size+cellOverhead, tail, wireInt(ttl), partition, key, head)
		case bodyBytes > maxShortBytes:
			p.addWithTail(table.putBody, partition, size+cellOverhead, tail, wireInt(ttl), partition, key, head)
		case ttl > 0:
			key = append(key, head...)
			p.addWithTail(table.putExpiring, partition, size+cellOverhead, tail, wireInt(ttl), partition, key)
		default:
			key = append(key, head...)
			p.addWithTail(table.put, partition, size, tail, partition, key)
		}

		if width == 0 {
			continue
		}
		if _, done := listed[string(partition)]; !done {
			listed[string(partition)] = struct{}{}
			start := width.start(row.Key.Time)
			list := partition[:len(partition)-bucketBytes]
			p.add(listBucket, list, 2*bucketBytes+cellOverhead,
				wireBigint(seconds(batch.Retention)), list, wireBigint(start), wireInt(listingTTL(now, start+int64(width), batch.Retention)))
		}
	}
	return p, rest
}

// planFor allocates the whole plan at once, since growing would copy the plan several times.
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

// Delete leaves buckets listed: unlisting one would race with a write to it, and an empty one costs only a read.
func (s *Store) Delete(ctx context.Context, entries []driver.Entry) error {
	for some := range slices.Chunk(entries, 1000) {
		p := new(plan)
		if err := s.use(ctx, func(session *session) error { return s.planDeletes(ctx, session, p, some) }); err != nil {
			return err
		}
		if err := s.send(ctx, p, gocql.LocalQuorum); err != nil {
			return err
		}
	}
	return nil
}

// planDeletes finds the whole clustering key of each entry. Deleting a range would need no read, but leaves two
// tombstones, which a later Put does not clear.
func (s *Store) planDeletes(ctx context.Context, session *session, p *plan, entries []driver.Entry) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, entry := range entries {
		group.Go(func() error {
			found := rowReader{table: tableOf(entry.Partition)}
			partition := appendPlace(nil, entry, s.widthOf(entry.Partition))
			from, before := appendKey(nil, entry.Partition, entry.Key), appendKey(nil, entry.Partition, entry.Key.Next())
			results := session.query(ctx, partition, found.table.read, partition, from, before).Iter()
			mu.Lock()
			defer mu.Unlock()
			for found.next(results) {
				p.add(found.table.remove, partition, len(found.key), partition, found.key)
			}
			return results.Close()
		})
	}
	return group.Wait()
}
