package cache

import (
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"math/rand/v2"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// The journal tells the evictor what was written to a bounded cache. It is a series of pages, each spread over several
// rows. Writers add to the open page, which the evictor turns twice a second. So no row is busy for long, and none has
// a cell removed while it is still read.
const (
	pageRows  = 4
	packBytes = 8 << 10 // of the records in one cell
	sliceSize = 500     // cells
)

// pages says which pages exist. Those from first to open describe every entry; those from swept to first await removal.
type pages struct{ stamp, swept, first, open int64 }

// record describes an entry without its value.
type record struct {
	key               string
	stamp, generation int64
	written           int64
	expires           int64 // zero if the key has no value
}

func (r record) appendTo(b []byte) []byte {
	return append(appendCell(b, r.stamp, r.generation, r.written, r.expires, int64(len(r.key))), r.key...)
}

func readRecords(b []byte, visit func(record)) (err error) {
	for len(b) > 0 {
		var r record
		var size int64
		if b, err = readCell(b, &r.stamp, &r.generation, &r.written, &r.expires, &size); err != nil {
			return err
		}
		if size < 0 || size > int64(len(b)) {
			return errDamaged
		}
		r.key, b = string(b[:size]), b[size:]
		visit(r)
	}
	return nil
}

func (c *Cache) pageAddress(page int64, row int) driver.Address {
	return family.CacheJournal.Of(c.options.Name).Row(fmt.Sprint(page, "/", row))
}

// journal records a write, if the cache is bounded.
func (c *Cache) journal(ctx context.Context, h *head, key string, e entry) error {
	if c.options.MaxEntries == 0 {
		return nil
	}
	r := record{key: key, stamp: e.stamp, generation: e.generation, written: now(), expires: e.expires}
	return c.addCell(ctx, h.pages.open, r.appendTo(nil))
}

func (c *Cache) addCell(ctx context.Context, page int64, records []byte) error {
	field := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(now())), rand.Uint64())
	return c.table.Set(ctx, c.pageAddress(page, rand.IntN(pageRows)), []driver.Cell{{Field: string(field), Value: records}}, 0)
}

// addRecords packs many records into few cells.
func (c *Cache) addRecords(ctx context.Context, page int64, records iter.Seq[*item]) error {
	var pack []byte
	flush := func(ctx context.Context) error { return c.addCell(ctx, page, pack) }
	for r := range records {
		if len(pack) >= packBytes {
			if err := c.ask(ctx, tableTimeout, flush); err != nil {
				return err
			}
			pack = nil
		}
		pack = r.appendTo(pack)
	}
	if pack == nil {
		return nil
	}
	return c.ask(ctx, tableTimeout, flush)
}

func (c *Cache) eachSlice(ctx context.Context, page int64, visit func(driver.Address, []driver.Cell) error) error {
	for row := range pageRows {
		at := c.pageAddress(page, row)
		if err := driver.EachCellPage(ctx, c.table, at, "", sliceSize, func(cells []driver.Cell) error { return visit(at, cells) }); err != nil {
			return err
		}
	}
	return nil
}

// readPage visits a page's records, in no order, and counts them.
func (c *Cache) readPage(ctx context.Context, page int64, visit func(record)) (count int, err error) {
	err = c.eachSlice(ctx, page, func(_ driver.Address, cells []driver.Cell) error {
		for _, cell := range cells {
			if err := readRecords(cell.Value, func(r record) { count++; visit(r) }); err != nil {
				return err
			}
		}
		return nil
	})
	return count, err
}

func (c *Cache) removePage(ctx context.Context, page int64) error {
	return c.eachSlice(ctx, page, func(at driver.Address, cells []driver.Cell) error {
		fields := make([]string, len(cells))
		for i, cell := range cells {
			fields[i] = cell.Field
		}
		return c.table.Remove(ctx, at, fields...)
	})
}
