package document

import (
	"path/filepath"
	"sync"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
)

func TestRivalUpdatesAllCount(t *testing.T) {
	store, err := embedded.Open(filepath.Join(t.TempDir(), "store"))
	testenv.Must(t, err)
	defer store.Close()
	table, at := store.Table(), driver.Address{Family: "test"}
	const rivals = 12
	var running sync.WaitGroup
	for range rivals {
		running.Go(func() {
			if err := Update(t.Context(), table, at, "count", func(n *int) error { *n++; return nil }); err != nil {
				t.Error(err)
			}
			if err := UpdateCell(t.Context(), table, at, "tally", 0, func(old []byte) ([]byte, error) { return []byte(string(old) + "|"), nil }); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	testenv.Must(t, Update(t.Context(), table, at, "count", func(n *int) error { *n = 0; return ErrUnchanged }))

	count, err := Load[int](t.Context(), table, at, "count")
	testenv.Must(t, err)
	tally, err := table.Get(t.Context(), at, "tally")
	testenv.Must(t, err)
	if count.Value != rivals || len(tally) != rivals {
		t.Errorf("%d rivals left the count %d and the tally %s", rivals, count.Value, tally)
	}
}
