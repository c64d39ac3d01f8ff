package embedded

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/repository/driver"
)

// Erase deletes the extents, and then overwrites all that was ever deleted from the file, cells included.
func (s *Store) Erase(ctx context.Context, extents []driver.Extent) error {
	lookups, histories, err := driver.GroupExtents(extents)
	if err != nil {
		return err
	}
	err = update(ctx, s.db, func(tx *bolt.Tx) error {
		// All keys are found first, since a cursor is slow to pass the pages that its transaction has emptied.
		var found []struct{ bucket, key []byte }
		for _, extent := range slices.Concat(lookups, histories) {
			bucket, before := bucketOf(extent.Partition), entryKey(extent.Partition, extent.Before)
			cursor := tx.Bucket(bucket).Cursor()
			for k, _ := cursor.Seek(entryKey(extent.Partition, extent.From)); k != nil && bytes.Compare(k, before) < 0; k, _ = cursor.Next() {
				found = append(found, struct{ bucket, key []byte }{bucket, k})
			}
		}
		for _, f := range found {
			if err := tx.Bucket(f.bucket).Delete(f.key); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.db.zeroFreePages()
}

// zeroFreePages is needed because bbolt leaves a page as it is until it needs the room.
func (f *file) zeroFreePages() (err error) {
	// While this transaction is open, no other can take or free a page.
	tx, err := f.Begin(true)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tx.Rollback()) }()
	f.awaitReaders()

	raw, err := os.OpenFile(f.Path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, raw.Close()) }()
	size := f.Info().PageSize
	zeros, content := make([]byte, size), make([]byte, size)
	for id := 0; ; id++ {
		page, err := tx.Page(id)
		if err != nil {
			return err
		}
		if page != nil && page.Type != "free" { // a page past the last may hold a write that was interrupted
			continue
		}
		offset := int64(id) * int64(size)
		if _, err := raw.ReadAt(content, offset); errors.Is(err, io.EOF) {
			return raw.Sync()
		} else if err != nil {
			return err
		}
		if !bytes.Equal(content, zeros) {
			if _, err := raw.WriteAt(zeros, offset); err != nil {
				return err
			}
		}
	}
}

// awaitReaders waits for the read transactions that have begun, which may still see pages that were freed since.
func (f *file) awaitReaders() {
	f.readers.Lock()
	defer f.readers.Unlock()
}
