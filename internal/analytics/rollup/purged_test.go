package rollup

import (
	"errors"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

func (s *testSite) setPurges(p *purges) {
	s.Helper()
	must(s, updateCatalog(s.Context(), s.table, func(c *catalog) error { c.Purges = p; return nil }))
}

func TestOnlyARebuildByHandDropsPurgedRows(t *testing.T) {
	s := newSite(t)
	recording := s.recording()
	recording.State.Layout.Parts = []phase.Part{{Kind: phase.Table, Name: "clicks"}}
	_, err := recording.Record(t.Context(), s.table)
	must(t, err)
	s.setPurges(nil) // as release 0.1.0 left it
	asOldRows := func(list ...events.Event) driver.Batch {
		var rows []driver.Row
		for i := range list {
			rows = append(rows, driver.NewForeignRow(&list[i]))
		}
		return s.schema.Batch(rows)
	}
	purged := asOldRows(click("1", s.start.Add(-4*day), "a", "1"), click("2", s.start.Add(-3*day), "a", "2"))
	kept := asOldRows(click("3", s.start.Add(-3*day+time.Second), "a", "3"))
	deleted := asOldRows(click("4", s.start.Add(-day), "a", "4"))
	for _, batch := range []driver.Batch{purged, kept, deleted} {
		must(t, s.store.Put(t.Context(), batch))
	}
	own := click("5", s.start.Add(-5*day), "a", "5")
	s.write(own)
	s.drain()

	must(t, s.store.Delete(t.Context(), purged.Entries))
	s.expectVerified()

	must(t, s.store.Delete(t.Context(), deleted.Entries))
	s.writeUnmarked(retraction(own))
	must(t, RequestRefresh(t.Context(), s.table, "the table has changed"))
	s.drain()
	s.expect("a", day, "1 1 1 1 1", "2 5 2 3 2.5")

	must(t, s.reader.Rebuild(t.Context(), ""))
	s.drain()
	s.expect("a", day, "1 3 3 3 3")

	must(t, s.store.Delete(t.Context(), kept.Entries))
	must(t, Invalidate(t.Context(), s.table, "a mark was damaged"))
	s.drain()
	s.expect("a", day, "1 3 3 3 3")

	recording.State.Layout.Parts[0].Name = "others"
	_, err = recording.Record(t.Context(), s.table)
	must(t, err)
	s.drain()
	s.expect("a", day)
}

func TestARefreshDropsDeletedRowsAndKeepsDroppedOnes(t *testing.T) {
	s := newSite(t)
	recording := s.recording()
	recording.State.Layout.Parts = []phase.Part{{Kind: phase.Table, Name: "clicks"}}
	_, err := recording.Record(t.Context(), s.table)
	must(t, err)
	oldest, other := click("1", s.start.Add(-4*day), "a", "1"), click("2", s.start.Add(-day), "a", "2")
	deleted, dropped := s.schema.Batch([]driver.Row{driver.NewForeignRow(&oldest)}), s.schema.Batch([]driver.Row{driver.NewForeignRow(&other)})
	must(t, errors.Join(s.store.Put(t.Context(), deleted), s.store.Put(t.Context(), dropped)))
	s.drain()
	lose := func(rows driver.Batch) {
		must(t, s.store.Delete(t.Context(), rows.Entries))
		must(t, RequestRefresh(t.Context(), s.table, "the table has changed"))
		s.drain()
		s.expect("a", day, "1 2 2 2 2")
	}
	lose(deleted)
	must(t, updateCatalog(t.Context(), s.table, func(c *catalog) error { c.noteDropped(time.Now()); return nil }))
	lose(dropped)
}

func TestRollupsOfTheFirstReleaseKeepWhatWasPurgedBeforeTheUpgrade(t *testing.T) {
	var c catalog
	upgraded := time.Unix(1000, 0)
	c.followPurgeSettings(nil, upgraded)
	c.followPurgeSettings(nil, upgraded.Add(day))
	if got := c.Purges.horizon(upgraded.Add(2 * day).Unix()); got != upgraded.Unix() {
		t.Fatalf("rows before %d may be purged", got)
	}
}

func TestPurgedAfterSaysWhichBucketsMayBePurged(t *testing.T) {
	s := newSite(t)
	recording := s.recording()
	recording.State.Layout.Parts = []phase.Part{{Kind: phase.Table, Name: "clicks"}}
	_, err := recording.Record(t.Context(), s.table)
	must(t, err)
	s.setPurges(&purges{Before: minTime, After: int64(time.Since(s.start.Add(-2 * day)).Seconds())})
	purged, deleted := click("1", s.start.Add(-4*day), "a", "1"), click("2", s.start.Add(-day), "a", "2")
	rows := s.schema.Batch([]driver.Row{driver.NewForeignRow(&purged), driver.NewForeignRow(&deleted)})
	must(t, s.store.Put(t.Context(), rows))
	s.drain()

	must(t, s.store.Delete(t.Context(), rows.Entries))
	must(t, RequestRefresh(t.Context(), s.table, "the table has changed"))
	s.drain()
	s.expect("a", day, "1 1 1 1 1")
}

// withTraits is a table of which only the mapping is known.
type withTraits struct {
	driver.ForeignTable
	traits driver.ForeignTraits
}

func (w withTraits) Traits() driver.ForeignTraits { return w.traits }

func TestTheLeastPurgedAfterCountsAndOutlastsItsSetting(t *testing.T) {
	c, now := catalog{Purges: &purges{Before: minTime}}, time.Now()
	long, short := withTraits{traits: driver.ForeignTraits{PurgedAfter: 90 * day}}, withTraits{traits: driver.ForeignTraits{PurgedAfter: 7 * day}}
	for _, tables := range [][]driver.ForeignTable{{long, short, withTraits{}}, {long}} {
		c.followPurgeSettings(tables, now)
		if got, want := c.Purges.horizon(now.Unix()), now.Add(-7*day).Unix(); got != want {
			t.Fatalf("with %d tables, the horizon is %d and not %d", len(tables), got, want)
		}
	}
}
