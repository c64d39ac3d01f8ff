package rollup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// queueID names a queue of marks. There are several, so that slow work does not hold up new events.
type queueID int

const (
	recentQueue queueID = iota
	lateQueue           // events that are older than LateAfter when they are written
	buildQueue
	legacyQueue // where release 0.1.0 marked failed writes; it is still drained
	queueCount
)

// LateAfter is the age from which an event that is written counts as late.
const LateAfter = time.Hour

// queue holds marks in rounds. Writers add to the open round while workers process the one before it.
// Each round is a wide row of its own and is removed only when nobody will read it again, so no read meets tombstones.
type queue struct {
	Open int64 `json:"open"`
	// Todo holds the shards that are left to do in the round before.
	Todo shards `json:"todo,string"`
}

// shards is a set of the 64 parts that the series are divided into.
type shards uint64

const allShards = ^shards(0)

func shardOf(key string) shards { return 1 << (xxhash.Sum64String(key) % 64) }

// finished returns the first round that is not done.
func (q queue) finished() int64 {
	if q.Todo != 0 {
		return q.Open - 1
	}
	return q.Open
}

func (id queueID) round(number int64) driver.Address {
	return family.RollupMarks.Row(fmt.Sprint(int(id), "/", number))
}

// writerQueues are the queues whose marks count against the freshness.
var writerQueues = []queueID{recentQueue, lateQueue, legacyQueue}

// closeRound closes the open round, unless it is empty or the queue has changed.
func (id queueID) closeRound(ctx context.Context, table driver.Table, q queue) (empty bool, err error) {
	if oldest, err := id.oldest(ctx, table, q); err != nil || oldest.IsZero() {
		return true, err
	}
	return false, id.replace(ctx, table, q, queue{q.Open + 1, allShards})
}

// replace stores the next state of the queue, unless another process has changed it.
func (id queueID) replace(ctx context.Context, table driver.Table, old, next queue) error {
	return updateCatalog(ctx, table, func(c *catalog) error {
		if c.Queues[id] != old {
			return document.ErrUnchanged
		}
		c.Queues[id] = next
		return nil
	})
}

// oldest returns the date of the oldest mark that is not done, or the zero time if there is none.
func (id queueID) oldest(ctx context.Context, table driver.Table, q queue) (oldest time.Time, _ error) {
	for number := q.finished(); number <= q.Open; number++ {
		cells, err := table.Slice(ctx, id.round(number), "", 1)
		if err != nil {
			return time.Time{}, err
		}
		if len(cells) > 0 {
			oldest = earlier(oldest, driver.TimeOf(cells[0].Field).UTC())
		}
	}
	return oldest, nil
}

// marks says which times need computing again, by a rollup's ID or an indexID, and then by key.
type marks map[string]map[string]periods

// indexID stands for every rollup of an index. With it, a writer that cannot read the catalog can still leave marks.
func indexID(index string) string { return "index/" + index }

func (m marks) add(id, key string, more ...period) {
	if m[id] == nil {
		m[id] = map[string]periods{}
	}
	m[id][key] = append(m[id][key], more...)
}

// of returns a copy of the marks that concern a rollup, merged.
func (m marks) of(r *rollup) map[string]periods {
	own := map[string]periods{}
	for _, id := range []string{r.ID, indexID(r.Index)} {
		for key, list := range m[id] {
			own[key] = slices.Concat(own[key], list).merged()
		}
	}
	return own
}

// cells returns the stored form: a few cells, each well within a table's limit of size.
func (m marks) cells(made time.Time) (cells []driver.Cell) {
	const cellBytes, periodBytes = 256 << 10, 19
	part, size := marks{}, 0
	for id, keys := range m {
		for key, list := range keys {
			list = list.merged()
			part.add(id, key, list...)
			size += len(key) + periodBytes*len(list)
			if size >= cellBytes {
				cells = append(cells, driver.Cell{Field: driver.NewTimeField(made), Value: encode(&part)})
				part, size = marks{}, 0
			}
		}
	}
	if size > 0 {
		cells = append(cells, driver.Cell{Field: driver.NewTimeField(made), Value: encode(&part)})
	}
	return cells
}

func setCells(ctx context.Context, table driver.Table, at driver.Address, cells []driver.Cell) error {
	if len(cells) == 0 {
		return nil
	}
	return table.Set(ctx, at, cells, 0)
}

func fieldsOf(cells []driver.Cell) (fields []string) {
	for _, cell := range cells {
		fields = append(fields, cell.Field)
	}
	return fields
}

func removeFields(ctx context.Context, table driver.Table, at driver.Address, fields []string) error {
	for some := range slices.Chunk(fields, 1000) {
		if err := table.Remove(ctx, at, some...); err != nil {
			return err
		}
	}
	return nil
}
