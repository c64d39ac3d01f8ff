package repository

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Page sizes.
const (
	DefaultLimit = 100
	MaxLimit     = 10_000
)

// Query narrows and pages a history or a lookup. The zero value asks for the newest DefaultLimit events.
type Query struct {
	From, To    time.Time // From is inclusive and To exclusive; zero means unbounded
	Type        string
	Limit       int
	Cursor      string // Next of the page before
	AllVersions bool   // also show replaced and retracted versions
}

// Page holds events, newest first. It may be short, or even empty, and still have a Next.
type Page struct {
	Events []events.Event
	Next   string // empty on the last page; valid on every store
	Store  string // the store that answered
}

// maxExamined bounds the rows that one request reads and does not return, apart from those of the last group.
const maxExamined = 20_000

func (r *Repository) page(ctx context.Context, partition driver.Partition, q Query) (Page, error) {
	remaining, err := q.keyRange(partition, r.Schema().Cutoff(time.Now()))
	if err != nil {
		return Page{}, err
	}
	store := r.store
	start := remaining.Before
	if !q.AllVersions {
		store = r.Hiding(store)
		// If the previous page ended within a group, read the group again: its first rows decide which others are visible.
		if start != start.Floor() {
			remaining.Before = start.Ceiling()
		}
	}
	var page Page
	var size, skipped int
	limit := remaining.Limit
	budget := driver.BudgetOf(ctx)
	resolver := driver.Resolver{AllVersions: q.AllVersions}
	isFull := func() bool { return len(page.Events) == limit || size >= driver.PageBytes }
	for {
		// One row more than the page needs shows whether there is a next page. Reads grow while rows are skipped.
		remaining.Limit = limit - len(page.Events) + 1 + min(2*skipped, max(maxExamined-skipped, 1000))
		if size >= driver.PageBytes && skipped == 0 {
			remaining.Limit = 1
		}
		slice, err := store.Read(ctx, partition, remaining)
		if err != nil {
			return Page{}, err
		}
		page.Store = slice.Store
		if page.Events == nil {
			page.Events = make([]events.Event, 0, min(limit, len(slice.Rows)))
		}
		for i := range slice.Rows {
			row := &slice.Rows[i]
			if (isFull() || skipped >= maxExamined) && !resolver.InGroup(row) {
				page.Next = encodeCursor(partition, resolver.End())
				return page, nil
			}
			visible := resolver.Visible(row) && row.Key.Compare(start) < 0
			if !resolver.Replaced() { // an altered type or flag could hide a row as well as change it
				if err := row.Readable(slice.Store); err != nil {
					return Page{}, err
				}
			}
			if !visible || (q.Type != "" && row.Type != q.Type) {
				skipped++
				budget.Release(row.Size())
				continue
			}
			if isFull() {
				page.Next = encodeCursor(partition, row.Key.Next())
				return page, nil
			}
			page.Events = append(page.Events, row.Event())
			size += len(row.Attributes.JSON())
		}
		if !slice.More {
			return page, nil
		}
		remaining.Before = resolver.Position()
	}
}

// keyRange returns the keys that q asks for, with the page size as the limit.
func (q Query) keyRange(partition driver.Partition, cutoff int64) (driver.Range, error) {
	if q.Limit < 0 || q.Limit > MaxLimit {
		return driver.Range{}, fmt.Errorf("%w: limit is %d, but must be from 1 to %d", ErrInvalid, q.Limit, MaxLimit)
	}
	r, err := q.Period(cutoff)
	if err != nil {
		return driver.Range{}, err
	}
	r.Limit = cmp.Or(q.Limit, DefaultLimit)
	if q.Cursor != "" {
		position, err := decodeCursor(partition, q.Cursor)
		if err != nil {
			return driver.Range{}, err
		}
		if position.Compare(r.Before) < 0 {
			r.Before = position
		}
	}
	if r.Before.Compare(r.From) < 0 {
		r.Before = r.From
	}
	return r, nil
}

// Period returns the keys from q.From, or from the cut-off if that is later, to q.To.
func (q Query) Period(cutoff int64) (driver.Range, error) {
	if !q.From.IsZero() && !q.To.IsZero() && q.To.Before(q.From) {
		return driver.Range{}, fmt.Errorf("%w: from is later than to", ErrInvalid)
	}
	r := driver.Everything(0)
	r.From.Time = cutoff
	if !q.From.IsZero() {
		r.From.Time = max(cutoff, q.From.UnixMicro())
	}
	if !q.To.IsZero() {
		r.Before.Time = q.To.UnixMicro()
	}
	return r, nil
}

const cursorFormat = 1

// encodeCursor writes a format byte, the key to go on below, and a checksum that ties them to the partition.
func encodeCursor(partition driver.Partition, position events.Key) string {
	return base64.RawURLEncoding.EncodeToString(sealCursor(partition, position.Append([]byte{cursorFormat})))
}

func sealCursor(partition driver.Partition, body []byte) []byte {
	sum := crc32.ChecksumIEEE([]byte(partition.Index + "/" + partition.Value))
	return binary.BigEndian.AppendUint32(body, crc32.Update(sum, crc32.IEEETable, body))
}

func decodeCursor(partition driver.Partition, cursor string) (events.Key, error) {
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	if end := len(raw) - crc32.Size; err == nil && end > 0 && raw[0] == cursorFormat && bytes.Equal(raw, sealCursor(partition, raw[:end:end])) {
		if position, err := events.ParseKey(raw[1:end]); err == nil {
			return position, nil
		}
	}
	return events.Key{}, fmt.Errorf("%w: the cursor is not a `next` that this user or lookup value returned", ErrInvalid)
}
