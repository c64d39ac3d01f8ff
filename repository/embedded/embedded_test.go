package embedded

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func open(t *testing.T, path string) *Store {
	t.Helper()
	store, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestConformance(t *testing.T) {
	repotest.Run(t, func(t *testing.T) driver.Backend { return open(t, filepath.Join(t.TempDir(), "store.db")) })
}

func TestOpenRefuses(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	store := open(t, path)
	if _, err := Open(path); !errors.Is(err, ErrInUse) {
		t.Errorf("a second open: %v", err)
	}
	err := store.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte{format + 1}) })
	if err := errors.Join(err, store.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path); !errors.Is(err, driver.ErrNewerFormat) {
		t.Errorf("a newer format: %v", err)
	}
}

func TestPurgeKeepsWhatHasNotExpired(t *testing.T) {
	store := open(t, filepath.Join(t.TempDir(), "store.db"))
	batch := repotest.Batch(repotest.Event("u", "old", -time.Microsecond, `{"click":1}`), repotest.Event("u", "new", 0, `{"click":1}`))
	if err := store.Put(t.Context(), batch); err != nil {
		t.Fatal(err)
	}
	if rows, err := store.Purge(t.Context(), repotest.Base); err != nil || rows != 1 {
		t.Fatalf("purged %d rows: %v", rows, err)
	}
	for _, span := range []driver.Span{{}, {Lookups: true}} {
		if page, err := store.Scan(t.Context(), span, nil); err != nil || len(page.Entries) != 1 || page.Entries[0].Key.ID != "new" {
			t.Errorf("%+v holds %+v: %v", span, page.Entries, err)
		}
	}
}
