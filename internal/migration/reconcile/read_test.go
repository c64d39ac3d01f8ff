package reconcile

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestFindInTellsHeldKeysFromLacking(t *testing.T) {
	store, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	var all, stored []events.Event
	isStored := func(i int) bool { return i%3 > 0 && (i < 40 || i > 60) }
	for i := range 100 {
		all = append(all, repotest.Event("u", fmt.Sprint(i), time.Duration(i), `{}`))
		if isStored(i) {
			stored = append(stored, all[i])
		}
	}
	if err := store.Put(t.Context(), repotest.Batch(stored...)); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(r *rapid.T) {
		var keys, held, lacking, found []events.Key
		for _, i := range rapid.SliceOfDistinct(rapid.IntRange(0, len(all)-1), rapid.ID).Draw(r, "wanted") {
			keys = append(keys, all[i].Key())
			if isStored(i) {
				held = append(held, all[i].Key())
			} else {
				lacking = append(lacking, all[i].Key())
			}
		}
		slices.SortFunc(keys, events.Key.Compare)
		got, err := findIn(t.Context(), store, driver.History("u"), keys, len(keys), func(row driver.Row) { found = append(found, row.Key) })
		for _, list := range [][]events.Key{held, lacking, found} {
			slices.SortFunc(list, events.Key.Compare)
		}
		if err != nil || !slices.Equal(found, held) || !slices.Equal(got, lacking) {
			r.Fatalf("found %v and lacked %v, want %v and %v (%v)", found, got, held, lacking, err)
		}
	})
}
