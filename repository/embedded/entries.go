package embedded

import (
	"bytes"
	"context"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/repository/driver"
)

// Put writes the batch in one transaction.
func (s *Store) Put(ctx context.Context, batch driver.Batch) error {
	type pair struct{ key, value []byte }
	pairs := make([]pair, len(batch.Entries))
	for i, entry := range batch.Entries {
		pairs[i].key = entryKey(entry.Partition, entry.Key)
		if entry.Partition.IsHistory() {
			pairs[i].value = encodeBody(entry.Row)
		}
	}
	// bbolt splits a page only on commit, so keys out of order would each shift a growing slice.
	slices.SortFunc(pairs, func(a, b pair) int { return bytes.Compare(a.key, b.key) })
	return update(ctx, s.db, func(tx *bolt.Tx) error {
		histories, lookups := tx.Bucket(eventsBucket), tx.Bucket(lookupsBucket)
		for _, p := range pairs {
			bucket := histories
			if p.value == nil {
				bucket = lookups
			}
			if err := bucket.Put(p.key, p.value); err != nil {
				return err
			}
		}
		return nil
	})
}

// Read returns rows of one partition.
func (s *Store) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	slice := driver.Slice{Store: s.Name()}
	from := entryKey(partition, r.From)
	budget := driver.BudgetOf(ctx)
	err := view(ctx, s.db, func(tx *bolt.Tx) error {
		histories, cursor, size := tx.Bucket(eventsBucket), tx.Bucket(bucketOf(partition)).Cursor(), 0
		var body []byte
		k, _ := cursor.Seek(entryKey(partition, r.Before))
		if k == nil {
			k, body = cursor.Last()
		} else {
			k, body = cursor.Prev()
		}
		for ; k != nil && bytes.Compare(k, from) >= 0; k, body = cursor.Prev() {
			if slice.More = len(slice.Rows) >= r.Limit || size >= driver.PageBytes; slice.More {
				break
			}
			_, key, err := parseEntryKey(k)
			if err != nil {
				return err
			}
			if !partition.IsHistory() {
				if body = histories.Get(entryKey(driver.History(key.UserID), key)); body == nil {
					continue
				}
			}
			row := decodeRow(key, body)
			if err := budget.Hold(row.Size()); err != nil {
				return err
			}
			slice.Rows = append(slice.Rows, row)
			size += len(body)
		}
		return nil
	})
	return slice, err
}

// Delete removes entries.
func (s *Store) Delete(ctx context.Context, entries []driver.Entry) error {
	return update(ctx, s.db, func(tx *bolt.Tx) error {
		for _, entry := range entries {
			if err := tx.Bucket(bucketOf(entry.Partition)).Delete(entryKey(entry.Partition, entry.Key)); err != nil {
				return err
			}
		}
		return nil
	})
}

func view(ctx context.Context, db *bolt.DB, read func(*bolt.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return db.View(read)
}

func update(ctx context.Context, db *bolt.DB, write func(*bolt.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return db.Update(write)
}
