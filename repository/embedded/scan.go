package embedded

import (
	"bytes"
	"context"
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/repository/driver"
)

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
		cursor, size := tx.Bucket(bucket).Cursor(), 0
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
			var expired []driver.Entry
			for _, entry := range entries {
				if entry.Key.Time < before.UnixMicro() {
					expired = append(expired, entry)
				}
			}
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
