package corrections

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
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

// notesTable is the table of the notes. Writes of events wait for it, so a call that gets no answer is soon made again.
// Swap is not, as it is not safe to repeat.
type notesTable struct {
	driver.Table
	clock *tableClock
}

func (t notesTable) Get(ctx context.Context, at driver.Address, field string) (value []byte, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		value, err = t.Table.Get(ctx, at, field)
		return err
	})
	return value, err
}

func (t notesTable) Slice(ctx context.Context, at driver.Address, after string, limit int) (cells []driver.Cell, err error) {
	err = retry.Reissue(ctx, func(ctx context.Context) (err error) {
		cells, err = t.Table.Slice(ctx, at, after, limit)
		return err
	})
	return cells, err
}

func (t notesTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.Table.Set(ctx, at, cells, ttl) })
}

func (t notesTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return retry.Reissue(ctx, func(ctx context.Context) error { return t.Table.Remove(ctx, at, fields...) })
}

const (
	askClockEvery = 10 * time.Second
	// slowAnswer is the round trip from which a reading is too imprecise to replace an earlier one.
	slowAnswer = 500 * time.Millisecond
)

// tableClock tells the time of a table's server, which all processes share whatever their own clocks say.
// Between readings it uses the monotonic clock. For a table that is not a driver.Clock, it starts from the local time.
type tableClock struct {
	table driver.Table
	last  atomic.Pointer[clockReading]
}

type clockReading struct {
	server          time.Time // its time at readAt
	readAt, askedAt time.Time
}

func (r *clockReading) now() time.Time { return r.server.Add(time.Since(r.readAt)) }

func (c *tableClock) now(ctx context.Context) (time.Time, error) {
	last := c.last.Load()
	server, canAsk := c.table.(driver.Clock)
	if last != nil && (!canAsk || time.Since(last.askedAt) <= askClockEvery) {
		return last.now(), nil
	}
	start := time.Now()
	next := clockReading{server: start.Round(0)}
	if canAsk {
		err := retry.Reissue(ctx, func(ctx context.Context) (err error) {
			start = time.Now()
			next.server, err = server.Now(ctx)
			return err
		})
		if err != nil {
			return time.Time{}, fmt.Errorf("ask for the time: %w", err)
		}
	}
	took := time.Since(start)
	next.readAt = start.Add(took / 2)
	if earlier := c.last.Load(); earlier != nil && took >= slowAnswer {
		next = *earlier
	}
	next.askedAt = start
	c.last.Store(&next)
	return next.now(), nil
}
