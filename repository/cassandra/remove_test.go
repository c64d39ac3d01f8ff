package cassandra

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestAsOfOrdersPutsAndRemovals(t *testing.T) {
	s := sharedStore(t)
	for _, c := range []struct{ rows, bytes int }{{1, 0}, {1, 600}, {1, 20_000}, {100, 0}} {
		user := rand.Text()
		version := func(bytes int) []driver.Entry {
			var list []events.Event
			for i := range c.rows {
				list = append(list, padded(user, fmt.Sprint(i), bytes))
			}
			return repotest.Batch(list...).Entries
		}
		first, second := version(c.bytes), version(c.bytes+1)
		start, err := s.Now(t.Context())
		must(t, err)
		for _, step := range []struct {
			what              string
			at                time.Duration // in microseconds
			put, remove, want []driver.Entry
		}{
			{"a removal", 2, nil, first, nil},
			{"an earlier put", 1, first, nil, nil},
			{"a put of the same time", 2, first, nil, nil},
			{"a later put", 4, first, nil, first},
			{"an earlier removal", 3, nil, first, first},
			{"a replacement", 6, second, first, second},
			{"a late copy", 5, first, nil, second},
			{"a change back", 7, first, second, first},
			{"a repeated replacement", 6, second, first, first},
		} {
			must(t, s.Put(t.Context(), driver.Batch{Entries: step.put, Remove: step.remove, AsOf: start.Add(step.at * time.Microsecond)}))
			for _, entry := range first[:3] {
				got := read(t, s, entry.Partition, 1000).Rows
				if len(got) != len(step.want)/3 || (len(got) > 0 && got[0].Attributes != step.want[0].Attributes) {
					t.Fatalf("%+v: after %s, %+v has %d rows, or the wrong ones", c, step.what, entry.Partition, len(got))
				}
			}
		}
	}
}

func TestAListingIsStampedWithThePresent(t *testing.T) {
	s := sharedStore(t)
	user := rand.Text()
	list := appendPartition(nil, driver.Lookup("campaign", user), bucketWidth(day.Microseconds()))
	// A listing that has expired hides older ones, as this removal does.
	must(t, sessionOf(t, s).Query("DELETE FROM buckets WHERE partition=?", list).WithTimestamp(s.nextTimestamp()).Exec())
	batch := repotest.Batch(padded(user, "e", 0))
	batch.AsOf = time.Now().Add(-time.Hour)
	must(t, s.Put(t.Context(), batch))
	if got := read(t, s, driver.Lookup("campaign", user), 10).Rows; len(got) != 1 {
		t.Errorf("the lookup has %d rows", len(got))
	}
}

func TestNowNeverRepeats(t *testing.T) {
	s := sharedStore(t)
	var last time.Time
	for range 300 {
		now, err := s.Now(t.Context())
		must(t, err)
		if now.UnixMicro() <= last.UnixMicro() || time.Since(now).Abs() > time.Hour {
			t.Fatalf("%v follows %v", now, last)
		}
		last = now
	}
}

func TestUpdatesTakeWholePreparedBatchesOfTheRightSize(t *testing.T) {
	s := sharedStore(t)
	session := sessionOf(t, s)
	for _, users := range []int{300, 1} {
		run := rand.Text()
		version := func(status string) []driver.Entry {
			var list []events.Event
			for i := range 300 {
				list = append(list, repotest.Event(fmt.Sprint(run, i%users), fmt.Sprint(i), 0, `{"click":"%s%d","status":%q}`, run, i, status))
			}
			return repotest.Batch(list...).Entries
		}
		update := driver.Batch{Entries: version("paid"), Remove: version("pending")}
		p := planned(s, update, time.Now().Unix())
		replacements := 0
		for _, b := range p.pack(session.batchBytes, session.router.ring().replicaSet) {
			if p.statements[b.writes[0].statement] == batchedSet { // a sample
				continue
			}
			replacements += len(b.writes)
			r := newRequest(p, b.writes, session.listedRows)
			if r.whole == "" {
				t.Fatalf("a batch of %d updates is not prepared whole", len(b.writes))
			}
			results := session.Query(r.whole, r.args...).Iter()
			if slices.ContainsFunc(results.Warnings(), func(w string) bool { return strings.Contains(w, "exceeding specified threshold") }) {
				t.Errorf("a batch of %d bytes is too big: %s", b.size, results.Warnings())
			}
			must(t, results.Close())
		}
		if replacements != len(update.Entries) {
			t.Errorf("%d updated entries take %d writes", len(update.Entries), replacements)
		}
	}
}

func TestRemovedRowsFailNoScanOrRead(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Hosts: testenv.Cassandra(t), Keyspace: testenv.Name(), Buckets: map[string]time.Duration{"status": 30 * day}})
	must(t, s.Init(t.Context()))
	t.Cleanup(func() { must(t, drop(open(t, s.options))) })

	const longID = "east/orders/6f1c2a9e-7b1d-4c55-9a0e-3d2f8b7c1e44"
	var batch driver.Batch
	live := map[driver.Partition][]driver.Row{}
	add := func(p driver.Partition, isLive bool, event events.Event) {
		row := driver.NewRow(&event)
		if isLive {
			batch.Entries, live[p] = append(batch.Entries, driver.Entry{Partition: p, Row: &row}), append(live[p], row)
		} else {
			batch.Remove = append(batch.Remove, driver.Entry{Partition: p, Row: &row})
		}
	}
	// The live rows in the hot row's group lie among its tombstones. The lookup's crowded bucket is one of several.
	hot, pending, gone := driver.History("hot"), driver.Lookup("status", "pending"), driver.History("gone")
	for i := range tooManyTombstones + 100 {
		add(hot, i%10_000 == 0, repotest.Event("hot", longID, 0, `{"n":%d}`, i))
		add(pending, i < 3 || i > tooManyTombstones+96, repotest.Event("u", fmt.Sprint(i), time.Duration(i)*time.Millisecond, `{}`))
		add(gone, false, repotest.Event("gone", fmt.Sprint(i), time.Duration(i)*time.Second, `{}`))
	}
	for _, after := range []time.Duration{-60 * day, 60 * day, 120 * day} {
		add(pending, true, repotest.Event("u", fmt.Sprint(after), after, `{}`))
	}
	must(t, s.Put(t.Context(), batch))

	var queries queryCount
	session := sessionOf(t, s)
	for _, p := range []driver.Partition{hot, pending, gone} {
		want := live[p]
		slices.SortFunc(want, func(a, b driver.Row) int { return b.Key.Compare(a.Key) })
		queries.Store(0)
		session.SetTrace(&queries)
		got := read(t, s, p, 100)
		session.SetTrace(nil)
		if !slices.Equal(got.Rows, want) || got.More {
			t.Errorf("%+v has %d rows, want these %d in order", p, len(got.Rows), len(want))
		}
		// An even split would take 16 queries at each of many steps.
		if n := queries.Load(); n < 3 || n > 15 {
			t.Errorf("%+v took %d queries", p, n)
		}
	}

	spans, err := s.Split(t.Context(), 1)
	must(t, err)
	for i, p := range []driver.Partition{hot, pending} {
		var want []string
		for _, row := range live[p] {
			want = append(want, row.Key.ID)
		}
		if got, split := scanIDs(t, s, spans[i], nil); !split || !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("a scan of %s met %d rows, want these %d; split: %v", spans[i].Table, len(got), len(want), split)
		}
	}
}

func TestCutsCoverTheRangeOnce(t *testing.T) {
	var samples [][]byte
	for n := byte(200); n > 0; n-- {
		samples = append(samples, []byte{n})
		parts, before := allKeys.cutAt(samples), allKeys.Before
		for _, part := range parts {
			if part.isEmpty() || !slices.Equal(part.Before, before) {
				t.Fatalf("%d samples give %v", len(samples), parts)
			}
			before = part.From
		}
		if len(parts) < 2 || !slices.Equal(before, allKeys.From) {
			t.Fatalf("%d samples give %v", len(samples), parts)
		}
	}
}

// meddler is a budget that acts whenever a read has taken a row, which is before it fetches a large body.
type meddler struct {
	act  func()
	held int
}

func (m *meddler) Hold(bytes int) error { m.held += bytes; m.act(); return nil }
func (m *meddler) Release(bytes int)    { m.held -= bytes }

func TestALargeRowThatIsReplacedWhileItIsRead(t *testing.T) {
	s, user := sharedStore(t), rand.Text()
	var present []driver.Entry
	size := 2 * maxPagedBytes
	update := func() {
		size++
		next := repotest.Batch(padded(user, "e", size)).Entries
		must(t, s.Put(t.Context(), driver.Batch{Entries: next, Remove: present}))
		present = next
	}
	update()

	for updates, want := range map[int]int{1: 1, readAttempts: 0} {
		budget := &meddler{act: func() {
			if updates--; updates >= 0 {
				update()
			}
		}}
		got, err := s.Read(driver.WithBudget(t.Context(), budget), driver.History(user), driver.Everything(10))
		must(t, err)
		if len(got.Rows) != want || want == 1 && got.Rows[0] != *present[0].Row || budget.held > 2*size {
			t.Errorf("got %d rows for %d bytes, want %d of the present version", len(got.Rows), budget.held, want)
		}
	}

	session, at := sessionOf(t, s), token([]byte(user))
	scan := scanning{rowReader: rowReader{session: session, table: eventsTable, maxBytes: driver.PageBytes}, store: s}
	must(t, scan.take(session.scanPage(t.Context(), eventsTable, region{After: at - 1, Through: at, Keys: allKeys}, 10)))
	update()
	if entries, err := scan.entries(t.Context()); err != nil || scan.taken != 1 || len(entries) != 0 {
		t.Errorf("a scan gives %d entries for %d removed rows: %v", len(entries), scan.taken, err)
	}
}
