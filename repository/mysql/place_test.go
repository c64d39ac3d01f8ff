package mysql

import (
	"bytes"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestEntriesKeepTheOrderOfPlaces(t *testing.T) {
	text := rapid.StringOfN(rapid.SampledFrom([]rune{0, 1, 2, 'a'}), 1, 3, -1)
	places := rapid.Custom(func(t *rapid.T) place {
		return place{driver.Lookup(text.Draw(t, "index"), text.Draw(t, "value")), events.Key{Time: rapid.Int64().Draw(t, "time"), ID: text.Draw(t, "id")}}
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := places.Draw(t, "a"), places.Draw(t, "b")
		if partition, key, ok := cutPartition(a.appendEntry(nil)); !ok || partition != a.Partition || !bytes.Equal(key, a.Append(nil)) {
			t.Fatalf("read back as %+v and %x", partition, key)
		}
		if got, want := bytes.Compare(a.appendEntry(nil), b.appendEntry(nil)), comparePlaces(a, b); got != want {
			t.Fatalf("the entries compare as %d, and the places as %d", got, want)
		}
	})
}

func TestTheLongestEntryFits(t *testing.T) {
	east, _ := newServers(t)
	s, id := open(t, east), strings.Repeat("i", events.MaxIDBytes)
	row := driver.NewRow(new(repotest.Version(1<<62, repotest.Event(id, id, 0, `{}`))))
	lookup := driver.Partition{Index: strings.Repeat(zero, driver.MaxIndexNameBytes), Value: strings.Repeat(zero, driver.MaxIndexValueBytes)}
	must(t, s.Put(t.Context(), driver.Batch{Entries: []driver.Entry{{Partition: driver.History(id), Row: &row}, {Partition: lookup, Row: &row}}}))
	if got := idsIn(t, s, lookup, 2); len(got) != 1 {
		t.Errorf("the lookup holds %d rows", len(got))
	}
}

func TestEditedColumnsLoseNothing(t *testing.T) {
	east, _ := newServers(t)
	s, batch := open(t, east), repotest.Batch(clicks(1, 1)...)
	row := batch.Entries[0]
	must(t, s.Put(t.Context(), batch))
	exec(t, s.servers[0], "UPDATE crossfade_events SET time = '2000-01-01', id = 'other', version = 2, marker = 1")
	_, err := s.Purge(t.Context(), row.Event().Time)
	must(t, err)
	if slice, err := s.Read(t.Context(), row.Partition, driver.Everything(1)); err != nil || len(slice.Rows) != 1 || slice.Rows[0] != *row.Row {
		t.Errorf("the row reads as %+v (%v)", slice.Rows, err)
	}
	always := s.Period(minTime, maxTime)[0]
	if _, err := s.Scan(t.Context(), always, nil); err == nil {
		t.Error("a scan by time took the edited row")
	}
	must(t, s.Put(t.Context(), batch))
	if entriesIn(t, s, always) != 1 {
		t.Error("writing the row again did not mend it")
	}

	spans, err := s.Split(t.Context(), 1)
	must(t, err)
	for _, span := range spans {
		exec(t, s.servers[0], "UPDATE "+span.Table+" SET user_id = 'other'")
		if _, err := s.Scan(t.Context(), span, nil); err == nil || !strings.Contains(err.Error(), "undo the edit") {
			t.Errorf("scanning %s with another user: %v", span.Table, err)
		}
	}
}
