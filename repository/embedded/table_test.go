package embedded

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/repository/driver"
)

func TestExpiredCellsGoWhileTheFileIsOpen(t *testing.T) {
	store := open(t, filepath.Join(t.TempDir(), "store.db"))
	set := func(family string, count int, ttl time.Duration) {
		var cells []driver.Cell
		for i := range count {
			cells = append(cells, driver.Cell{Field: fmt.Sprint(i), Value: []byte{1}})
		}
		if err := store.Table().Set(t.Context(), driver.Address{Family: family}, cells, ttl); err != nil {
			t.Fatal(err)
		}
	}
	set("kept", 100, 0)
	set("gone", 200, 50*time.Millisecond)
	time.Sleep(50 * time.Millisecond)
	for range 40 {
		set("live", 1, time.Hour)
	}
	_ = store.db.View(func(tx *bolt.Tx) error {
		if cells := tx.Bucket(cellsBucket).Stats().KeyN; cells != 101 {
			t.Errorf("%d cells are left, want 101", cells)
		}
		return nil
	})
}
