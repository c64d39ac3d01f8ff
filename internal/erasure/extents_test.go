package erasure

import (
	"slices"
	"testing"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestExtentsHoldOnlyWhatIsCovered(t *testing.T) {
	key := func(user string, time, version int64) events.Key {
		return events.Key{UserID: user, Time: time, ID: "e", Version: version}
	}
	list := NewList([]byte("key"))
	list = list.With(
		Segment{Through: 10, Hashes: []Hash{list.HashUser("erased"), list.HashEvent(key("erased", 20, 1)), list.HashUser("empty")}},
		Segment{Through: 11, Suppress: true, Hashes: []Hash{list.HashUser("suppressed")}})
	lookup := driver.Lookup("ip", "a")
	var entries []driver.Entry
	for _, k := range []events.Key{key("erased", 10, 1), key("erased", 10, 2), key("erased", 20, 1), key("erased", 21, 1), key("suppressed", 30, 1), key("other", 1, 1)} {
		row := &driver.Row{Key: k}
		entries = append(entries, driver.Entry{Partition: driver.History(k.UserID), Row: row}, driver.Entry{Partition: lookup, Row: row})
	}
	want := []driver.Extent{
		driver.HistoryExtent("erased", 10), driver.EventExtent(lookup, key("erased", 10, 0)),
		driver.EventExtent(driver.History("erased"), key("erased", 20, 0)), driver.EventExtent(lookup, key("erased", 20, 0)),
		driver.EventExtent(driver.History("suppressed"), key("suppressed", 30, 0)), driver.EventExtent(lookup, key("suppressed", 30, 0)),
		driver.HistoryExtent("empty", 10), driver.HistoryExtent("suppressed", 11),
	}
	if got := Extents(list, entries, "erased", "empty", "suppressed", "other"); !slices.Equal(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}
