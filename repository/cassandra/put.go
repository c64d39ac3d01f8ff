package cassandra

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// Put writes and removes the entries at local quorum, and lists each bucket that it writes to.
// Where one row of an event replaces another in a partition, both are one write, and no reader sees half of it.
func (s *Store) Put(ctx context.Context, batch driver.Batch) error {
	// The copies of one large row go one by one. Over a slow link they would otherwise wait for each other, and time out.
	most := len(batch.Entries)
	if isOneLargeRow(batch.Entries) {
		most = 1
	}
	for w := newPutting(s, batch); !w.done(); {
		if err := s.send(ctx, w.next(most, driver.Steady(time.Now()).Unix()), gocql.LocalQuorum); err != nil {
			return err
		}
	}
	return nil
}

func isOneLargeRow(entries []driver.Entry) bool {
	return len(entries) > 1 && entries[0].Row == entries[len(entries)-1].Row && entries[0].Size() > maxPagedBytes
}

// putting is what is left to plan of a batch.
type putting struct {
	store *Store
	driver.Batch
	// removedAt is where each event's entries begin in Remove. An entry there loses its Row once a put has taken it along.
	removedAt map[eventName]int

	added, removed         encodedRow
	partition, key, oldKey []byte
}

type eventName struct{ userID, id string }

func nameOf(row *driver.Row) eventName { return eventName{row.Key.UserID, row.Key.ID} }

func newPutting(s *Store, batch driver.Batch) *putting {
	w := &putting{store: s, Batch: batch}
	if len(batch.Entries) > 0 && len(batch.Remove) > 0 {
		w.Remove = slices.Clone(batch.Remove)
		w.removedAt = make(map[eventName]int, len(batch.Remove)/3)
		for i, entry := range batch.Remove {
			if i == 0 || entry.Key != batch.Remove[i-1].Key {
				w.removedAt[nameOf(entry.Row)] = i
			}
		}
	}
	return w
}

func (w *putting) done() bool { return len(w.Entries) == 0 && len(w.Remove) == 0 }

// next plans up to most puts, as far as they fit. The removals that no put took along come after the last put.
func (w *putting) next(most int, now int64) *plan {
	entries := w.Entries[:min(most, len(w.Entries))]
	p := planFor(entries, w.Remove)
	if !w.AsOf.IsZero() {
		p.stamp = w.AsOf.UnixMicro()
	}
	listed := map[string]struct{}{}
	var replaced []driver.Entry
	for i := 0; i < len(entries) && !p.full(); i++ {
		entry := entries[i]
		if i == 0 || entry.Row != entries[i-1].Row {
			replaced = w.removalsOf(entry.Row)
		}
		width := w.store.widthOf(entry.Partition)
		w.partition = appendPlace(w.partition[:0], entry, width)
		w.addPut(p, entry, w.takeReplaced(p, replaced, entry, width), entryTTL(now, entry.Key.Time, w.Retention))
		if width > 0 {
			w.addListing(p, listed, width, entry.Key.Time, now)
		}
		w.Entries = w.Entries[1:]
	}
	for ; len(w.Entries) == 0 && len(w.Remove) > 0 && !p.full(); w.Remove = w.Remove[1:] {
		if entry := w.Remove[0]; entry.Row != nil {
			w.partition = appendPlace(w.partition[:0], entry, w.store.widthOf(entry.Partition))
			key := w.removing(p, entry)
			p.add(tableOf(entry.Partition).remove, w.partition, len(key), w.partition, key)
			p.noteDeparture(entry, w.partition)
		}
	}
	return p
}

// removalsOf returns the entries of a removed row of the same event, if there is one.
func (w *putting) removalsOf(row *driver.Row) []driver.Entry {
	start, found := w.removedAt[nameOf(row)]
	if !found {
		return nil
	}
	end := start + 1
	for end < len(w.Remove) && !w.Remove[end].Partition.IsHistory() {
		end++
	}
	return w.Remove[start:end]
}

// takeReplaced takes the removal that lies in the entry's partition and bucket, and returns its key, or nil.
func (w *putting) takeReplaced(p *plan, removals []driver.Entry, entry driver.Entry, width bucketWidth) []byte {
	for i, old := range removals {
		if old.Row != nil && old.Partition == entry.Partition && (width == 0 || width.start(old.Key.Time) == width.start(entry.Key.Time)) {
			removals[i].Row = nil
			if old.Key.Time != entry.Key.Time {
				p.noteDeparture(old, w.partition)
			}
			return w.removing(p, old)
		}
	}
	return nil
}

// removing samples the removal of an intact entry from w.partition, and returns its whole clustering key.
// That is valid until the next call.
func (w *putting) removing(p *plan, entry driver.Entry) []byte {
	w.oldKey = appendKey(w.oldKey[:0], entry.Partition, entry.Key)
	p.sampleRemoval(tableOf(entry.Partition), w.partition, w.oldKey)
	body := w.removed.of(entry.Row)
	w.oldKey = append(w.oldKey, body.stub...)
	if body.size() <= maxShortBytes {
		w.oldKey = append(append(w.oldKey, body.head...), body.tail...)
	}
	return w.oldKey
}

// addPut plans a put in w.partition, which also removes the replaced key unless that is nil.
func (w *putting) addPut(p *plan, entry driver.Entry, replaced []byte, ttl int32) {
	table, body := tableOf(entry.Partition), w.added.of(entry.Row)
	w.key = append(appendKey(w.key[:0], entry.Partition, entry.Key), body.stub...)
	size := len(w.key) + body.size() + cellOverhead
	var put *statement
	values := make([][]byte, 0, 5)
	last := body.head
	switch {
	case body.size() > maxPagedBytes:
		put, values = table.putLarge, append(values, wireInt(ttl), w.partition, w.key)
	case body.size() > maxShortBytes:
		put, values = table.putBody, append(values, wireInt(ttl), w.partition, w.key)
	case ttl > 0:
		w.key = append(w.key, body.head...)
		put, values, last = table.putExpiring, append(values, wireInt(ttl), w.partition), w.key
	default:
		w.key = append(w.key, body.head...)
		put, values, last = table.put, append(values, w.partition), w.key
		size -= cellOverhead
	}
	if replaced != nil {
		put, values = put.replacing, append(values, replaced)
		size += rowOverhead + len(replaced)
	}
	p.addWithTail(put, w.partition, size, body.tail, append(values, last)...)
}

// addListing lists the bucket w.partition, once in a plan.
func (w *putting) addListing(p *plan, listed map[string]struct{}, width bucketWidth, eventTime, now int64) {
	if _, done := listed[string(w.partition)]; done {
		return
	}
	listed[string(w.partition)] = struct{}{}
	start := width.start(eventTime)
	list := w.partition[:len(w.partition)-bucketBytes]
	p.add(listBucket, list, 2*bucketBytes+cellOverhead, wireBigint(seconds(w.Retention)), list, wireBigint(start),
		wireBigint(w.store.nextTimestamp()), wireInt(listingTTL(now, start+int64(width), w.Retention)))
}

// planFor allocates the whole plan at once, since growing would copy the plan several times.
func planFor(entries, removals []driver.Entry) *plan {
	size, count, rows := 0, 0, 0
	for ; count < len(entries) && size < planBytes && count < planWrites; count++ {
		size += plannedBytes(entries[count])
		if entries[count].Partition.IsHistory() {
			rows++
		}
	}
	for i := 0; i < len(removals) && size < planBytes && count < planWrites; i++ {
		if e := removals[i]; e.Row != nil {
			size += plannedBytes(e) + min(len(e.Attributes.JSON()), maxShortBytes)
			count++
		}
	}
	listings := count/16 + 1 // a guess
	return &plan{values: make([]byte, 0, size), tails: make([]string, 0, rows+2*listings), writes: make([]write, 0, count+listings)}
}

// plannedBytes is about what a write takes in a plan, without its attributes.
func plannedBytes(e driver.Entry) int {
	const fixedBytes = 56
	return fixedBytes + 2*(len(e.Partition.Index)+len(e.Partition.Value)) + len(e.Key.ID) + len(e.Key.UserID) + len(e.Type)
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
				p.sampleRemoval(found.table, partition, from)
				p.noteDeparture(entry, partition)
			}
			return results.Close()
		})
	}
	return group.Wait()
}
