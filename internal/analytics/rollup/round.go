package rollup

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// gatherFor is the least time for which marks gather between two rounds.
	gatherFor = 2 * time.Second
	// takeOverAfter is how long new events wait for a tracker that is alive but makes no progress on its shards.
	takeOverAfter = 30 * time.Second
)

// queueSettings says for each queue how often it is polled, how many series are computed at once, and after how many
// the progress is stored.
var queueSettings = [queueCount]struct {
	poll          time.Duration
	atOnce, batch int
}{
	recentQueue: {250 * time.Millisecond, 8, 512},
	lateQueue:   {500 * time.Millisecond, 4, 64},
	buildQueue:  {500 * time.Millisecond, 4, 64},
	legacyQueue: {2 * time.Second, 4, 64},
}

var (
	errIdle        = errors.New("there are no rollups to work on")
	errDamagedMark = errors.New("a mark was damaged, so the rollups are being built again")
)

// consumer does one worker's share of one queue.
type consumer struct {
	*Worker
	queue queueID
	alone bool // take every shard, and do not wait for marks to gather

	empty     bool      // set if the last call of work found no marks, or may not work on them
	notBefore time.Time // of the next round
	seen      queue
	seenSince time.Time
	intents   map[string]openIntent // by field
	pacer     job.Pacer             // obeys the throttle only for the build queue
}

// work closes the open round if it is due, and does this worker's shards of the closed one.
// It returns the queue as it found it.
func (c *consumer) work(ctx context.Context) (queue, error) {
	table := c.table()
	d, err := loadCatalog(ctx, table)
	found := d.Value.Queues[c.queue]
	if err != nil {
		return found, err
	}
	if d.Value.Moving || len(d.Value.active()) == 0 {
		return found, errIdle
	}
	c.empty = false
	if found.Todo == 0 {
		if !c.alone && time.Now().Before(c.notBefore) {
			return found, nil
		}
		c.empty, err = c.queue.closeRound(ctx, table, found)
		if err != nil || c.empty {
			return found, err
		}
		if err := d.Reload(ctx); err != nil {
			return found, err
		}
	}
	q := d.Value.Queues[c.queue]
	mine, err := c.shardsOf(ctx, q)
	if err != nil || mine == 0 {
		return found, err
	}
	if c.queue == buildQueue {
		stop, err := c.obeyThrottle(ctx, table)
		if stop == nil {
			c.empty = true
			return found, err
		}
		defer stop()
	}
	start := time.Now()
	err = c.doRound(ctx, table, d.Value.active(), q.Open, mine)
	pause := gatherFor
	if c.queue != recentQueue { // these marks gather for longer, since a backfill touches the same buckets again and again
		pause = min(time.Since(start), time.Minute) + gatherFor/2
	}
	c.notBefore = time.Now().Add(pause)
	return found, err
}

// shardsOf returns the shards of the closed round that this worker should do now.
func (c *consumer) shardsOf(ctx context.Context, q queue) (shards, error) {
	if q != c.seen {
		c.seen, c.seenSince = q, time.Now()
	}
	if c.alone || q.Todo == 0 || (c.queue == recentQueue && time.Since(c.seenSince) > takeOverAfter) {
		return q.Todo, nil
	}
	if c.queue == legacyQueue && q.Todo == allShards && time.Since(c.seenSince) < intentTimeout { // the writes may still arrive
		return 0, nil
	}
	mine, err := c.share(ctx)
	return mine & q.Todo, err
}

// doRound works through some shards of the round before open, and stores its progress after each batch.
func (c *consumer) doRound(ctx context.Context, table driver.Table, rollups []rollup, open int64, mine shards) error {
	closed, err := c.loadClosed(ctx, table, open, mine)
	if err != nil {
		return err
	}
	tasks := closed.tasks(rollups, c.site.Schema())
	var firstFailure error
	mine = closed.shards
	for mine != 0 {
		var batch []*task
		var done shards
		for mine != 0 && len(batch) < queueSettings[c.queue].batch {
			shard := shards(1) << bits.TrailingZeros64(uint64(mine))
			batch = append(batch, tasks[shard]...)
			done |= shard
			mine &^= shard
		}
		if err := c.doTasks(ctx, table, batch, closed.since); err != nil {
			return err
		}
		left, err := c.setAside(ctx, table, batch, closed.oldest())
		if err != nil {
			return err
		}
		// These keep the age of the closed round, so that the freshness stays true.
		if err := setCells(ctx, table, c.queue.round(open), left.cells(closed.oldest())); err != nil {
			return err
		}
		firstFailure = cmp.Or(firstFailure, failureOf(batch))
		q, wasLast, err := c.recordDone(ctx, table, open, done, left)
		if err != nil || q.Open != open {
			return err
		}
		if wasLast {
			return cmp.Or(removeFields(ctx, table, c.queue.round(open-1), closed.fields), firstFailure)
		}
		mine &= q.Todo
		if mine != 0 && c.queue != recentQueue { // these rounds may take hours, while trackers come and go
			still, err := c.shardsOf(ctx, q)
			if err != nil {
				return err
			}
			mine &= still
		}
	}
	return firstFailure
}

// loadClosed reads the round before open, and carries the intents that still wait for their marks into the open one.
func (c *consumer) loadClosed(ctx context.Context, table driver.Table, open int64, mine shards) (round, error) {
	at := c.queue.round(open - 1)
	intents := map[string]openIntent{}
	closed, err := loadRound(ctx, table, at, mine, func(intent driver.Cell) (bool, error) {
		count, carry := c.decide(intent.Field, intents)
		if !carry {
			return count, nil
		}
		return count, table.Set(ctx, c.queue.round(open), []driver.Cell{intent}, 0)
	})
	if err != nil {
		return closed, err
	}
	c.intents = intents
	if len(closed.damaged) == 0 {
		return closed, nil
	}
	// A damaged mark would block the queue for ever. Without it any series may be out of date, so all are built again.
	if err := Invalidate(ctx, table, "a mark was damaged"); err != nil {
		return closed, err
	}
	return closed, errors.Join(errDamagedMark, table.Remove(ctx, at, closed.damaged...))
}

// openIntent is what a worker remembers of an intent that has no mark yet.
type openIntent struct {
	since   time.Time // when this worker first read it
	counted bool
}

// decide says what becomes of an intent without a mark, and notes it in open. It is counted early, so that the buckets
// are soon right, and again when no more of its write can arrive. Until then it is carried, and holds the freshness back.
func (c *consumer) decide(field string, open map[string]openIntent) (count, carry bool) {
	intent, known := c.intents[field]
	if !known {
		intent.since = time.Now()
	}
	made := driver.TimeOf(field)
	// A command does not live long enough to watch an intent, and so must trust the writer's clock.
	expired := time.Since(intent.since) >= intentTimeout || made.Before(c.writersDiedBy) || (c.alone && c.now().Sub(made) >= intentTimeout)
	early := !intent.counted && (known || c.alone) // when first read, most intents are of writes that are still under way
	open[field] = openIntent{intent.since, intent.counted || early}
	return expired || early, !expired
}

// recordDone takes shards off the round before open. If a build has left marks to the open round, it must wait for that too.
func (c *consumer) recordDone(ctx context.Context, table driver.Table, open int64, done shards, left marks) (q queue, wasLast bool, err error) {
	err = updateCatalog(ctx, table, func(stored *catalog) error {
		q = stored.Queues[c.queue]
		wasLast = false
		if q.Open != open || q.Todo&done == 0 {
			return document.ErrUnchanged
		}
		for i, r := range stored.Rollups {
			if c.queue == buildQueue && left[r.ID] != nil {
				stored.Rollups[i].Needs = open + 1
			}
		}
		q.Todo &^= done
		stored.Queues[c.queue] = q
		wasLast = q.Todo == 0
		return nil
	})
	return q, wasLast, err
}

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
