package repotest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// testErase erases many users and a long history at once. Those who stay have the same times and ids, and nearly the same names.
func testErase(t *testing.T, store driver.Store) {
	const users, longHistory = 300, 2500
	run := unique()
	through := Base.Add(48 * time.Hour).UnixMicro()
	var gone, kept []driver.Row
	add := func(to *[]driver.Row, user, id string, after time.Duration, bytes int) {
		event := Event(user, id, after, `{"campaign":%q,"click":%[1]q,"text":%q}`, run, strings.Repeat("x", bytes))
		first, marker := driver.NewRow(&event), driver.NewRow(&event)
		marker.Key.Marker = true
		*to = append(*to, first)
		if bytes > 0 {
			*to = append(*to, marker, driver.NewRow(new(Version(1<<40, event))))
		}
	}
	var extents []driver.Extent
	for i := range users {
		user := fmt.Sprint(run, i, ".")
		extents = append(extents, driver.HistoryExtent(user, through))
		add(&gone, user, "e", 48*time.Hour, 0)
		add(&kept, user, "e", 48*time.Hour+time.Microsecond, 0)
		add(&kept, user+"\x00", "e", 48*time.Hour, 0)
	}
	first := run + "0."
	for i := range longHistory {
		add(&gone, first, fmt.Sprint(i), -time.Duration(i)*time.Minute, 0)
	}
	for _, bytes := range []int{1, 600, 20_000} {
		add(&gone, first, "sized", time.Duration(bytes), bytes)
	}
	add(&gone, first, "later", 96*time.Hour, 1)
	extents = append(extents, driver.EventExtent(driver.History(first), gone[len(gone)-1].Key))
	add(&kept, first, "later\x00", 96*time.Hour, 0)
	add(&kept, first, "late", 96*time.Hour, 0)
	for _, entry := range Schema.Batch(gone).Entries {
		if !entry.Partition.IsHistory() {
			extents = append(extents, driver.EventExtent(entry.Partition, entry.Key))
		}
	}
	must(t, store.Put(t.Context(), Schema.Batch(slices.Concat(gone, kept))))

	expect := func(rows []driver.Row) {
		t.Helper()
		want := map[driver.Partition][]driver.Row{}
		for _, entry := range Schema.Batch(rows).Entries {
			want[entry.Partition] = append(want[entry.Partition], *entry.Row)
		}
		for partition, rows := range want {
			slices.SortFunc(rows, func(a, b driver.Row) int { return b.Key.Compare(a.Key) })
			if got := readAll(t, store, partition, driver.Everything(1000)); !slices.Equal(got, rows) {
				t.Fatalf("%+v has %d rows, want %d others", partition, len(got), len(rows))
			}
		}
	}
	for _, list := range [][]driver.Extent{extents, extents[:users], nil} {
		must(t, store.Erase(t.Context(), list))
	}
	expect(kept)

	// A lookup that was left behind would show again with its row.
	must(t, store.Put(t.Context(), driver.Batch{Entries: []driver.Entry{{Partition: driver.History(first), Row: &gone[0]}}}))
	if got := readAll(t, store, driver.Lookup("click", run), driver.Only(gone[0].Key)); len(got) > 0 {
		t.Errorf("a lookup still has %+v", got)
	}
	must(t, store.Put(t.Context(), Schema.Batch(gone[:1])))
	expect(append(kept, gone[0]))

	wide := driver.Extent{Partition: driver.Lookup("click", run), Before: events.Key{Time: through}}
	if err := store.Erase(t.Context(), []driver.Extent{wide}); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("an extent that would take other users' rows gives %v", err)
	}
}
