package rollup

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// interceptedStore is a store that runs a function in place of each Put.
type interceptedStore struct {
	driver.Store
	put func(do func() error) error
}

func (h interceptedStore) Put(ctx context.Context, batch driver.Batch) error {
	return h.put(func() error { return h.Store.Put(ctx, batch) })
}

func (s *testSite) writeThrough(hook *Hook, store driver.ReadWriter, batch []events.Event) error {
	var rows []driver.Row
	for i := range batch {
		rows = append(rows, driver.NewRow(&batch[i]))
	}
	return (Hooked{ReadWriter: store, Hook: hook}).Put(s.Context(), s.schema.Batch(rows))
}

func (s *testSite) count(key string) (count int64) {
	s.Helper()
	for _, b := range s.ask(key, Query{From: s.start.Add(-730 * day), Step: day}).Buckets {
		count += b.Count
	}
	return count
}

func (s *testSite) expectFresh(key string, since time.Time) {
	s.Helper()
	if fresh := s.ask(key, Query{}).Freshness; fresh.Until.Before(since) {
		s.Fatalf("key %s is fresh only until %s, %s too early", key, fresh.Until, since.Sub(fresh.Until))
	}
}

func TestAWriterMayDieAtAnyStep(t *testing.T) {
	for step, finished := 0, false; !finished; step++ {
		s := newSite(t)
		s.drain()
		var want int64
		store := interceptedStore{s.store, func(do func() error) error { want = 2; return do() }}
		batch := []events.Event{click("late", s.start, "a", "1"), click("new", time.Now(), "a", "1")}
		finished = s.writeThrough(&Hook{Table: s.crashing(step/2, step%2 == 0).Table}, store, batch) == nil
		died := time.Now()
		if fresh := s.ask("a", Query{}).Freshness; want > 0 && (fresh.Until.After(died) || fresh.RecentUntil.After(died)) {
			t.Fatalf("after step %d, the rollup claims to count what it does not", step)
		}
		if rows := s.drain().Rows.Load(); s.count("a") != want || rows > want {
			t.Fatalf("after step %d, %d of %d events are counted, from %d rows", step, s.count("a"), want, rows)
		}
		s.ahead.Store(int64(intentTimeout))
		s.drain()
		s.expectFresh("a", died)
	}
}

// silentOnce is a table whose first Set gets no answer, as over a half-open connection.
type silentOnce struct {
	driver.Table
	asked atomic.Bool
}

func (t *silentOnce) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	if !t.asked.Swap(true) {
		<-ctx.Done()
		return ctx.Err()
	}
	return t.Table.Set(ctx, at, cells, ttl)
}

func TestAHalfOpenConnectionToTheControlTableFailsNoWrite(t *testing.T) {
	s := newSite(t)
	s.drain()
	table := &silentOnce{Table: s.Table()}
	hook := &Hook{Table: func() driver.Table { return table }}
	if err := s.writeThrough(hook, s.store, []events.Event{click("new", time.Now(), "a", "1")}); err != nil {
		t.Fatal(err)
	}
	s.drain()
	if s.count("a") != 1 {
		t.Errorf("%d events are counted", s.count("a"))
	}
}

func TestAHalfOpenConnectionToTheControlTableHoldsUpNoWorker(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.drain()
	s.write(click("1", s.start, "a", "1"))
	s.table = &silentOnce{Table: s.table}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, s.workerOn(s).Drain(ctx))
	s.expect("a", day, "1 1 1 1 1")
}

func TestAnIntentWaitsForItsWrite(t *testing.T) {
	s := newSite(t)
	s.drain()
	unanswered := interceptedStore{s.store, func(func() error) error { return errCrashed }}
	batch := clicks("a", s.start, time.Hour, 2)
	if err := s.writeThrough(&Hook{Table: s.Table}, unanswered, batch); !errors.Is(err, errCrashed) {
		t.Fatalf("got %v", err)
	}
	died := time.Now()
	late := &consumer{Worker: s.workerOn(s), queue: lateQueue}
	work := func() {
		t.Helper()
		late.notBefore = time.Time{}
		_, err := late.work(t.Context())
		must(t, err)
	}
	s.ahead.Store(int64(time.Hour)) // a tracker does not go by the writer's clock
	for range 5 {
		work()
	}
	if changes := late.Changes.Load(); changes != 1 || s.ask("a", Query{}).Until.After(died) {
		t.Fatalf("while the write may still land: %d changes, and %+v", changes, s.ask("a", Query{}).Freshness)
	}
	s.writeUnmarked(batch...)
	for field, d := range late.intents {
		late.intents[field] = openIntent{d.since.Add(-intentTimeout), d.counted}
	}
	work()
	s.expect("a", day, "2 2 1 1 1")
	s.expectFresh("a", died)
}

func TestAWriteThatOutlastsRoundsLeavesNoOpenIntent(t *testing.T) {
	s := newSite(t)
	s.drain()
	slow := interceptedStore{s.store, func(do func() error) error { s.drain(); s.drain(); return do() }}
	must(t, s.writeThrough(&Hook{Table: s.Table}, slow, clicks("a", s.start, time.Hour, 2)))
	written := time.Now()
	s.drain()
	s.expect("a", day, "2 2 1 1 1")
	s.expectFresh("a", written)
}

func TestRetriesSettleTheIntentOfAFailedWrite(t *testing.T) {
	s := newSite(t)
	s.drain()
	hook, batch := &Hook{Table: s.Table}, clicks("a", s.start, time.Hour, 2)
	for range 3 {
		if s.writeThrough(hook, interceptedStore{s.store, func(func() error) error { return errCrashed }}, batch) == nil {
			t.Fatal("the write did not fail")
		}
	}
	if cells, err := s.table.Slice(t.Context(), lateQueue.round(0), "", 10); err != nil || len(cells) != 1 {
		t.Fatalf("the attempts left %d intents (%v)", len(cells), err)
	}
	must(t, s.writeThrough(hook, s.store, batch[:1]))
	half := time.Now()
	s.drain()
	if s.ask("a", Query{}).Until.After(half) {
		t.Fatal("the intent was settled while half of its write may still land")
	}
	must(t, s.writeThrough(hook, s.store, append(batch[1:], clicks("b", s.start, 0, 1)...)))
	written := time.Now()
	s.drain()
	s.expect("a", day, "2 2 1 1 1")
	s.expectFresh("a", written)
}

func TestMarksWaitInTheSpool(t *testing.T) {
	s := newSite(t)
	s.drain()
	s.rung = phase.Cassandra
	s.tables.Cassandra = openEmbedded(t).Table()
	spool := newSpool(s.tables.Cassandra)
	s.reader.tables = Tables{MySQL: s.table, Cassandra: s.tables.Cassandra, NearestPod: s.tables.Cassandra}
	s.reader.state = func(context.Context) (phase.State, error) { return s.State(), nil }
	var down, known atomic.Bool
	control := &rigged{testSite: s, hook: func(_ string, _ driver.Address, do func() error) error {
		if known.Load() {
			t.Error("a write asked a table that is known to be down")
		}
		if down.Load() {
			return errCrashed
		}
		return do()
	}}
	start := func() *Hook {
		return &Hook{Table: control.Table, Generation: s.announced.Load, Spool: func() (driver.Table, bool) { return spool, known.Load() }}
	}
	running := start()
	must(t, s.writeThrough(running, interceptedStore{s.store, func(do func() error) error { down.Store(true); return do() }}, clicks("as it fails", s.start, 0, 1)))
	known.Store(true)
	must(t, s.writeThrough(running, s.store, clicks("running", s.start, 0, 1)))
	must(t, s.writeThrough(start(), s.store, clicks("started", time.Now(), 0, 1)))
	returns := interceptedStore{s.store, func(do func() error) error { down.Store(false); known.Store(false); return do() }}
	must(t, s.writeThrough(start(), returns, clicks("as it returns", s.start, 0, 1)))
	written := time.Now()
	if s.ask("started", Query{}).RecentUntil.After(written) {
		t.Fatal("the rollup claims to count what is marked only in the spool")
	}
	s.drain()
	for _, key := range []string{"as it fails", "running", "started", "as it returns"} {
		s.expect(key, day, "1 1 1 1 1")
		s.expectFresh(key, written)
	}

	known.Store(true)
	if s.writeThrough(start(), interceptedStore{s.store, func(do func() error) error { return errors.Join(do(), errCrashed) }}, clicks("killed", s.start, 0, 1)) == nil {
		t.Fatal("the write did not fail")
	}
	s.drain()
	s.expect("killed", day, "1 1 1 1 1")
}

func TestAFollowersMarkHoldsTheFreshnessBackToItsChange(t *testing.T) {
	s := newSite(t)
	s.drain()
	s.write(click("1", time.Now(), "a", "1"))
	d, err := loadCatalog(t.Context(), s.table)
	must(t, err)
	_, err = recentQueue.closeRound(t.Context(), s.table, d.Value.Queues[recentQueue])
	must(t, err)

	changed, row := time.Now().Add(-time.Minute), click("2", time.Now(), "a", "2")
	entries := s.schema.Batch([]driver.Row{driver.NewForeignRow(&row)}).Entries
	must(t, (&Hook{Table: s.Table}).mark(t.Context(), entries, &write{began: time.Now(), dated: changed}))
	list, err := s.reader.List(t.Context())
	must(t, err)
	if list.RecentUntil.After(changed) {
		t.Fatalf("a change of %s is not counted, and the rollup is fresh until %s", changed, list.RecentUntil)
	}
}
