package rollup

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// lane keeps slow work from holding up fresh events.
type lane int

const (
	recentLane lane = iota
	lateLane        // events that are older than LateAfter when they are written
	buildLane
	doubtLane // where release 0.1.0 marked failed writes; it is still drained
	lanes
)

// LateAfter is the age from which an event that is written counts as late.
const LateAfter = time.Hour

// queue holds a lane's marks in rounds. Writers add to the open round while workers do the one before it.
// Each round is a wide row of its own and is removed only when nobody will read it again, so no read meets tombstones.
type queue struct {
	Open int64 `json:"open"`
	// Todo holds the shards that are left of the round before.
	Todo shards `json:"todo,string"`
}

// shards is a set of the 64 parts that the series are divided into.
type shards uint64

// finished returns the first round that is not done.
func (q queue) finished() int64 {
	if q.Todo != 0 {
		return q.Open - 1
	}
	return q.Open
}

func (l lane) round(number int64) driver.Address {
	return family.RollupMarks.Row(fmt.Sprint(int(l), "/", number))
}

// markField is unique, and sorts by time.
func markField(made time.Time) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(made.UnixMicro()))) + rand.Text()[:13]
}

func markTime(field string) time.Time {
	var made [8]byte
	copy(made[:], field)
	return time.UnixMicro(int64(binary.BigEndian.Uint64(made[:]))).UTC()
}

// writerLanes are those whose marks hold the freshness back.
var writerLanes = []lane{recentLane, lateLane, doubtLane}

// closeRound closes the open round, unless it is empty or the queue has changed.
func (l lane) closeRound(ctx context.Context, table driver.Table, q queue) (empty bool, err error) {
	if oldest, err := l.oldest(ctx, table, q); err != nil || oldest.IsZero() {
		return true, err
	}
	return false, updateCatalog(ctx, table, func(c *catalog) error {
		if c.Queues[l] != q {
			return errUnchanged
		}
		c.Queues[l] = queue{q.Open + 1, ^shards(0)}
		return nil
	})
}

// oldest returns when the oldest mark that is not done was made, or the zero time if there is none.
func (l lane) oldest(ctx context.Context, table driver.Table, q queue) (time.Time, error) {
	for number := q.finished(); number <= q.Open; number++ {
		cells, err := table.Slice(ctx, l.round(number), "", 1)
		if err != nil {
			return time.Time{}, err
		}
		if len(cells) > 0 {
			return markTime(cells[0].Field), nil
		}
	}
	return time.Time{}, nil
}
