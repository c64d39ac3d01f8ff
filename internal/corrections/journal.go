package corrections

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// noteFormat is the first byte of every cell that corrections keep in a Table.
	noteFormat = 1
	// noteBytes is the size at which a journal's cell is full.
	noteBytes = 16 << 10
	// A cell is dated before it is written, so readers see it only some time after its date.
	usualDelay = 2 * time.Second
	maxDelay   = 15 * time.Second
)

// ErrDamagedNote marks a note that cannot be decoded. The note is dropped, and its correction is left to the verifier.
var ErrDamagedNote = errors.New("a note of a correction is damaged")

// journal is a list of cells in the order of time, in one partition for each period. Readers continue from a position,
// so Cassandra never has to skip the removed or expired cells before it.
type journal struct {
	table  notesTable
	family family.Family
	period time.Duration // zero for a single partition
}

func (j journal) address(t time.Time) driver.Address {
	if j.period == 0 {
		return j.family.Row("")
	}
	return j.family.Row(strconv.FormatInt(t.Truncate(j.period).Unix(), 10))
}

// append packs the records into as few cells as hold them, each of which begins with head.
func (j journal) append(ctx context.Context, t time.Time, head []byte, records [][]byte, ttl time.Duration) error {
	var cells []driver.Cell
	for _, record := range records {
		if len(cells) == 0 || len(cells[len(cells)-1].Value) >= noteBytes {
			cells = append(cells, driver.Cell{Field: driver.NewTimeField(t), Value: slices.Clone(head)})
		}
		last := &cells[len(cells)-1]
		last.Value = append(last.Value, record...)
	}
	return j.table.Set(ctx, j.address(t), cells, ttl)
}

// read visits the cells after a position, a page at a time.
func (j journal) read(ctx context.Context, after string, visit func([]driver.Cell) error) error {
	const pageCells = 256
	if j.period == 0 {
		return driver.EachCellPage(ctx, j.table, j.address(time.Time{}), after, pageCells, visit)
	}
	start := driver.TimeOf(after)
	end, err := j.table.clock.now(ctx)
	if err != nil {
		return err
	}
	if start.After(end) {
		end = start
	}
	end = end.Add(4 * maxDelay) // for cells that were dated ahead
	for t := start.Truncate(j.period); !t.After(end); t = t.Add(j.period) {
		if err := driver.EachCellPage(ctx, j.table, j.address(t), after, pageCells, visit); err != nil {
			return err
		}
	}
	return nil
}

// bookmark is a position that all processes share.
type bookmark struct {
	table driver.Table
	name  string
}

var bookmarksAddress = family.Bookmarks.Row("")

// get returns "" if none was set.
func (b bookmark) get(ctx context.Context) (string, error) {
	value, err := b.table.Get(ctx, bookmarksAddress, b.name)
	if err != nil || value == nil {
		return "", err
	}
	return string(value[1:]), checkFormat(value)
}

func (b bookmark) set(ctx context.Context, position string) error {
	return b.table.Set(ctx, bookmarksAddress, []driver.Cell{{Field: b.name, Value: append([]byte{noteFormat}, position...)}}, 0)
}

func checkFormat(value []byte) error {
	if value[0] > noteFormat {
		return fmt.Errorf("%w: a note of a correction, so upgrade Crossfade", driver.ErrNewerFormat)
	}
	return nil
}
