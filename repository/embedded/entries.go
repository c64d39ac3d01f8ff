package embedded

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/events"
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
		return deleteEntries(tx, batch.Remove)
	})
}

// Read returns rows of one partition.
func (s *Store) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	slice := driver.Slice{Store: s.Name()}
	from := entryKey(partition, r.From)
	budget := driver.BudgetOf(ctx)
	err := view(ctx, s.db, func(tx *bolt.Tx) error {
		histories := tx.Bucket(eventsBucket)
		cursor := tx.Bucket(bucketOf(partition)).Cursor()
		var size int
		var body []byte
		k, _ := cursor.Seek(entryKey(partition, r.Before))
		if k == nil {
			k, body = cursor.Last()
		} else {
			k, body = cursor.Prev()
		}
		for ; k != nil && bytes.Compare(k, from) >= 0; k, body = cursor.Prev() {
			if len(slice.Rows) >= r.Limit || size >= driver.PageBytes {
				slice.More = true
				break
			}
			_, key, err := parseEntryKey(k)
			if err != nil {
				return err
			}
			if !partition.IsHistory() {
				body = histories.Get(entryKey(driver.History(key.UserID), key))
				if body == nil {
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
	return update(ctx, s.db, func(tx *bolt.Tx) error { return deleteEntries(tx, entries) })
}

func deleteEntries(tx *bolt.Tx, entries []driver.Entry) error {
	for _, entry := range entries {
		if err := tx.Bucket(bucketOf(entry.Partition)).Delete(entryKey(entry.Partition, entry.Key)); err != nil {
			return err
		}
	}
	return nil
}

func view(ctx context.Context, db *file, read func(*bolt.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	db.readers.RLock()
	defer db.readers.RUnlock()
	return db.View(read)
}

func update(ctx context.Context, db *file, write func(*bolt.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return db.Update(write)
}

const scanRows = 5000

// Split returns one span of histories and one of lookups, as one reader already scans faster than a file is written.
func (s *Store) Split(ctx context.Context, _ int) (spans []driver.Span, err error) {
	err = view(ctx, s.db, func(tx *bolt.Tx) error {
		spans = []driver.Span{
			{Table: string(eventsBucket), Rows: int64(tx.Bucket(eventsBucket).Stats().KeyN)},
			{Table: string(lookupsBucket), Rows: int64(tx.Bucket(lookupsBucket).Stats().KeyN), Lookups: true, KeysOnly: true},
		}
		return nil
	})
	return spans, err
}

// Period returns a span that scans all histories and keeps the rows of the period.
func (s *Store) Period(from, through int64) []driver.Span {
	bounds := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(from)), uint64(through))
	return []driver.Span{{Table: string(eventsBucket), Bounds: bounds}}
}

func inPeriod(bounds []byte, time int64) bool {
	return bounds == nil || (int64(binary.BigEndian.Uint64(bounds)) <= time && time <= int64(binary.BigEndian.Uint64(bounds[8:])))
}

// Scan returns the next entries of a span.
func (s *Store) Scan(ctx context.Context, span driver.Span, start []byte) (page driver.ScanPage, err error) {
	bucket := eventsBucket
	if span.Lookups {
		bucket = lookupsBucket
	}
	err = view(ctx, s.db, func(tx *bolt.Tx) error {
		var size int
		cursor := tx.Bucket(bucket).Cursor()
		for k, body := cursor.Seek(start); k != nil; k, body = cursor.Next() {
			if len(page.Entries) == scanRows || size >= span.PageSize() {
				page.Next = bytes.Clone(k)
				break
			}
			partition, key, err := parseEntryKey(k)
			if err != nil {
				return err
			}
			if !inPeriod(span.Bounds, key.Time) {
				continue
			}
			row := decodeRow(key, body)
			page.Entries = append(page.Entries, driver.Entry{Partition: partition, Row: &row})
			size += len(body)
		}
		return nil
	})
	return page, err
}

// Purge removes the entries older than before, and the table's expired cells.
func (s *Store) Purge(ctx context.Context, before time.Time) (rows int64, err error) {
	// Lookups go first, so that none is left without its row.
	for _, span := range []driver.Span{{Lookups: true}, {}} {
		err := driver.EachPage(ctx, s, span, func(entries []driver.Entry) error {
			expired := slices.DeleteFunc(entries, func(entry driver.Entry) bool { return entry.Key.Time >= before.UnixMicro() })
			if len(expired) == 0 {
				return nil
			}
			if !span.Lookups {
				rows += int64(len(expired))
			}
			return s.Delete(ctx, expired)
		})
		if err != nil {
			return rows, err
		}
	}
	return rows, update(ctx, s.db, dropExpiredCells)
}

// prefix encodes two names so that no pair starts with the encoding of another.
func prefix(first, second string, spare int) []byte {
	b := make([]byte, 0, 3+len(first)+len(second)+spare)
	b = append(append(b, byte(len(first))), first...)
	return append(binary.BigEndian.AppendUint16(b, uint16(len(second))), second...)
}

func entryKey(partition driver.Partition, key events.Key) []byte {
	return key.Append(prefix(partition.Index, partition.Value, len(key.ID)+len(key.UserID)+28))
}

func bucketOf(partition driver.Partition) []byte {
	if partition.IsHistory() {
		return eventsBucket
	}
	return lookupsBucket
}

var errDamagedKey = errors.New("embedded store: a key is damaged")

func parseEntryKey(b []byte) (driver.Partition, events.Key, error) {
	valueStart := 1 + int(b[0]) + 2
	if len(b) < valueStart {
		return driver.Partition{}, events.Key{}, errDamagedKey
	}
	keyStart := valueStart + int(binary.BigEndian.Uint16(b[valueStart-2:]))
	key, err := events.ParseKey(b[min(keyStart, len(b)):])
	if err != nil {
		return driver.Partition{}, events.Key{}, errDamagedKey
	}
	return driver.Partition{Index: string(b[1 : valueStart-2]), Value: string(b[valueStart:keyStart])}, key, nil
}

// encodeBody writes whether the row is retracted, the length of its type, its type and its attributes.
func encodeBody(row *driver.Row) []byte {
	b := make([]byte, 2, 2+len(row.Type)+len(row.Attributes.JSON()))
	if row.Retracted {
		b[0] = 1
	}
	b[1] = byte(len(row.Type))
	return append(append(b, row.Type...), row.Attributes.JSON()...)
}

func decodeRow(key events.Key, body []byte) driver.Row {
	if len(body) < 2 || len(body) < 2+int(body[1]) {
		return driver.Row{Key: key}
	}
	text := string(body[2:])
	return driver.Row{Key: key, Retracted: body[0] == 1, Type: text[:body[1]], Attributes: events.StoredAttributes(text[body[1]:])}
}
