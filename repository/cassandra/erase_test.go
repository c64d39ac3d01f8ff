package cassandra

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestErasedRowsFailNoScanOrRead(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Hosts: testenv.Cassandra(t), Keyspace: testenv.Name(), Buckets: map[string]time.Duration{"campaign": day}})
	must(t, s.Init(t.Context()))
	t.Cleanup(func() { must(t, drop(open(t, s.options))) })

	busy := driver.Lookup("campaign", "busy")
	var batch driver.Batch
	var extents []driver.Extent
	var want []string
	const users = tooManyTombstones / 2 // each extent counts twice
	for i := range users + 100 {
		row := driver.NewRow(new(repotest.Event(fmt.Sprint("u", i), fmt.Sprint(i), time.Duration(i)*time.Millisecond, `{}`)))
		if i%10_000 == 0 {
			batch.Entries, want = append(batch.Entries, driver.Entry{Partition: busy, Row: &row}), append(want, row.Key.ID)
		} else {
			extents = append(extents, driver.EventExtent(busy, row.Key))
		}
	}
	slices.Reverse(want)
	must(t, s.Put(t.Context(), batch))
	must(t, s.Erase(t.Context(), extents))

	var queries queryCount
	session := sessionOf(t, s)
	session.SetTrace(&queries)
	var got []string
	for _, row := range read(t, s, busy, 100).Rows {
		got = append(got, row.Key.ID)
	}
	session.SetTrace(nil)
	if n := queries.Load(); !slices.Equal(got, want) || n < 4 || n > 15 {
		t.Errorf("a read took %d queries, and got %v", n, got)
	}
	spans, err := s.Split(t.Context(), 1)
	must(t, err)
	if got, split := scanIDs(t, s, spans[1], nil); !split || !slices.Equal(got, want) {
		t.Errorf("a scan met %v; split: %v", got, split)
	}
}

func TestEraseReachesTheBucketsOfADroppedIndex(t *testing.T) {
	s, user := sharedStore(t), rand.Text()
	entry := repotest.Batch(padded(user, "e", 0)).Entries[2]
	must(t, s.Put(t.Context(), driver.Batch{Entries: []driver.Entry{entry}}))

	options := s.options
	options.Buckets = nil
	without := open(t, options)
	at := token(appendPlace(nil, entry, s.widthOf(entry.Partition)))
	span := driver.Span{Lookups: true, Bounds: append(wireBigint(at-1), wireBigint(at)...)}
	page, err := without.Scan(t.Context(), span, nil)
	if err != nil || len(page.Entries) != 0 || len(page.Unreachable) != 1 {
		t.Fatalf("got %+v, %v", page, err)
	}
	must(t, without.Erase(t.Context(), []driver.Extent{driver.EventExtent(page.Unreachable[0].Partition, entry.Key)}))
	if rows := read(t, s, entry.Partition, 10).Rows; len(rows) > 0 {
		t.Errorf("the lookup still has %+v", rows)
	}
}

// No query shows a tombstone, but a put that is older than the erasure stays hidden just where the erasure has reached.
func TestEraseCoversTheTombstonesInLookupsThatAnEventHasLeft(t *testing.T) {
	s := sharedStore(t)
	user, other := rand.Text(), rand.Text()
	entries := func(user, id, value string, after time.Duration) []driver.Entry {
		return repotest.Batch(repotest.Event(user, id, after, `{"click":"%s%s","campaign":"%[1]s%[2]s"}`, other, value)).Entries
	}
	var before, after []driver.Entry
	for i := range cellPageRows { // two lookups each
		before = append(before, entries(user, fmt.Sprint(i), "deleted", 0)...)
	}
	before = slices.Concat(before, entries(user, "a", "left", 0), entries(user, "b", "redated", 0), entries(user, "c", "given away", 0))
	after = slices.Concat(entries(user, "a", "entered", 0), entries(user, "b", "redated", time.Second), entries(other, "c", "given away", 0))
	stale, later := entries(user, "d", "repaired", 0), entries(user, "e", "later", time.Hour)
	must(t, s.Put(t.Context(), driver.Batch{Entries: slices.Concat(before, stale)}))
	must(t, s.Put(t.Context(), driver.Batch{Entries: after, Remove: slices.Concat(before, later)}))
	must(t, s.Delete(t.Context(), stale))

	probed := time.UnixMicro(s.nextTimestamp() + 1)
	time.Sleep(time.Millisecond)
	through := repotest.Base.Add(time.Minute).UnixMicro()
	must(t, s.Erase(t.Context(), []driver.Extent{driver.HistoryExtent(user, through)}))
	must(t, s.Put(t.Context(), driver.Batch{Entries: slices.Concat(before, stale, later), AsOf: probed}))
	for value, want := range map[string]int{"deleted": 0, "left": 0, "redated": 1, "given away": 1, "repaired": 0, "later": 1} {
		for _, index := range []string{"click", "campaign"} {
			if rows := read(t, s, driver.Lookup(index, other+value), 10).Rows; len(rows) != want {
				t.Errorf("%s %s has %d rows, want %d", index, value, len(rows), want)
			}
		}
	}
	if notes, err := s.Table().Slice(t.Context(), family.Departures.Row(user), "", 10); err != nil || len(notes) != 2 {
		t.Errorf("%d notes are left, want the later event's: %v", len(notes), err)
	}
}

func TestEraseUnlistsOnlyEmptyBucketsThatNoWriteIsFilling(t *testing.T) {
	s, value := sharedStore(t), rand.Text()
	lookup := driver.Lookup("campaign", value)
	width := s.widthOf(lookup)
	list, session := appendPartition(nil, lookup, width), sessionOf(t, s)
	var extents []driver.Extent
	var want []int64
	for i, c := range []struct {
		age          time.Duration
		shared, kept bool
	}{{2 * unlistMargin, false, false}, {2 * unlistMargin, true, true}, {0, false, true}} {
		start := width.start(repotest.Base.UnixMicro()) - int64(i)*int64(width)
		must(t, session.Query(listBucket.text, 0, list, start, time.Now().Add(-c.age).UnixMicro(), 0).Exec())
		if c.shared {
			other := appendKey(nil, lookup, events.Key{Time: start, ID: "e", UserID: "other", Version: 1})
			must(t, session.Query(lookupsTable.put.text, appendBucket(slices.Clip(list), start), other).Exec())
		}
		if c.kept {
			want = append(want, start)
		}
		extents = append(extents, driver.EventExtent(lookup, events.Key{Time: start, ID: "e", UserID: "erased"}))
	}
	must(t, s.Erase(t.Context(), extents))
	expect := func(want []int64) {
		t.Helper()
		var got []int64
		listings := session.Query(listedBuckets, list, minTime, maxTime).Iter()
		for start := int64(0); listings.Scan(&start); {
			got = append(got, start)
		}
		if err := listings.Close(); err != nil || !slices.Equal(got, want) {
			t.Errorf("%v are listed, want %v: %v", got, want, err)
		}
	}
	must(t, s.UnlistPostponed(t.Context()))
	expect(want)

	must(t, s.unlistDue(t.Context(), time.Now().Add(unlistMargin+time.Minute)))
	expect(want[:1])
	notes, err := s.Table().Slice(t.Context(), postponedRow, string(list), 1)
	if err != nil || (len(notes) > 0 && strings.HasPrefix(notes[0].Field, string(list))) {
		t.Errorf("%q is still noted: %v", notes, err)
	}
}

func TestABucketThatManyErasuresTouchIsUnlistedLater(t *testing.T) {
	s, lookup := sharedStore(t), driver.Lookup("campaign", rand.Text())
	width := s.widthOf(lookup)
	list, start, session := appendPartition(nil, lookup, width), width.start(repotest.Base.UnixMicro()), sessionOf(t, s)
	must(t, session.Query(listBucket.text, 0, list, start, time.Now().Add(-2*unlistMargin).UnixMicro(), 0).Exec())
	keys := make([]events.Key, probesPerBucket+1)
	for i := range keys {
		keys[i] = events.Key{Time: start, ID: "e", UserID: rand.Text(), Version: 1}
		must(t, session.Query(lookupsTable.put.text, appendBucket(slices.Clip(list), start), appendKey(nil, lookup, keys[i])).Exec())
	}
	isListed := func() bool {
		t.Helper()
		listings := session.Query(listedBuckets, list, minTime, maxTime).Iter()
		defer func() { must(t, listings.Close()) }()
		return listings.NumRows() > 0
	}
	for _, key := range keys {
		must(t, s.Erase(t.Context(), []driver.Extent{driver.EventExtent(lookup, key)}))
	}
	if !isListed() {
		t.Error("the bucket was probed after every erasure")
	}
	must(t, s.unlistDue(t.Context(), time.Now().Add(unlistMargin+time.Minute)))
	if isListed() {
		t.Error("the empty bucket is still listed")
	}
}
