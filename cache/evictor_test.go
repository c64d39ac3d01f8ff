//go:build linux

package cache

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// byHand opens a bounded cache that always reads the head afresh, and whose rounds the test runs.
func byHand(t *testing.T, table driver.Table, maxEntries int) *Cache {
	c := openIdle(t, table, Options{Name: testenv.Name(), TTL: time.Hour, MaxEntries: maxEntries}, generousTiming)
	c.timing.headAge = 0
	return c
}

func expectKeys(t *testing.T, c *Cache, want string) {
	t.Helper()
	got := ""
	for _, key := range "abcdefgh" {
		if value(t, c, string(key)) != none {
			got += string(key)
		}
	}
	if got != want {
		t.Errorf("the cache has %q, want %q", got, want)
	}
}

func putKeys(t *testing.T, c *Cache, keys string) {
	t.Helper()
	for _, key := range keys {
		put(t, c, string(key), "v", 0)
	}
}

func testEviction(t *testing.T, table driver.Table) {
	c := byHand(t, table, 3)
	e := &evictor{cache: c}
	after := func(keys, want string, evictions int64) {
		t.Helper()
		putKeys(t, c, keys)
		must(t, e.round(t.Context()))
		expectKeys(t, c, want)
		if c.Stats().Evictions != evictions {
			t.Errorf("%d evictions, want %d", c.Stats().Evictions, evictions)
		}
	}
	after("abcaaa", "abc", 0)
	after("d", "acd", 1)
	must(t, c.Delete(t.Context(), "d"))
	after("e", "ace", 1)
	put(t, c, "e", "v", time.Microsecond)
	after("f", "acf", 1)
	e = &evictor{cache: c} // as after a restart
	after("b", "abf", 2)
	must(t, c.Clear(t.Context()))
	after("gha", "agh", 2)
	if seen, err := c.readEntry(t.Context(), "f"); err != nil || seen.kind != kindGone {
		t.Errorf("a cleared entry still takes space: %+v, %v", seen, err)
	}
	for range 2 * settleRounds {
		must(t, e.round(t.Context()))
	}
	after("c", "ach", 3)
}

func testLateEviction(t *testing.T, table driver.Table) {
	c := byHand(t, table, 1)
	e := &evictor{cache: c}
	putKeys(t, c, "a")
	must(t, e.round(t.Context()))
	e.removals = e.index.takeExcess(0, 0, 1)
	putKeys(t, c, "a")
	must(t, e.removeExcess(t.Context(), 0))
	expectKeys(t, c, "a")
}

func testLateEvictor(t *testing.T, table driver.Table) {
	c := byHand(t, table, 10)
	late, next := &evictor{cache: c}, &evictor{cache: c}
	must(t, late.round(t.Context()))
	for range 3 {
		putKeys(t, c, "a")
		must(t, next.round(t.Context()))
	}
	must(t, late.tidy(t.Context(), true))
	h, err := c.freshHead(t.Context())
	must(t, err)
	if h.pages != next.pages {
		t.Errorf("the pages went back from %+v to %+v", next.pages, h.pages)
	}
}

func TestTheJournalStaysSmall(t *testing.T) {
	c := byHand(t, embeddedTable(t), 3)
	e := &evictor{cache: c}
	putKeys(t, c, "ab")
	overwrites := slices.Repeat([]*item{{record: record{key: "h", stamp: 1}}}, 1000)
	const rounds = 60
	for range rounds {
		putKeys(t, c, "c")
		must(t, c.addRecords(t.Context(), e.pages.open, slices.Values(overwrites)))
		must(t, e.round(t.Context()))
	}
	total := 0
	for page := range e.pages.open + 1 {
		count, err := c.readPage(t.Context(), page, func(record) {})
		must(t, err)
		total += count
	}
	if total > rounds*len(overwrites)/2 {
		t.Errorf("the journal has %d records", total)
	}
	putKeys(t, c, "d")
	must(t, (&evictor{cache: c}).round(t.Context()))
	expectKeys(t, c, "bcd")
}

func TestARecordThatComesLateCounts(t *testing.T) {
	c := byHand(t, embeddedTable(t), 1)
	e := &evictor{cache: c}
	putKeys(t, c, "a")
	for range 5 {
		must(t, e.round(t.Context()))
	}
	must(t, c.store(t.Context(), &head{}, "b", entry{stamp: now(), kind: kindBytes}, time.Hour)) // into the first page
	for range settleRounds {
		must(t, e.round(t.Context()))
	}
	expectKeys(t, c, "b")
}

func TestAnotherProcessTakesOverEviction(t *testing.T) {
	table := embeddedTable(t)
	options := Options{Name: "c", TTL: time.Hour, MaxEntries: 2}
	first := openWith(t, table, options, generousTiming)
	putKeys(t, first, "abc")
	testenv.Await(t, "an eviction", func() bool { return first.Stats().Evictions == 1 })
	second := openWith(t, table, options, generousTiming)
	must(t, first.Close())
	putKeys(t, second, "d")
	testenv.Await(t, "the next eviction", func() bool { return second.Stats().Evictions == 1 })
	expectKeys(t, second, "cd")
}

func TestIndexIgnoresOrderAndRepeats(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var records []record
		latest := map[string]record{}
		for stamp := range int64(60) {
			r := record{key: fmt.Sprint(random.IntN(20)), stamp: 10 * stamp, written: stamp, expires: random.Int64N(4)}
			records, latest[r.key] = append(records, r, r), r
		}
		random.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
		x := newIndex()
		for _, r := range records {
			x.apply(r)
			x.expire(1)
		}
		maps.DeleteFunc(latest, func(_ string, r record) bool { return r.expires <= 1 })
		live := slices.SortedFunc(maps.Values(latest), func(a, b record) int { return cmp.Compare(a.written, b.written) })
		got, want := x.takeExcess(0, 5, 100), live[:max(len(live)-5, 0)]
		if !slices.EqualFunc(got, want, func(a *item, b record) bool { return a.key == b.key }) {
			t.Fatalf("evicted %v, want %v", got, want)
		}
	}
}

// A half-open connection never answers, while the next one works.
func TestAnUnansweredRequestForTheLeaseIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := &faultyTable{Table: embeddedTable(t)}
		table.fault.Store(int32(repotest.Hung))
		c := openWith(t, table, Options{Name: "c", TTL: time.Hour, MaxEntries: 2}, generousTiming)
		synctest.Wait()
		table.fault.Store(int32(repotest.Healthy))
		time.Sleep(2 * tableTimeout)
		putKeys(t, c, "abc")
		time.Sleep(tableTimeout)
		if got := c.Stats().Evictions; got != 1 {
			t.Errorf("%d entries were evicted, want 1", got)
		}
	})
}
