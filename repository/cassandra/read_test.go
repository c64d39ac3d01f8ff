package cassandra

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// scanned returns the ids that a scan finds in one partition, and the most content that a page held.
func scanned(t *testing.T, s *Store, p driver.Partition) (ids []string, pageBytes int) {
	t.Helper()
	spans, err := s.Split(t.Context(), 1)
	must(t, err)
	span := spans[slices.IndexFunc(spans, func(span driver.Span) bool { return span.Lookups != p.IsHistory() })]
	must(t, driver.EachPage(t.Context(), s, span, func(entries []driver.Entry) error {
		size := 0
		for _, entry := range entries {
			size += len(entry.Attributes.JSON())
			if entry.Partition == p && entry.Intact() {
				ids = append(ids, entry.Key.ID)
			}
		}
		pageBytes = max(pageBytes, size)
		return nil
	}))
	slices.Sort(ids)
	return ids, pageBytes
}

type queryCount struct{ atomic.Int64 }

func (c *queryCount) Trace([]byte) { c.Add(1) }

func TestSparseBucketsTakeFewQueries(t *testing.T) {
	s, value := open(t, sharedStore(t).options), testenv.Name()
	var list []events.Event
	for i := range 200 { // from the present to before 1970
		list = append(list, repotest.Event(value, fmt.Sprint(i), -time.Duration(i)*150*day, `{"campaign":%q}`, value))
	}
	batch := repotest.Batch(list...)
	must(t, s.Put(t.Context(), batch))
	batch.Retention = 100 * 365 * day // which lists each bucket a second time
	must(t, s.Put(t.Context(), batch))

	var queries queryCount
	sessionOf(t, s).SetTrace(&queries)
	for _, limit := range []int{200, 90} {
		queries.Store(0)
		slice := read(t, s, driver.Lookup("campaign", value), limit)
		if !slices.EqualFunc(slice.Rows, list[:limit], func(r driver.Row, e events.Event) bool { return r.Key == e.Key() }) {
			t.Errorf("with a limit of %d, got %d rows or the wrong ones", limit, len(slice.Rows))
		}
		if n := queries.Load(); n > 25 || slice.More != (limit < len(list)) {
			t.Errorf("with a limit of %d, More is %v after %d queries", limit, slice.More, n)
		}
	}
}

func TestAWrongBucketHintChangesNoAnswer(t *testing.T) {
	s, usual := open(t, sharedStore(t).options), testenv.Name()
	// Every value has an event on day 0. One also has a later event, and one an earlier.
	days := map[string][]time.Duration{usual: {0}, usual + "-later": {day, 0}, usual + "-earlier": {0, -day}}
	for value, times := range days {
		for _, after := range times {
			must(t, s.Put(t.Context(), repotest.Batch(repotest.Event(value, after.String(), after, `{"campaign":%q}`, value))))
		}
	}
	for value, times := range days {
		for range 2 {
			read(t, s, driver.Lookup("campaign", usual), 5)
		}
		if !s.bucketHints["campaign"].repeated.Load() {
			t.Fatal("two reads that started in one bucket left no hint")
		}
		got := read(t, s, driver.Lookup("campaign", value), 5).Rows
		if !slices.EqualFunc(got, times, func(row driver.Row, after time.Duration) bool { return row.Key.ID == after.String() }) {
			t.Errorf("%s reads as %+v", value, got)
		}
	}
}

func TestScanOmitsWhatReadCannotReach(t *testing.T) {
	s, value := sharedStore(t), testenv.Name()
	lookup := driver.Lookup("campaign", value)
	batch := repotest.Batch(repotest.Event(value, "a", 0, `{"campaign":%q}`, value), repotest.Event(value, "b", day, `{"campaign":%q}`, value))
	expect := func(s *Store, want ...string) {
		t.Helper()
		if got, _ := scanned(t, s, lookup); !slices.Equal(got, want) || len(read(t, s, lookup, 10).Rows) != len(want) {
			t.Fatalf("a scan finds %q, want %q, and a read must agree", got, want)
		}
	}
	must(t, s.Put(t.Context(), batch))
	must(t, sessionOf(t, s).Query("DELETE FROM buckets WHERE partition=? AND start=?",
		appendPartition(nil, lookup, s.widthOf(lookup)), repotest.Base.UnixMicro()).WithTimestamp(s.nextTimestamp()).Exec())
	expect(s, "b")
	must(t, s.Put(t.Context(), batch))
	expect(s, "a", "b")

	for _, width := range []time.Duration{0, 2 * day} {
		options := s.options
		options.Buckets = map[string]time.Duration{"campaign": width}
		expect(open(t, options))
	}
}

func TestLargeRowsComeInBoundedPages(t *testing.T) {
	const count, size = 24, 900_000
	s, user := sharedStore(t), testenv.Name()
	var entries []driver.Entry
	for i := range count {
		entries = append(entries, repotest.Batch(padded(user, fmt.Sprint(i), size)).Entries[0])
	}
	must(t, s.Put(t.Context(), driver.Batch{Entries: entries}))

	slice := read(t, s, driver.History(user), repository.MaxLimit)
	if n := len(slice.Rows); !slice.More || n != driver.PageBytes/size+1 || !slice.Rows[n-1].Intact() {
		t.Errorf("a read returned %d rows, and More is %v", n, slice.More)
	}
	if ids, pageBytes := scanned(t, s, driver.History(user)); len(ids) != count || pageBytes > driver.PageBytes+events.MaxAttributeBytes {
		t.Errorf("a scan found %d rows, in pages of up to %d bytes", len(ids), pageBytes)
	}
	must(t, s.Delete(t.Context(), entries))
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x94\x01\xa1c\xc2\xa2{}"))
	f.Add([]byte("\x01c\xc0\x84\x3dv12345678"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var row driver.Row
		if large, _ := new(bodyDecoder).decode(string(b), &row); large < 0 || len(row.Type) > len(b) {
			t.Errorf("%q decodes to %+v and a large body of %d bytes", b, row, large)
		}
		if p, ok := parseLookup(b); ok && (p.Index == "" || p.Value == "") {
			t.Errorf("%q parses as %+v", b, p)
		}
	})
}
