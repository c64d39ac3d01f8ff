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

// maxLoad bounds the memory of a round, in spans. Past it, a worker leaves some of its shards for later.
const maxLoad = 2 << 20

// round is what a round's marks say about some shards.
type round struct {
	marks   marks
	shards  shards
	fields  []string
	damaged []string  // the fields whose marks cannot be read
	since   time.Time // when this worker began on it
}

// loadRound merges all the marks of a series, so that however many there are, its events are read once. It leaves out
// an intent whose mark is there, and asks of any other whether to count it.
func loadRound(ctx context.Context, table driver.Table, at driver.Address, wanted shards, counts func(intent driver.Cell) (bool, error)) (round, error) {
	r := round{marks: marks{}, shards: wanted, since: time.Now()}
	added := 0
	err := driver.EachCellPage(ctx, table, at, "", 100, func(cells []driver.Cell) error {
		for _, cell := range cells {
			mark, isIntent := strings.CutSuffix(cell.Field, intentSuffix)
			settled := len(r.fields) > 0 && r.fields[len(r.fields)-1] == mark // a mark sorts just before its intent
			r.fields = append(r.fields, cell.Field)
			if settled {
				continue
			}
			stored, err := decode[marks](cell.Value)
			if errors.Is(err, errDamaged) {
				r.damaged = append(r.damaged, cell.Field)
				continue
			} else if err != nil {
				return err
			}
			if isIntent {
				if count, err := counts(cell); err != nil {
					return err
				} else if !count {
					continue
				}
			}
			if added += r.add(stored); added > maxLoad {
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
	return markTime(r.fields[0])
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

// weight is about the memory of a series' marks, in spans.
func weight(key string, list spans) int { return 8 + len(key)/16 + len(list) }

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
