package erasure

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

var byAddress = driver.Schema{Indexes: []driver.Index{{Name: "ip", Field: "ip"}}}

func openStore(t *testing.T) driver.Store {
	store, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func rowOf(userID string, n int) driver.Row {
	event := repotest.Event(userID, fmt.Sprint(n), 0, `{"ip":"a"}`)
	row := driver.NewRow(&event)
	row.Key.Time = int64(n)
	return row
}

func keysIn(t *testing.T, store driver.Store, partition driver.Partition, limit int) (keys []events.Key) {
	for r := driver.Everything(limit); ; r.Before = keys[len(keys)-1] {
		slice, err := store.Read(t.Context(), partition, r)
		testenv.Must(t, err)
		if len(slice.Rows) > limit || (slice.More && len(slice.Rows) < limit) {
			t.Fatalf("%d rows for a limit of %d; more: %t", len(slice.Rows), limit, slice.More)
		}
		for _, row := range slice.Rows {
			keys = append(keys, row.Key)
		}
		if !slice.More {
			return keys
		}
	}
}

func TestAFilteredStoreSeemsToLackTheErasedRows(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	users := []string{"erased", "erased", "erased", "suppressed", "other"}
	var rows []driver.Row
	for n := range 300 {
		rows = append(rows, rowOf(users[random.IntN(len(users))], n))
	}
	later := rowOf("erased", 400)
	rows = append(rows, later)
	list := NewList([]byte("key"))
	list = list.With(
		Segment{Through: 200, Hashes: []Hash{list.HashUser("erased"), list.HashEvent(later.Key)}},
		Segment{Suppress: true, Hashes: []Hash{list.HashUser("suppressed")}},
	)
	filter := Filter(func(context.Context) (*List, error) { return list, nil })
	all, some := openStore(t), openStore(t)
	batch := byAddress.Batch(rows)
	testenv.Must(t, errors.Join(all.Put(t.Context(), batch), filter.Store(some).Put(t.Context(), batch)))

	for _, partition := range []driver.Partition{driver.History("erased"), driver.History("suppressed"), driver.History("other"), driver.Lookup("ip", "a")} {
		want := slices.DeleteFunc(keysIn(t, all, partition, 1000), list.Covers)
		if got := keysIn(t, some, partition, 1000); !slices.Equal(got, want) {
			t.Errorf("%v was given %d rows, not %d", partition, len(got), len(want))
		}
		for _, limit := range []int{1, 2, 7, 1000} {
			if got := keysIn(t, filter.Store(all), partition, limit); !slices.Equal(got, want) {
				t.Errorf("%v shows %d rows in pages of %d, not %d", partition, len(got), limit, len(want))
			}
		}
	}
	spans, err := all.Split(t.Context(), 1)
	testenv.Must(t, err)
	scanned := 0
	for _, span := range spans {
		page, err := filter.Store(all).Scan(t.Context(), span, nil)
		testenv.Must(t, err)
		scanned += len(page.Entries) + len(page.Erased)
		if slices.ContainsFunc(page.Entries, func(e driver.Entry) bool { return list.Covers(e.Key) }) ||
			slices.ContainsFunc(page.Erased, func(e driver.Entry) bool { return !list.Covers(e.Key) }) {
			t.Error("a scan has put an entry on the wrong side")
		}
	}
	if scanned != len(batch.Entries) {
		t.Errorf("scanned %d entries of %d", scanned, len(batch.Entries))
	}
}

func TestAWriteThatAnErasureOvertookIsTakenBack(t *testing.T) {
	store, list := openStore(t), NewList([]byte("key"))
	filter := Filter(func(context.Context) (*List, error) {
		defer func() { list = list.With(Segment{Through: 9, Hashes: []Hash{list.HashUser("erased")}}) }()
		return list, nil
	})
	testenv.Must(t, filter.Store(store).Put(t.Context(), byAddress.Batch([]driver.Row{rowOf("erased", 1), rowOf("other", 2)})))
	if left := append(keysIn(t, store, driver.History("erased"), 9), keysIn(t, store, driver.Lookup("ip", "a"), 9)...); len(left) != 1 || left[0].UserID != "other" {
		t.Errorf("the store holds %v", left)
	}
}

type deletions struct {
	driver.Store
	deleted, erased int
}

func (d *deletions) Delete(_ context.Context, entries []driver.Entry) error {
	d.deleted += len(entries)
	return nil
}

func (d *deletions) Erase(_ context.Context, extents []driver.Extent) error {
	d.erased += len(extents)
	return nil
}

func TestADeletionLeavesNoTombstoneOfAnErasedRow(t *testing.T) {
	store, list := &deletions{}, NewList([]byte("key"))
	list = list.With(Segment{Through: 9, Hashes: []Hash{list.HashUser("erased")}})
	filter := Filter(func(context.Context) (*List, error) {
		defer func() { list = list.With(Segment{Through: 9, Hashes: []Hash{list.HashUser("meanwhile")}}) }()
		return list, nil
	})
	batch := byAddress.Batch([]driver.Row{rowOf("erased", 1), rowOf("meanwhile", 2), rowOf("other", 3)})
	testenv.Must(t, filter.Store(store).Delete(t.Context(), batch.Entries))
	if store.deleted != 4 || store.erased != 2 {
		t.Errorf("%d entries were deleted and %d erased, want 4 and 2", store.deleted, store.erased)
	}
}

type oneBatch struct {
	driver.LogReader
	batch driver.LogBatch
}

func (r oneBatch) Next(context.Context) (driver.LogBatch, error) { return r.batch, nil }

func TestALogShowsNoImageOfAnErasedRow(t *testing.T) {
	list := NewList([]byte("key"))
	list = list.With(Segment{Through: 9, Hashes: []Hash{list.HashUser("erased")}})
	erased, other := rowOf("erased", 1), rowOf("other", 1)
	log := oneBatch{batch: driver.LogBatch{Changes: []driver.RowChange{{Before: &erased, After: &other}, {Before: &other, After: &erased}}}}
	batch, err := filteredLogReader{log, func(context.Context) (*List, error) { return list, nil }}.Next(t.Context())
	if want := []driver.RowChange{{After: &other}, {Before: &other}}; err != nil || !slices.Equal(batch.Changes, want) {
		t.Errorf("%+v: %v", batch.Changes, err)
	}
}

// millionUsers loads a list as a process does.
func millionUsers(t testing.TB) *List {
	list, err := (*List)(nil).WithStored([][]byte{EncodeNewKey()})
	testenv.Must(t, err)
	random := rand.NewChaCha8([32]byte{})
	for range 4 {
		hashes := make([]Hash, 250_000)
		for i := range hashes {
			_, _ = random.Read(hashes[i][:])
		}
		list, err = list.WithStored(Segment{Hashes: hashes}.Encode())
		testenv.Must(t, err)
	}
	return list
}

func TestAMillionUsersTakeLittleMemory(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	list := millionUsers(t)
	for n := range 20_000 {
		list = list.With(Segment{Hashes: []Hash{list.HashUser(fmt.Sprint(n))}})
	}
	// The hashes themselves lie outside the heap.
	if took := heap() - before; took > 3<<20 || len(list.runs) > 20 {
		t.Errorf("%d bytes in %d runs", took, len(list.runs))
	}
	runtime.KeepAlive(list)
}

func BenchmarkCovers(b *testing.B) {
	list := millionUsers(b)
	keys := make([]events.Key, 1<<16)
	for i := range keys {
		keys[i].UserID = fmt.Sprint("user-", i)
	}
	for i := 0; b.Loop(); i++ {
		list.Covers(keys[i%len(keys)])
	}
}

func BenchmarkLoad(b *testing.B) {
	for b.Loop() {
		millionUsers(b)
	}
}
