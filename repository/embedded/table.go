package embedded

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/repository/driver"
)

// table stores each value after a prefix that says when it expires, in Unix microseconds.
type table struct{ db *file }

func cellKey(at driver.Address, field string) []byte {
	return append(prefix(at.Family, at.Key, len(field)), field...)
}

func encodeCell(value []byte, ttl time.Duration) []byte {
	expiry := int64(math.MaxInt64)
	if ttl > 0 {
		expiry = time.Now().Add(ttl).UnixMicro()
	}
	return append(binary.BigEndian.AppendUint64(nil, uint64(expiry)), value...)
}

// liveValue returns nil for a cell that is absent or has expired.
func liveValue(stored []byte) []byte {
	if len(stored) < 8 || int64(binary.BigEndian.Uint64(stored)) <= time.Now().UnixMicro() {
		return nil
	}
	return stored[8:]
}

func (t table) Get(ctx context.Context, at driver.Address, field string) (value []byte, err error) {
	err = view(ctx, t.db, func(tx *bolt.Tx) error {
		value = bytes.Clone(liveValue(tx.Bucket(cellsBucket).Get(cellKey(at, field))))
		return nil
	})
	return value, err
}

func (t table) Slice(ctx context.Context, at driver.Address, after string, limit int) (cells []driver.Cell, err error) {
	row := cellKey(at, "")
	err = view(ctx, t.db, func(tx *bolt.Tx) error {
		cursor := tx.Bucket(cellsBucket).Cursor()
		for k, stored := cursor.Seek(cellKey(at, after+"\x00")); bytes.HasPrefix(k, row) && len(cells) < limit; k, stored = cursor.Next() {
			if value := liveValue(stored); value != nil {
				cells = append(cells, driver.Cell{Field: string(k[len(row):]), Value: bytes.Clone(value)})
			}
		}
		return nil
	})
	return cells, err
}

func (t table) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return update(ctx, t.db, func(tx *bolt.Tx) error {
		for _, cell := range cells {
			if err := tx.Bucket(cellsBucket).Put(cellKey(at, cell.Field), encodeCell(cell.Value, ttl)); err != nil {
				return err
			}
		}
		return sweep(tx, ttl, len(cells))
	})
}

func (t table) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return update(ctx, t.db, func(tx *bolt.Tx) error {
		for _, field := range fields {
			if err := tx.Bucket(cellsBucket).Delete(cellKey(at, field)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t table) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (swapped bool, err error) {
	err = update(ctx, t.db, func(tx *bolt.Tx) error {
		bucket, key := tx.Bucket(cellsBucket), cellKey(at, field)
		swapped = bytes.Equal(liveValue(bucket.Get(key)), old)
		if !swapped {
			return nil
		}
		if next == nil {
			return bucket.Delete(key)
		}
		if err := bucket.Put(key, encodeCell(next, ttl)); err != nil {
			return err
		}
		return sweep(tx, ttl, 1)
	})
	return swapped && err == nil, err
}

var sweptKey = []byte("swept")

// sweep looks at a few more cells for each one that was written with a TTL, going round the table, so that a process
// which stays up does not fill the file with expired ones.
func sweep(tx *bolt.Tx, ttl time.Duration, written int) error {
	const perCell = 16
	if ttl == 0 {
		return nil
	}
	meta := tx.Bucket(metaBucket)
	next, err := dropExpired(tx, meta.Get(sweptKey), perCell*written)
	if err != nil {
		return err
	}
	return meta.Put(sweptKey, next)
}

func dropExpiredCells(tx *bolt.Tx) error {
	_, err := dropExpired(tx, nil, math.MaxInt)
	return err
}

// dropExpired looks at up to limit cells from a key on. It returns the next key, or nil at the end.
func dropExpired(tx *bolt.Tx, from []byte, limit int) (next []byte, err error) {
	bucket := tx.Bucket(cellsBucket)
	var expired [][]byte
	cursor := bucket.Cursor()
	k, stored := cursor.Seek(from)
	for ; k != nil && limit > 0; k, stored = cursor.Next() {
		limit--
		if liveValue(stored) == nil {
			expired = append(expired, bytes.Clone(k))
		}
	}
	next = bytes.Clone(k)
	for _, k := range expired {
		if err := bucket.Delete(k); err != nil {
			return nil, err
		}
	}
	return next, nil
}
