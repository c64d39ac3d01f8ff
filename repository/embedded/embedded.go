// Package embedded is a repository back end in one local file. One process at a time can have it open.
package embedded

import (
	"errors"
	"fmt"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/crossfade/crossfade/repository/driver"
)

const format = 1

var (
	eventsBucket  = []byte("events")
	lookupsBucket = []byte("lookups") // keys only: the content lies in eventsBucket
	cellsBucket   = []byte("cells")
	metaBucket    = []byte("meta")
	formatKey     = []byte("format")
)

// ErrInUse is returned by Open while another process has the file.
var ErrInUse = errors.New("in use by another process")

// Store is an open file. Every write is synced to disk before it returns.
type Store struct{ db *file }

type file struct {
	*bolt.DB
	// readers is held for reading by each read transaction.
	readers sync.RWMutex
}

var (
	_ driver.Backend     = (*Store)(nil)
	_ driver.Purger      = (*Store)(nil)
	_ driver.TimeScanner = (*Store)(nil)
)

// Open opens the file at path, or creates it.
func Open(path string) (*Store, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("embedded store %s is %w", path, ErrInUse)
	}
	if err == nil {
		if err = db.Update(prepare); err != nil {
			_ = db.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("embedded store %s: %w", path, err)
	}
	return &Store{&file{DB: db}}, nil
}

func prepare(tx *bolt.Tx) error {
	if meta := tx.Bucket(metaBucket); meta != nil {
		switch stored := meta.Get(formatKey); {
		case len(stored) != 1:
			return errors.New("the file was not made by Crossfade: set embedded.path to another")
		case stored[0] > format:
			return fmt.Errorf("%w: the file has format %d, so upgrade Crossfade", driver.ErrNewerFormat, stored[0])
		}
		return dropExpiredCells(tx)
	}
	for _, name := range [][]byte{eventsBucket, lookupsBucket, cellsBucket, metaBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(formatKey, []byte{format})
}

// Close releases the file.
func (s *Store) Close() error { return s.db.Close() }

// Name returns "embedded".
func (s *Store) Name() string { return "embedded" }

// Table returns the table that lies in the same file.
func (s *Store) Table() driver.Table { return table{s.db} }
