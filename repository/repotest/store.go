package repotest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

func runStore(t *testing.T, store driver.Store) {
	for name, test := range map[string]func(*testing.T, driver.Store){
		"every range of keys":             testRanges,
		"delete and put again":            testDelete,
		"erase takes just its extents":    testErase,
		"a batch removes entries":         testRemove,
		"put replaces altered content":    testReplace,
		"reads are charged to a budget":   testBudget,
		"spans cover each entry one time": testScan,
	} {
		t.Run(name, func(t *testing.T) { test(t, store) })
	}
}

func readAll(t *testing.T, store driver.ReadWriter, partition driver.Partition, r driver.Range) (rows []driver.Row) {
	t.Helper()
	must(t, driver.EachRow(t.Context(), store, partition, r, func(row *driver.Row) bool {
		rows = append(rows, *row)
		return true
	}))
	return rows
}

// testRanges uses keys that differ in one field at a time, and texts that collations would merge or misorder.
func testRanges(t *testing.T, store driver.Store) {
	user, campaign := unique(), unique()
	var rows []driver.Row
	add := func(event events.Event, marker bool) {
		row := driver.NewRow(&event)
		row.Key.Marker = marker
		rows = append(rows, row)
	}
	for _, id := range []string{"a", "B", "a ", "a\x00", "á"} {
		add(Event(user, id, 0, `{"campaign":%q}`, campaign), false)
	}
	for _, after := range []time.Duration{-60 * 365 * 24 * time.Hour, -time.Microsecond, time.Microsecond, 72 * time.Hour} {
		add(Event(user, "a", after, `{"campaign":%q}`, campaign), false)
	}
	for n := range 4 {
		add(Version(255, Event(user, "a", 0, `{"campaign":%q,"n":%d}`, campaign, n)), n%2 == 0)
	}
	add(Version(1<<40, Event(user, "a", 0, `{"campaign":%q}`, campaign)), false)
	add(Event(user+"x", "a", 0, `{"campaign":%q}`, campaign), false)
	must(t, store.Put(t.Context(), Schema.Batch(rows)))
	slices.SortFunc(rows, func(a, b driver.Row) int { return b.Key.Compare(a.Key) })

	for _, partition := range []driver.Partition{driver.History(user), driver.Lookup("campaign", campaign)} {
		held := slices.DeleteFunc(slices.Clone(rows), func(row driver.Row) bool { return partition.IsHistory() && row.Key.UserID != user })
		all := driver.Everything(3)
		ranges := []driver.Range{all}
		for _, row := range held {
			for _, bound := range []events.Key{row.Key, row.Key.Floor(), {Time: row.Key.Time}} {
				ranges = append(ranges, driver.Range{From: all.From, Before: bound, Limit: 6}, driver.Range{From: bound, Before: all.Before, Limit: 100})
			}
			ranges = append(ranges, driver.Only(row.Key), driver.Range{From: row.Key, Before: row.Key, Limit: 1})
		}
		for _, r := range ranges {
			want := slices.DeleteFunc(slices.Clone(held), func(row driver.Row) bool { return !r.Contains(row.Key) })
			if got := readAll(t, store, partition, r); !slices.Equal(got, want) {
				t.Fatalf("%+v, %+v:\n got %+v\nwant %+v", partition, r, got, want)
			}
		}
	}
}

func testDelete(t *testing.T, store driver.Store) {
	user := unique()
	gone := Batch(Event(user, "gone", 0, `{"click":%q,"campaign":%[1]q}`, user))
	must(t, store.Put(t.Context(), Batch(Event(user, "kept", 0, `{"click":%q,"campaign":%[1]q}`, user))))
	expect := func(want ...int) {
		t.Helper()
		for i, entry := range gone.Entries {
			if got := readAll(t, store, entry.Partition, driver.Everything(10)); len(got) != want[i] {
				t.Fatalf("%+v holds %+v, want %d rows", entry.Partition, got, want[i])
			}
		}
	}
	for range 2 {
		must(t, store.Put(t.Context(), gone))
		expect(2, 2, 2)
		must(t, store.Delete(t.Context(), gone.Entries[2:]))
		expect(2, 2, 1)
		must(t, store.Delete(t.Context(), gone.Entries))
		expect(1, 1, 1)
	}
}

// testRemove changes few rows and many, of each size that a store may keep in another way.
func testRemove(t *testing.T, store driver.Store) {
	const century, decade = 100 * 365 * 24 * time.Hour, 10 * 365 * 24 * time.Hour
	for _, c := range []struct {
		rows, users, bytes int
		retention          time.Duration
	}{
		{1, 1, 0, 0}, {1, 1, 0, decade}, {1, 1, 600, century}, {1, 1, 20_000, 0},
		{200, 1, 0, 0}, {200, 2, 0, decade}, {200, 50, 0, 0}, {40, 20, 0, decade}, {20, 10, 600, decade}, {4, 2, 20_000, decade},
	} {
		run := unique()
		version := func(status string, bytes int) []driver.Entry {
			var list []events.Event
			for i := range c.rows {
				list = append(list, Event(fmt.Sprint(run, i%c.users), fmt.Sprint(i), time.Duration(i/100)*72*time.Hour,
					`{"campaign":%q,"click":"%[1]s%s","text":%q}`, run, status, strings.Repeat("x", bytes)))
			}
			return Batch(list...).Entries
		}
		var held []driver.Entry
		for step, next := range [][]driver.Entry{version("new", c.bytes), version("paid", c.bytes), version("paid", 1), nil, version("new", c.bytes)} {
			batch := driver.Batch{Entries: next, Remove: held, Retention: c.retention}
			must(t, store.Put(t.Context(), batch))
			want := map[driver.Partition][]driver.Row{}
			for _, entry := range held {
				want[entry.Partition] = nil
			}
			for _, entry := range next {
				want[entry.Partition] = append(want[entry.Partition], *entry.Row)
			}
			for partition, rows := range want {
				slices.SortFunc(rows, func(a, b driver.Row) int { return b.Key.Compare(a.Key) })
				if got := readAll(t, store, partition, driver.Everything(1000)); !slices.Equal(got, rows) {
					t.Fatalf("%+v, step %d: %+v has %d rows, want %d others", c, step, partition, len(got), len(rows))
				}
			}
			held = next
		}
	}
}

func testReplace(t *testing.T, store driver.Store) {
	event := Event(unique(), "e", 0, `{"word":"right"}`)
	right, altered := Batch(event), Batch(event)
	altered.Entries[0].Attributes = events.StoredAttributes(`{"word":"Right"}`)
	for _, batch := range []driver.Batch{altered, right} {
		must(t, store.Put(t.Context(), batch))
		got := readAll(t, store, driver.History(event.UserID), driver.Everything(10))
		if len(got) != 1 || got[0] != *batch.Entries[0].Row {
			t.Fatalf("got %+v, want %+v", got, *batch.Entries[0].Row)
		}
	}
}

// budget refuses what goes beyond its bytes.
type budget struct{ left atomic.Int64 }

var errOverBudget = errors.New("over the budget")

func (b *budget) Hold(bytes int) error {
	if b.left.Add(-int64(bytes)) < 0 {
		return errOverBudget
	}
	return nil
}

func (b *budget) Release(bytes int) { b.left.Add(int64(bytes)) }

func testBudget(t *testing.T, store driver.Store) {
	const count, size = 5, 50_000
	user := unique()
	var list []events.Event
	for i := range count {
		list = append(list, Event(user, fmt.Sprint(i), 0, `{"campaign":%q,"text":%q}`, user, strings.Repeat("x", size)))
	}
	must(t, store.Put(t.Context(), Batch(list...)))
	for _, partition := range []driver.Partition{driver.History(user), driver.Lookup("campaign", user)} {
		for bytes, want := range map[int64]error{(count + 1) * size: nil, (count - 1) * size: errOverBudget} {
			var b budget
			b.left.Store(bytes)
			if _, err := store.Read(driver.WithBudget(t.Context(), &b), partition, driver.Everything(10)); !errors.Is(err, want) {
				t.Errorf("%+v within %d bytes: got %v, want %v", partition, bytes, err, want)
			}
		}
	}
}

func testScan(t *testing.T, store driver.Store) {
	run := unique()
	var list []events.Event
	for i := range 7000 {
		user := i % 500
		if i > 1000 {
			user = 0 // more rows than a page holds
		}
		list = append(list, Event(fmt.Sprint(run, user), fmt.Sprint(i), time.Duration(i/2)*time.Minute, `{"campaign":"%s%d"}`, run, i%3))
	}
	batch := Batch(list...)
	must(t, store.Put(t.Context(), batch))
	type place struct {
		driver.Partition
		events.Key
	}
	for _, parts := range []int{1, 7} {
		unseen := map[place]*driver.Row{}
		for _, entry := range batch.Entries {
			unseen[place{entry.Partition, entry.Key}] = entry.Row
		}
		spans, err := store.Split(t.Context(), parts)
		must(t, err)
		saved, err := json.Marshal(spans)
		must(t, err)
		spans = nil
		must(t, json.Unmarshal(saved, &spans))
		for _, span := range spans {
			if parts > 1 {
				span.PageBytes = 64 << 10
			}
			must(t, driver.EachPage(t.Context(), store, span, func(entries []driver.Entry) error {
				for _, entry := range entries {
					if !strings.HasPrefix(entry.Key.UserID, run) {
						continue
					}
					want := unseen[place{entry.Partition, entry.Key}]
					if want == nil || span.Lookups == entry.Partition.IsHistory() || (!span.KeysOnly && *entry.Row != *want) {
						return fmt.Errorf("span %+v has an unexpected, repeated or altered entry: %+v %+v", span, entry.Partition, *entry.Row)
					}
					delete(unseen, place{entry.Partition, entry.Key})
				}
				return nil
			}))
		}
		if len(unseen) > 0 {
			t.Fatalf("a scan in %d parts missed %d entries", parts, len(unseen))
		}
	}
}
