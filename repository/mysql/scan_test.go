package mysql

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func entriesIn(t *testing.T, s *Store, spans ...driver.Span) (n int) {
	t.Helper()
	for _, span := range spans {
		must(t, driver.EachPage(t.Context(), s, span, func(entries []driver.Entry) error {
			n += len(entries)
			return nil
		}))
	}
	return n
}

// TestWorkStaysInIndexRanges counts the rows that the server touches, on a pool of one connection.
func TestWorkStaysInIndexRanges(t *testing.T) {
	east, _ := newServers(t)
	s, list := open(t, east), clicks(6000, 1)
	for i := range list[:3000] { // so that time alone does not narrow a range
		list[i].Time = repotest.Base
	}
	batch := repotest.Batch(list...)
	must(t, s.Put(t.Context(), batch))
	server := s.servers[0]
	exec(t, server, "ANALYZE TABLE crossfade_events, crossfade_lookups")
	server.db.SetMaxOpenConns(1)
	server.db.SetConnMaxIdleTime(0)
	touched := func() (total int) {
		rows, err := server.db.QueryContext(t.Context(), "SHOW SESSION STATUS WHERE variable_name LIKE 'Handler_read%' OR variable_name = 'Handler_icp_attempts'")
		must(t, err)
		defer rows.Close()
		for name, n := "", 0; rows.Next(); total += n {
			must(t, rows.Scan(&name, &n))
		}
		must(t, rows.Err())
		return total
	}
	expect := func(name string, most int, work func() error) {
		t.Helper()
		before := touched()
		must(t, work())
		if n := touched() - before; n > most+100 || n <= 0 {
			t.Errorf("%s touched %d rows, want about %d", name, n, most)
		}
	}

	deep := list[1500].Key()
	for _, p := range []driver.Partition{driver.History("u0"), campaign} {
		all := driver.Everything(10)
		for _, r := range []driver.Range{
			all, driver.Only(deep), {From: all.From, Before: deep, Limit: 10}, {From: events.Key{Time: 0}, Before: deep.Floor(), Limit: 10},
			{From: all.From, Before: events.Key{Time: list[4000].Key().Time}, Limit: 10},
		} {
			expect(fmt.Sprintf("reading %+v of %+v", r, p), 30, func() error { _, err := s.Read(t.Context(), p, r); return err })
		}
	}
	from, before := list[2500].Key(), list[2510].Key()
	for _, span := range []driver.Span{
		{Bounds: bounds{From: &place{Key: from}, Before: &place{Key: before}}.encode()},
		{Bounds: bounds{From: &place{Key: from}, Before: &place{Key: before}, ByTime: true}.encode()},
		{Bounds: bounds{From: &place{campaign, from}, Before: &place{campaign, before}}.encode(), Lookups: true},
		s.Period(list[4000].Key().Time, list[4010].Key().Time)[0],
	} {
		span.Server = east.Name
		expect("scanning "+string(span.Bounds), 30, func() error { _, err := s.Scan(t.Context(), span, nil); return err })
	}
	expect("splitting", 3000, func() error { _, err := s.Split(t.Context(), 4); return err })
	expect("deleting", 900, func() error { return s.Delete(t.Context(), batch.Entries[:900]) })
}

func TestSpansAreEven(t *testing.T) {
	east, _ := newServers(t)
	s, list := open(t, east), clicks(4000, 800)
	list[0].Time = events.MaxTime
	batch := repotest.Batch(list...)
	batch.Entries = slices.DeleteFunc(batch.Entries, func(e driver.Entry) bool { return e.Partition == campaign })
	must(t, s.Put(t.Context(), batch))
	exec(t, s.servers[0], "ANALYZE TABLE crossfade_events, crossfade_lookups")
	spans, err := s.Split(t.Context(), 8)
	must(t, err)
	for _, span := range spans {
		if n := entriesIn(t, s, span); len(spans) != 16 || n > 1000 || span.Rows == 0 {
			t.Errorf("one of %d spans holds %d entries of %s, and estimates %d", len(spans), n, span.Table, span.Rows)
		}
	}
}

func TestPeriods(t *testing.T) {
	east, west := newServers(t)
	s, list := open(t, east, west), clicks(5000, 1)
	list[0].Time, list[1].Time = events.MinTime, events.MaxTime
	must(t, s.Put(t.Context(), repotest.Batch(list...)))
	at := func(i int) int64 { return list[i].Key().Time }
	for _, c := range []struct {
		from, through int64
		want          int
	}{
		{at(10), at(4900), 4891}, {at(10) + 1, at(12) - 1, 1}, {at(7), at(7), 1}, {at(8), at(7), 0},
		{math.MinInt64, math.MaxInt64, 5000}, {at(0), at(0), 1}, {at(1), at(1), 1}, {math.MinInt64, at(0) - 1, 0}, {at(1) + 1, math.MaxInt64, 0},
	} {
		if got := entriesIn(t, s, s.Period(c.from, c.through)...); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestPurge(t *testing.T) {
	east, west := newServers(t)
	s, list := open(t, east, west), clicks(6000, 100)
	must(t, s.Put(t.Context(), repotest.Batch(list...)))
	for _, c := range []struct {
		before       time.Time
		purged, left int
	}{{time.Time{}, 0, 6000}, {list[2500].Time, 2500, 3500}, {list[2500].Time, 0, 3500}} {
		purged, err := s.Purge(t.Context(), c.before)
		must(t, err)
		lookups := count(t, s.servers[0], "crossfade_lookups") + count(t, s.servers[1], "crossfade_lookups")
		if left := len(idsIn(t, s, campaign, 1000)); purged != int64(c.purged) || left != c.left || lookups != 2*c.left {
			t.Fatalf("%+v: purged %d rows, and left %d with %d lookup entries", c, purged, left, lookups)
		}
	}
}

func TestLookupsSkipEntriesWithoutARow(t *testing.T) {
	east, _ := newServers(t)
	s := open(t, east)
	must(t, s.Put(t.Context(), repotest.Batch(clicks(50, 1)...)))
	exec(t, s.servers[0], "DELETE FROM crossfade_events WHERE id NOT IN ('0', '20', '21')")
	if got := idsIn(t, s, campaign, 2); !slices.Equal(got, []string{"21", "20", "0"}) {
		t.Errorf("got %q", got)
	}
}

func TestLargeRowsComeInBoundedPages(t *testing.T) {
	const total, size = 24, 900_000
	east, _ := newServers(t)
	s := open(t, east)
	var list []events.Event
	for i := range total {
		list = append(list, repotest.Event("u", fmt.Sprint(i), 0, `{"campaign":"c","fill":%q}`, strings.Repeat("x", size)))
	}
	must(t, s.Put(t.Context(), repotest.Batch(list...)))
	slice, err := s.Read(t.Context(), campaign, driver.Everything(repository.MaxLimit))
	must(t, err)
	span := s.Period(math.MinInt64, math.MaxInt64)[0]
	page, err := s.Scan(t.Context(), span, nil)
	must(t, err)
	if want := driver.PageBytes/size + 1; len(slice.Rows) != want || !slice.More || len(page.Entries) != want {
		t.Errorf("a read returned %d rows and a scan %d, want %d", len(slice.Rows), len(page.Entries), want)
	}
	if read, scanned := len(idsIn(t, s, campaign, 100)), entriesIn(t, s, span); read != total || scanned != total {
		t.Errorf("reads found %d rows and scans %d", read, scanned)
	}
}
