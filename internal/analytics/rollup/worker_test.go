package rollup

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

// clicks returns events of one campaign, evenly spaced, that each cost 1.
func clicks(campaign string, first time.Time, apart time.Duration, count int) (batch []events.Event) {
	for i := range count {
		at := first.Add(time.Duration(i) * apart)
		batch = append(batch, click(fmt.Sprint(campaign, at.UnixMicro()), at, campaign, "1"))
	}
	return batch
}

func TestAveragesAreWeighted(t *testing.T) {
	s := newSite(t)
	batch := []events.Event{click("big", s.start, "a", "100")}
	for i := range 99 {
		batch = append(batch, click(fmt.Sprint(i), s.start.Add(time.Hour+time.Duration(i)*time.Second), "a", "0"))
	}
	s.write(batch...)
	s.drain()
	s.expect("a", time.Hour, "1 100 100 100 100", "99 0 0 0 0")
	s.expect("a", 6*time.Hour, "100 100 0 100 1")
	s.expect("a", 2*time.Hour, "100 100 0 100 1")
}

func TestValues(t *testing.T) {
	s := newSite(t)
	for key, test := range map[string]struct{ costs, want string }{
		"money":   {"0.1 0.2", "2 0.3 0.1 0.2 0.15"},
		"large":   {"9007199254740993 1e-19", "2 9007199254740993.0000000000000000001 0.0000000000000000001 9007199254740993 4503599627370496.50000000000000000005"},
		"thirds":  {"1 0 0", "3 1 0 1 0.33333333333333333"},
		"text":    {`"0.35" "-1E1" "+.5"`, "3 -9.15 -10 0.5 -3.05"},
		"skipped": {`2 null true [1] {"a":1} "" "x" "NaN" "0x10" ".-5" "1e" "." 1e999999 1e-999999 "1e2000000000" "0e2000000000" 1e100 ` + strings.Repeat("9", 5000), "1 2 2 2 2"},
	} {
		for i, cost := range strings.Fields(test.costs) {
			s.write(click(fmt.Sprint(key, i), s.start, key, cost))
		}
		s.drain()
		s.expect(key, day, test.want)
	}
	s.rollup.Value = ""
	s.record()
	s.drain()
	s.expect("skipped", day, "18 18 1 1 1")
}

func TestAStalledWorkerOverwritesNothing(t *testing.T) {
	for _, family := range []string{"rollup-heads", "rollup-pages"} {
		s := newSite(t)
		s.drain()
		batch := clicks("a", s.start, time.Minute, 200)
		s.write(batch...)
		stalled, resume := s.stall(family)
		if !stalled {
			t.Fatalf("no worker came to %s", family)
		}
		for i := range batch {
			batch[i] = retraction(batch[i])
		}
		s.write(batch[1:]...)
		s.drain()
		resume()
		s.expect("a", time.Minute, "1 1 1 1 1")
		s.expect("a", day, "1 1 1 1 1")
	}
}

func TestAMarkThatMissesItsRoundIsWrittenAgain(t *testing.T) {
	s := newSite(t)
	s.drain()
	s.write(click("1", s.start, "a", "1"))
	overtake := sync.OnceFunc(func() { s.drain() })
	slow := &rigged{testSite: s, hook: func(operation string, _ driver.Address, do func() error) error {
		if operation == "set" {
			overtake()
		}
		return do()
	}}
	repo := repository.New(Hooked{ReadWriter: s.store, Hook: &Hook{Table: slow.Table}}, s.table, s.schema)
	must(t, repo.Write(t.Context(), []events.Event{click("2", s.start, "b", "2")}))
	s.drain()
	s.expect("b", day, "1 2 2 2 2")
	for round := range int64(3) {
		if left, err := s.table.Slice(t.Context(), lateQueue.round(round), "", 1); err != nil || len(left) > 0 {
			t.Errorf("round %d still has marks (%v)", round, err)
		}
	}
}

func TestAWriteFailsIfItCannotBeMarked(t *testing.T) {
	s := newSite(t)
	repo := repository.New(Hooked{ReadWriter: s.store, Hook: &Hook{Table: s.crashing(1, false).Table}}, s.table, s.schema)
	if err := repo.Write(t.Context(), clicks("a", s.start, 0, 1)); !errors.Is(err, errCrashed) {
		t.Fatalf("got %v", err)
	}
}

func TestAWindowTakesOneIntentAndOneMark(t *testing.T) {
	s := newSite(t)
	var batch []events.Event
	for campaign := range 500 {
		batch = append(batch, clicks(fmt.Sprint("c", campaign, "-"), s.start, 300*time.Millisecond, 10)...)
	}
	s.write(batch...)
	if cells, err := s.table.Slice(t.Context(), lateQueue.round(0), "", 10); err != nil || len(cells) != 2 || cells[1].Field != cells[0].Field+intentSuffix || len(cells[0].Value) > 2*len(batch) {
		t.Fatalf("%d cells (%v)", len(cells), err)
	}
}

func TestABusySeriesRereadsOnlySeconds(t *testing.T) {
	s := newSite(t)
	s.drain()
	minute, read := time.Now().Truncate(time.Minute), int64(0)
	for i := range 30 {
		s.write(clicks("a", minute.Add(time.Duration(2*i)*time.Second), 40*time.Millisecond, 50)...)
		read += s.drain().Rows.Load()
	}
	s.expect("a", time.Minute, "1500 1500 1 1 1")
	if read > 3*1500 {
		t.Errorf("read %d rows for 1500 events", read)
	}
}

func TestScatteredMarksReadEachEventOnce(t *testing.T) {
	s := newSite(t)
	s.drain()
	const windows, each = 10, 600 // more leaves than one change takes, and more periods than a series may have
	for i := range windows {
		s.write(clicks("a", s.start.Add(-5*day+time.Duration(i)*30*time.Second), windows*30*time.Second, each)...)
	}
	if read := s.drain().Rows.Load(); read > windows*each*12/10 {
		t.Errorf("read %d rows for %d events", read, windows*each)
	}
	s.expect("a", day, "2880 2880 1 1 1", "2880 2880 1 1 1", "240 240 1 1 1")
	if got := len(s.ask("a", Query{From: s.start.Add(-5 * day), Step: time.Minute}).Buckets); got != 3000 {
		t.Errorf("%d minutes, want 3000", got)
	}

	s.write(click("early", s.start.Add(-5*day), "a", "1"), click("late", s.start.Add(-3*day), "a", "1"))
	if read := s.drain().Rows.Load(); read > gapRows+10 {
		t.Errorf("read %d rows for two events", read)
	}
	s.expect("a", day, "2881 2881 1 1 1", "2880 2880 1 1 1", "241 241 1 1 1")
}

func TestAHugeRoundIsDoneInParts(t *testing.T) {
	r := round{marks: marks{}, shards: ^shards(0)}
	for i := range 2 * maxLoad / weight(strings.Repeat("k", 250), periods{{}}) {
		r.marks.add("id", fmt.Sprintf("%250d", i), period{1, 2})
	}
	all := len(r.marks["id"])
	r.shrink()
	if left := len(r.marks["id"]); left > all/2 || left < all/3 {
		t.Errorf("%d of %d series are left", left, all)
	}
	for i := range all {
		if key := fmt.Sprintf("%250d", i); (r.marks["id"][key] != nil) != (shardOf(key)&r.shards != 0) {
			t.Fatalf("series %d does not go with its shard", i)
		}
	}
}

func TestWorkersShareAndTakeOver(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.drain()
	var fleet atomic.Int64
	fleet.Store(2)
	start := func(index int) (*Worker, func()) {
		w := s.workerOn(&rigged{
			testSite: s, place: func() (int, int) { return index, int(fleet.Load()) },
			hook: func(_ string, _ driver.Address, do func() error) error { return do() },
		})
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { w.Run(ctx, func(err error) { t.Error(err) }) })
		return w, func() { cancel(); running.Wait() }
	}
	first, stopFirst := start(0)
	defer stopFirst()
	second, stopSecond := start(1)
	defer stopSecond()
	send := func(at time.Time) time.Time {
		var batch []events.Event
		for campaign := range 40 {
			batch = append(batch, clicks(fmt.Sprint(campaign, "-"), at, 0, 1)...)
		}
		s.write(batch...)
		return time.Now()
	}
	counted := func(sent time.Time) bool { return s.ask("0-", Query{}).Until.After(sent) }

	sent := send(s.start)
	testenv.Await(t, "all to be counted", func() bool { return counted(sent) })
	if a, b := first.Changes.Load(), second.Changes.Load(); a == 0 || b == 0 || a+b != 40 {
		t.Fatalf("the workers did %d and %d of 40 series", a, b)
	}
	stopSecond()
	before := first.Changes.Load()
	sent = send(s.start.Add(time.Second))
	testenv.Await(t, "the first to do its share", func() bool { return first.Changes.Load() == 2*before })
	if counted(sent) {
		t.Fatal("the answer claims to be fresh while half of the series wait")
	}
	fleet.Store(1)
	testenv.Await(t, "the first to take over", func() bool { return counted(sent) })
	for campaign := range 40 {
		s.expect(fmt.Sprint(campaign, "-"), day, "2 2 1 1 1")
	}
}

func TestFreshness(t *testing.T) {
	s := newSite(t)
	s.drain()
	before := time.Now().Truncate(time.Microsecond)
	s.write(click("late", s.start, "a", "1"))
	between := time.Now()
	if f := s.ask("a", Query{}).Freshness; f.Until.Before(before) || f.Until.After(between) || f.RecentUntil.Before(between) {
		t.Errorf("after a late event between %s and %s: %+v", before, between, f)
	}
	s.write(click("new", time.Now(), "a", "1"))
	after := time.Now()
	if f := s.ask("a", Query{}).Freshness; f.Until.After(between) || f.RecentUntil.After(after) {
		t.Errorf("after a new event before %s: %+v", after, f)
	}
	s.drain()
	if f := s.ask("a", Query{}).Freshness; f.Until.Before(after) || f.RecentUntil.Before(after) {
		t.Errorf("after the work: %+v", f)
	}
}

func TestABusyWorkerRests(t *testing.T) {
	s := newSite(t)
	s.load.largeWrites.Add(1)
	start := time.Now()
	must(t, s.workerOn(s).yielding(t.Context(), func() error { return periodic.Sleep(t.Context(), 5*time.Millisecond) }))
	if took := time.Since(start); took < yieldRatio*5*time.Millisecond {
		t.Errorf("rested only %s", took)
	}
}

func TestNewerFormatsAreRefused(t *testing.T) {
	s := newSite(t)
	s.drain()
	must(t, s.table.Set(t.Context(), lateQueue.round(0), []driver.Cell{{Field: driver.NewTimeField(time.Now()), Value: []byte{format + 1, 0}}}, 0))
	if err := s.workerOn(s).Drain(t.Context()); !errors.Is(err, driver.ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func TestADamagedMarkCostsOnlyARebuild(t *testing.T) {
	s := newSite(t)
	s.drain()
	s.write(click("1", s.start, "a", "1"))
	cells, err := s.table.Slice(t.Context(), lateQueue.round(0), "", 1)
	must(t, err)
	cells[0].Value = cells[0].Value[:9]
	must(t, s.table.Set(t.Context(), lateQueue.round(0), cells, 0))
	if err := s.workerOn(s).Drain(t.Context()); !errors.Is(err, errDamagedMark) {
		t.Fatalf("got %v", err)
	}
	s.drain()
	s.expect("a", day, "1 1 1 1 1")
}

func TestADamagedRowIsLeftOut(t *testing.T) {
	s := newSite(t)
	damaged := click("1", s.start, "a", "1")
	s.write(damaged, click("2", s.start, "a", "2"))
	row := driver.NewRow(&damaged)
	row.Attributes = events.StoredAttributes(`{"campaign":"a","cost":17`)
	must(t, s.store.Put(t.Context(), driver.Batch{Entries: []driver.Entry{{Partition: driver.History(row.Key.UserID), Row: &row}}}))
	s.drain()
	s.expect("a", day, "1 2 2 2 2")
}

func TestPeriodsMerge(t *testing.T) {
	if got := (periods{{5, 6}, {1, 2}, {2, 4}, {1, 3}}).merged(); !slices.Equal(got, periods{{1, 4}, {5, 6}}) {
		t.Errorf("got %v", got)
	}
}

func TestManySeriesShareOneLookAtTheCatalog(t *testing.T) {
	s := newSite(t)
	s.drain()
	reads := 0
	reader := &Reader{table: (&rigged{testSite: s, hook: func(_ string, _ driver.Address, do func() error) error { reads++; return do() }}).Table}
	_, err := reader.List(t.Context())
	must(t, err)
	reads, reader.last.Load().at = 0, time.Now().Add(time.Hour)
	_, err = reader.Buckets(t.Context(), "spend", "a", Query{})
	must(t, err)
	if reads != 1 {
		t.Errorf("%d reads for one series", reads)
	}
	must(t, Invalidate(t.Context(), s.table, "of a test"))
	reader.last.Load().at = time.Now().Add(-reuseFor)
	if _, err := reader.Buckets(t.Context(), "spend", "a", Query{}); !errors.Is(err, ErrBuilding) {
		t.Errorf("with an old view: %v", err)
	}
}

func TestAHeadOfFormat1IsRead(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	stored := s.series("a")
	s.overwrite(stored.headAddress(), headField, func([]byte) []byte {
		value := encode(&stored.head)
		return append([]byte{1}, value[1:len(value)-crc32.Size]...)
	})
	s.expect("a", day, "1 1 1 1 1")
	s.write(click("2", s.start.Add(time.Hour), "a", "3"))
	s.drain()
	s.expect("a", day, "2 4 1 3 2")
}
