package cassandra

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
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
	var got []int64
	listings := session.Query(listedBuckets, list, minTime, maxTime).Iter()
	for start := int64(0); listings.Scan(&start); {
		got = append(got, start)
	}
	if err := listings.Close(); err != nil || !slices.Equal(got, want) {
		t.Errorf("%v are listed, want %v: %v", got, want, err)
	}
}
