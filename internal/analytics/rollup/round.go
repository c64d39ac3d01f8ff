package rollup

import (
	"context"
	"errors"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// maxLoad bounds the memory of a round, counted in periods. Past it, a worker leaves some of its shards for later.
const maxLoad = 2 << 20

// round is what a round's marks say about some shards.
type round struct {
	marks   marks
	shards  shards
	fields  []string
	damaged []string  // the fields whose marks cannot be read
	since   time.Time // when this worker began on it
}

// loadRound merges all the marks of each series, so that its events are read only once. It skips an intent that has its
// mark. For any other intent, counts says whether to treat it as a mark.
func loadRound(ctx context.Context, table driver.Table, at driver.Address, wanted shards, counts func(intent driver.Cell) (bool, error)) (round, error) {
	r := round{marks: marks{}, shards: wanted, since: time.Now()}
	added := 0
	err := driver.EachCellPage(ctx, table, at, "", 100, func(cells []driver.Cell) error {
		for _, cell := range cells {
			mark, isIntent := strings.CutSuffix(cell.Field, intentSuffix)
			hasMark := len(r.fields) > 0 && r.fields[len(r.fields)-1] == mark // a mark sorts just before its intent
			r.fields = append(r.fields, cell.Field)
			if hasMark {
				continue
			}
			stored, err := decode[marks](cell.Value)
			if errors.Is(err, errDamaged) {
				r.damaged = append(r.damaged, cell.Field)
				continue
			}
			count := true
			if err == nil && isIntent {
				count, err = counts(cell)
			}
			if err != nil {
				return err
			}
			if count {
				added += r.add(stored)
			}
			if added > maxLoad {
				r.shrink()
				added = 0
			}
		}
		return nil
	})
	return r, err
}

// oldest returns when the first of the round's marks was made.
func (r *round) oldest() time.Time {
	if len(r.fields) == 0 {
		return r.since
	}
	return driver.TimeOf(r.fields[0]).UTC()
}

// add takes in the marks of the round's shards, and returns their weight.
func (r *round) add(more marks) (added int) {
	for id, keys := range more {
		for key, list := range keys {
			if shardOf(key)&r.shards != 0 {
				r.marks.add(id, key, list...)
				added += weight(key, list)
			}
		}
	}
	return added
}

// weight estimates the memory of a series' marks, counted in periods.
func weight(key string, list periods) int { return 8 + len(key)/16 + len(list) }

// shrink merges the marks, and gives up shards until they fit.
func (r *round) shrink() {
	var load [64]int
	for _, keys := range r.marks {
		for key, list := range keys {
			keys[key] = slices.Clone(list.merged())
			load[bits.TrailingZeros64(uint64(shardOf(key)))] += weight(key, keys[key])
		}
	}
	total := 0
	for shard, size := range load {
		if total > 0 && total+size > maxLoad {
			r.shards &^= 1 << shard
		} else {
			total += size
		}
	}
	for _, keys := range r.marks {
		for key := range keys {
			if shardOf(key)&r.shards == 0 {
				delete(keys, key)
			}
		}
	}
}

// tasks leaves out a rollup that is waiting for its index, since its build will cover everything.
func (r *round) tasks(rollups []rollup, schema driver.Schema) map[shards][]*task {
	tasks := map[shards][]*task{}
	for i := range rollups {
		if _, ready := rollups[i].field(schema); !ready && rollups[i].Scanning {
			continue
		}
		for key, list := range r.marks.of(&rollups[i]) {
			tasks[shardOf(key)] = append(tasks[shardOf(key)], &task{rollup: &rollups[i], key: key, marked: list})
		}
	}
	return tasks
}
