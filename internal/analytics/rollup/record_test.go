package rollup

import (
	"errors"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/driver"
)

// expire gives the site a retention, and removes the events that are past it by the workers' clock.
func (s *testSite) expire(retention time.Duration) {
	s.Helper()
	s.schema.Retention = retention
	s.record()
	_, err := s.store.(driver.Purger).Purge(s.Context(), s.now().Add(-retention))
	must(s, err)
}

func (s *testSite) expectError(want error) {
	s.Helper()
	if _, err := runQuery(s.Context(), s.reader.view, s.rollup.Name, "a", Query{}); !errors.Is(err, want) {
		s.Fatalf("got %v, want %v", err, want)
	}
}

func TestBucketsOutliveTheirEvents(t *testing.T) {
	s := newSite(t)
	old := s.start.Add(-40 * day)
	s.write(clicks("a", old, 30*time.Minute, 96)...)
	s.drain()
	// Retention ends within the first day, and within one of its hours.
	s.expire(time.Since(old.Add(10*time.Hour + 15*time.Minute)))
	check := func() {
		t.Helper()
		s.drain()
		s.expect("a", day, "49 53 1 5 1.08163265306122449", "48 48 1 1 1")
		s.expectVerified()
	}
	s.write(click("in a half-expired hour", old.Add(10*time.Hour+45*time.Minute), "a", "7"), click("later that day", old.Add(20*time.Hour), "a", "5"))
	check()

	must(t, s.reader.Rebuild(t.Context(), "spend"))
	s.expect("a", day, "49 53 1 5 1.08163265306122449", "48 48 1 1 1")
	check()

	s.rollup.Tiers = []config.Tier{{Step: config.Duration(30 * time.Minute)}, {Step: config.Duration(day)}, {Step: config.Duration(3650 * day)}}
	s.record()
	check()
	if got := s.ask("a", Query{From: old, Step: 3650 * day}).Buckets; len(got) == 0 || got[0].Count+got[len(got)-1].Count < 97 {
		t.Errorf("a new coarse tier has %v", got)
	}

	s.schema.Retention = 0
	s.record()
	check()
}

func TestCoarseTiersOutliveFineOnes(t *testing.T) {
	s := newSite(t)
	first := click("1", s.start, "a", "1")
	s.write(first, click("2", s.start.Add(time.Minute), "a", "2"))
	s.drain()
	s.ahead.Store(int64(100 * day))
	s.write(retraction(first), click("3", s.start.Add(2*time.Minute), "a", "4"))
	s.drain()
	s.expect("a", 6*time.Hour, "2 6 2 4 3")
	s.expect("a", day, "2 6 2 4 3")
	if answer := s.ask("a", Query{From: s.start, To: s.start.Add(day), Step: time.Hour}); len(answer.Buckets) > 0 || !answer.KeptFrom.After(s.start) {
		t.Errorf("an expired tier answered %+v", answer)
	}
}

func TestAChangedRollupIsBuiltAgain(t *testing.T) {
	s := newSite(t)
	view := click("2", s.start, "a", "2")
	view.Type = "view"
	s.write(click("1", s.start, "a", "1"), view)
	s.drain()
	s.expect("a", day, "1 1 1 1 1")

	s.rollup.Type, s.schema.Indexes[0].Building = "", true
	s.record()
	s.drain()
	s.expectError(ErrBuilding)
	s.schema.Indexes[0].Building = false
	s.drain()
	s.expect("a", day, "2 3 1 2 1.5")

	_, err := Recording{DropOthers: true}.Record(t.Context(), s.table)
	must(t, err)
	s.expectError(ErrUnknown)
	s.write(click("3", s.start, "a", "4"))

	s.rollup.Type = "click"
	s.record()
	s.drain()
	s.expect("a", day, "2 5 1 4 2.5")
	if changes, err := s.recording().Record(t.Context(), s.table); err != nil || len(changes) > 0 {
		t.Errorf("recording it again: %v, %v", changes, err)
	}
}

func TestARebuildEmptiesASeriesWhoseEventsVanished(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	_, err := s.store.(driver.Purger).Purge(t.Context(), time.Now())
	must(t, err)
	must(t, s.reader.Rebuild(t.Context(), ""))
	s.drain()
	s.expect("a", day)
}

func TestRollupsMove(t *testing.T) {
	s := newSite(t)
	s.write(clicks("a", s.start.Add(-3*day), time.Minute, 1440)...)
	s.drain()
	s.expire(2 * day)

	from, to := s.table, openEmbedded(t).Table()
	must(t, Seed(t.Context(), from, to)) // a trial copy, whose buckets go out of date
	s.write(click("after the trial", s.start, "a", "9"))
	s.drain()
	s.write(click("marked before", s.start, "b", "1"))
	must(t, StateTransfer{}.Prepare(t.Context(), from, to))
	s.table = to
	s.write(click("marked during", s.start, "c", "2"))
	s.drain()
	s.expectError(errMoveUnfinished)
	s.reader.tables.MySQL = from
	s.expect("a", day, "1440 1440 1 1 1", "1 9 9 9 9")

	for after := 0; ; after += 3 {
		err := StateTransfer{}.Complete(t.Context(), from, s.crashing(after, true).Table())
		if err == nil {
			break
		} else if !errors.Is(err, errCrashed) {
			t.Fatal(err)
		}
	}
	s.reader.tables.MySQL = nil
	s.drain()
	must(t, StateTransfer{}.Complete(t.Context(), from, to))
	s.expect("a", day, "1440 1440 1 1 1", "1 9 9 9 9")
	s.expect("b", day, "1 1 1 1 1")
	s.expect("c", day, "1 2 2 2 2")
	if got := len(s.ask("a", Query{From: s.start.Add(-4 * day), Step: time.Minute}).Buckets); got != 1441 {
		t.Errorf("%d minutes, want 1441", got)
	}
}

func TestAnUnfinishedMoveCanBeGivenUp(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	to := openEmbedded(t).Table()
	must(t, StateTransfer{}.Prepare(t.Context(), s.table, to))
	s.table = to
	must(t, s.reader.Rebuild(t.Context(), ""))
	s.drain()
	s.expect("a", day, "1 1 1 1 1")
}

func TestARebuildUndoesAClockThatWasFarAhead(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"))
	s.ahead.Store(int64(3650 * day))
	s.drain()
	s.expect("a", time.Minute)
	s.ahead.Store(0)
	must(t, s.reader.Rebuild(t.Context(), ""))
	s.drain()
	s.expect("a", time.Minute, "1 1 1 1 1")
}

func forEver(steps ...time.Duration) (list []config.Tier) {
	for _, step := range steps {
		list = append(list, config.Tier{Step: config.Duration(step)})
	}
	return list
}

func TestNewTiersAreMadeFromBucketsThatOutlivedTheirEvents(t *testing.T) {
	s := newSite(t)
	s.write(clicks("a", s.start.Add(-600*day), time.Hour, 3)...)
	s.drain()
	s.expire(30 * day)
	s.rollup.Tiers = forEver(time.Hour, day, 7*day)
	s.record()
	s.drain()
	s.expect("a", day, "3 3 1 1 1")
	if got := s.ask("a", Query{Step: 7 * day}).Buckets; len(got) != 1 || got[0].Count != 3 {
		t.Errorf("the new tier has %v", got)
	}
}

func TestATierThatComesBackHasItsBuckets(t *testing.T) {
	s := newSite(t)
	recent := click("recent", s.start, "a", "5")
	s.write(click("old", s.start.Add(-600*day), "a", "1"), recent)
	s.drain()
	s.expire(30 * day)
	s.rollup.Tiers = forEver(time.Hour)
	s.record()
	s.write(retraction(recent))
	s.drain()
	s.rollup.Tiers = config.DefaultTiers()
	s.record()
	s.drain()
	s.expect("a", day, "1 1 1 1 1")
}

func TestARetractionLowersABucketThatHasAllItsParts(t *testing.T) {
	s := newSite(t)
	recent := click("recent", s.start, "a", "5")
	s.write(click("old", s.start.Add(-40*day), "a", "1"), recent)
	s.drain()
	s.expire(30 * day)
	s.rollup.Tiers = forEver(day, 36500*day) // a bucket that began before the events which are left
	s.record()
	s.drain()
	s.write(retraction(recent))
	s.drain()
	if got := s.ask("a", Query{Step: 36500 * day}).Buckets; len(got) != 1 || got[0].Sum != "1" {
		t.Errorf("got %v", got)
	}
}

func TestASlowBuildKeepsWhatExpiresMeanwhile(t *testing.T) {
	s := newSite(t)
	old := s.start.Add(-20 * day)
	s.write(clicks("a", old, 12*time.Hour, 2)...)
	s.drain()
	s.expire(30 * day)
	s.rollup.Tiers = forEver(30*time.Minute, day)
	s.record()
	s.ahead.Store(int64(30*day - time.Since(old.Add(6*time.Hour))))
	s.drain()
	s.expect("a", day, "2 2 1 1 1")
}

func TestARaisedRetentionCountsOnlyOnceItIsRecorded(t *testing.T) {
	s := newSite(t)
	old := s.start.Add(-40 * day)
	s.write(clicks("a", old, time.Minute, 3)...)
	s.drain()
	s.expire(30 * day)
	s.schema.Retention = 0
	s.write(click("late", old, "a", "1"))
	s.drain()
	s.expect("a", day, "3 3 1 1 1")
}
