package rollup

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// hooked is a store that runs a function in place of each Put.
type hooked struct {
	driver.Store
	put func(do func() error) error
}

func (h hooked) Put(ctx context.Context, batch driver.Batch) error {
	return h.put(func() error { return h.Store.Put(ctx, batch) })
}

func (s *testSite) writeThrough(marker *Marker, store driver.ReadWriter, batch []events.Event) error {
	var rows []driver.Row
	for i := range batch {
		rows = append(rows, driver.NewRow(&batch[i]))
	}
	return (&Marked{ReadWriter: store, Marker: marker}).Put(s.Context(), s.schema.Batch(rows))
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
	if fresh := s.ask(key, Query{}).Fresh; fresh.Until.Before(since) {
		s.Fatalf("key %s is fresh only until %s, %s too early", key, fresh.Until, since.Sub(fresh.Until))
	}
}

func TestAWriterMayDieAtAnyStep(t *testing.T) {
	for step, finished := 0, false; !finished; step++ {
		s := newSite(t)
		s.drain()
		var want int64
		store := hooked{s.store, func(do func() error) error { want = 2; return do() }}
		batch := []events.Event{click("late", s.start, "a", "1"), click("new", time.Now(), "a", "1")}
		finished = s.writeThrough(&Marker{Table: s.crashing(step/2, step%2 == 0).Table}, store, batch) == nil
		died := time.Now()
		if fresh := s.ask("a", Query{}).Fresh; want > 0 && (fresh.Until.After(died) || fresh.RecentUntil.After(died)) {
			t.Fatalf("after step %d, the rollup claims to count what it does not", step)
		}
		if rows := s.drain().Rows.Load(); s.count("a") != want || rows > want {
			t.Fatalf("after step %d, %d of %d events are counted, from %d rows", step, s.count("a"), want, rows)
		}
		s.ahead.Store(int64(doubtFor))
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
	marker := &Marker{Table: func() driver.Table { return table }}
	if err := s.writeThrough(marker, s.store, []events.Event{click("new", time.Now(), "a", "1")}); err != nil {
		t.Fatal(err)
	}
	if s.drain(); s.count("a") != 1 {
		t.Errorf("%d events are counted", s.count("a"))
	}
}

func TestAnIntentWaitsForItsWrite(t *testing.T) {
	s := newSite(t)
	s.drain()
	unanswered := hooked{s.store, func(func() error) error { return errCrashed }}
	batch := clicks("a", s.start, time.Hour, 2)
	if err := s.writeThrough(&Marker{Table: s.Table}, unanswered, batch); !errors.Is(err, errCrashed) {
		t.Fatalf("got %v", err)
	}
	died, shift := time.Now(), s.workerOn(s).shift(lateLane, false)
	work := func() {
		t.Helper()
		shift.notBefore = time.Time{}
		_, err := shift.work(t.Context())
		must(t, err)
	}
	s.ahead.Store(int64(time.Hour)) // a tracker does not go by the writer's clock
	for range 5 {
		work()
	}
	if changes := shift.Changes.Load(); changes != 1 || s.ask("a", Query{}).Fresh.Until.After(died) {
		t.Fatalf("while the write may still land: %d changes, and %+v", changes, s.ask("a", Query{}).Fresh)
	}
	s.slipIn(batch...)
	for field, d := range shift.doubts {
		shift.doubts[field] = doubt{d.since.Add(-doubtFor), d.counted}
	}
	work()
	s.expect("a", day, "2 2 1 1 1")
	s.expectFresh("a", died)
}

func TestAWriteThatOutlastsRoundsLeavesNoDoubt(t *testing.T) {
	s := newSite(t)
	s.drain()
	slow := hooked{s.store, func(do func() error) error { s.drain(); s.drain(); return do() }}
	must(t, s.writeThrough(&Marker{Table: s.Table}, slow, clicks("a", s.start, time.Hour, 2)))
	written := time.Now()
	s.drain()
	s.expect("a", day, "2 2 1 1 1")
	s.expectFresh("a", written)
}

func TestRetriesSettleTheIntentOfAFailedWrite(t *testing.T) {
	s := newSite(t)
	s.drain()
	marker, batch := &Marker{Table: s.Table}, clicks("a", s.start, time.Hour, 2)
	for range 3 {
		if s.writeThrough(marker, hooked{s.store, func(func() error) error { return errCrashed }}, batch) == nil {
			t.Fatal("the write did not fail")
		}
	}
	if cells, err := s.table.Slice(t.Context(), lateLane.round(0), "", 10); err != nil || len(cells) != 1 {
		t.Fatalf("the attempts left %d intents (%v)", len(cells), err)
	}
	must(t, s.writeThrough(marker, s.store, batch[:1]))
	half := time.Now()
	if s.drain(); s.ask("a", Query{}).Fresh.Until.After(half) {
		t.Fatal("the intent was settled while half of its write may still land")
	}
	must(t, s.writeThrough(marker, s.store, append(batch[1:], clicks("b", s.start, 0, 1)...)))
	written := time.Now()
	s.drain()
	s.expect("a", day, "2 2 1 1 1")
	s.expectFresh("a", written)
}

func TestMarksWaitInTheSpool(t *testing.T) {
	s := newSite(t)
	s.drain()
	s.spool = NewSpool(openEmbedded(t).Table())
	s.reader.Spool = func(context.Context) (driver.Table, error) { return s.spool, nil }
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
	start := func() *Marker {
		return &Marker{Table: control.Table, Generation: s.announced.Load, Spool: func() (driver.Table, bool) { return s.spool, known.Load() }}
	}
	running := start()
	must(t, s.writeThrough(running, hooked{s.store, func(do func() error) error { down.Store(true); return do() }}, clicks("as it fails", s.start, 0, 1)))
	known.Store(true)
	must(t, s.writeThrough(running, s.store, clicks("running", s.start, 0, 1)))
	must(t, s.writeThrough(start(), s.store, clicks("started", time.Now(), 0, 1)))
	returns := hooked{s.store, func(do func() error) error { down.Store(false); known.Store(false); return do() }}
	must(t, s.writeThrough(start(), returns, clicks("as it returns", s.start, 0, 1)))
	written := time.Now()
	if s.ask("started", Query{}).Fresh.RecentUntil.After(written) {
		t.Fatal("the rollup claims to count what is marked only in the spool")
	}
	s.drain()
	for _, key := range []string{"as it fails", "running", "started", "as it returns"} {
		s.expect(key, day, "1 1 1 1 1")
		s.expectFresh(key, written)
	}

	known.Store(true)
	if s.writeThrough(start(), hooked{s.store, func(do func() error) error { return errors.Join(do(), errCrashed) }}, clicks("killed", s.start, 0, 1)) == nil {
		t.Fatal("the write did not fail")
	}
	s.drain()
	s.expect("killed", day, "1 1 1 1 1")
}
