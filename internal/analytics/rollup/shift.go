package rollup

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// lanePace holds how often each lane is looked at, how many series it works on at once, and after how many it
// records its progress.
var lanePace = [lanes]struct {
	poll          time.Duration
	atOnce, batch int
}{
	recentLane: {250 * time.Millisecond, 8, 512},
	lateLane:   {500 * time.Millisecond, 4, 64},
	buildLane:  {500 * time.Millisecond, 4, 64},
	doubtLane:  {2 * time.Second, 4, 64},
}

var (
	errIdle        = errors.New("there are no rollups to work on")
	errDamagedMark = errors.New("a mark was damaged, so the rollups are being built again")
)

// shift is one worker's part in one lane.
type shift struct {
	*Worker
	lane  lane
	alone bool // take every shard, and do not wait for marks to gather

	idle      bool      // the last call found nothing marked
	notBefore time.Time // of the next round
	seen      queue
	seenSince time.Time
	doubts    map[string]doubt // by field
}

func (w *Worker) shift(l lane, alone bool) *shift {
	return &shift{Worker: w, lane: l, alone: alone}
}

// work closes the open round if it is due, and does this worker's shards of the closed one.
// It returns the queue as it found it.
func (s *shift) work(ctx context.Context) (queue, error) {
	table := s.site.Table()
	d, err := loadCatalog(ctx, table)
	found := d.Value.Queues[s.lane]
	if err != nil {
		return found, err
	}
	if d.Value.Moving || len(d.Value.active()) == 0 {
		return found, errIdle
	}
	if s.idle = false; found.Todo == 0 {
		if !s.alone && time.Now().Before(s.notBefore) {
			return found, nil
		}
		if s.idle, err = s.lane.closeRound(ctx, table, found); err != nil || s.idle {
			return found, err
		}
		if err := d.Reload(ctx); err != nil {
			return found, err
		}
	}
	q := d.Value.Queues[s.lane]
	mine, err := s.shardsOf(ctx, q)
	if err != nil || mine == 0 {
		return found, err
	}
	start := time.Now()
	err = s.doRound(ctx, table, d.Value.active(), q.Open, mine)
	// Late marks gather for longer, since a backfill touches the same buckets again and again.
	if s.notBefore = time.Now().Add(gatherFor); s.lane != recentLane {
		s.notBefore = time.Now().Add(min(time.Since(start), time.Minute) + gatherFor/2)
	}
	return found, err
}

func (s *shift) shardsOf(ctx context.Context, q queue) (shards, error) {
	if q != s.seen {
		s.seen, s.seenSince = q, time.Now()
	}
	if s.alone || q.Todo == 0 || (s.lane == recentLane && time.Since(s.seenSince) > helpAfter) {
		return q.Todo, nil
	}
	if s.lane == doubtLane && q.Todo == ^shards(0) && time.Since(s.seenSince) < doubtFor {
		return 0, nil
	}
	mine, err := s.share(ctx)
	return mine & q.Todo, err
}

// doRound works through some shards of the round before open, and records each few as done.
func (s *shift) doRound(ctx context.Context, table driver.Table, rollups []rollup, open int64, mine shards) error {
	at := s.lane.round(open - 1)
	doubts := map[string]doubt{}
	loaded, err := loadRound(ctx, table, at, mine, func(intent driver.Cell) (bool, error) {
		count, carry := s.weigh(intent.Field, doubts)
		if !carry {
			return count, nil
		}
		return count, table.Set(ctx, s.lane.round(open), []driver.Cell{intent}, 0)
	})
	if err != nil {
		return err
	}
	s.doubts = doubts
	if len(loaded.damaged) > 0 { // it would hold up the lane for ever, and any series may be out of date without it
		if err := Invalidate(ctx, table, "a mark was damaged"); err != nil {
			return err
		}
		return errors.Join(errDamagedMark, table.Remove(ctx, at, loaded.damaged...))
	}
	tasks := loaded.tasks(rollups, s.site.Schema())
	var firstFailure error
	for mine = loaded.shards; mine != 0; {
		var batch []*task
		var done shards
		for mine != 0 && len(batch) < lanePace[s.lane].batch {
			shard := shards(1) << bits.TrailingZeros64(uint64(mine))
			batch, done, mine = append(batch, tasks[shard]...), done|shard, mine&^shard
		}
		if err := s.doTasks(ctx, table, batch, loaded.since); err != nil {
			return err
		}
		left, err := s.setAside(ctx, table, batch, loaded.oldest())
		if err == nil { // with the round's own age, which freshness goes by
			err = setCells(ctx, table, s.lane.round(open), left.cells(loaded.oldest()))
		}
		if err != nil {
			return err
		}
		firstFailure = cmp.Or(firstFailure, failureOf(batch))
		q, wasLast, err := s.recordDone(ctx, table, open, done, left)
		if err != nil || q.Open != open {
			return err
		}
		if wasLast {
			return cmp.Or(removeFields(ctx, table, at, loaded.fields), firstFailure)
		}
		if mine &= q.Todo; mine != 0 && s.lane != recentLane { // these rounds may take hours, while trackers come and go
			still, err := s.shardsOf(ctx, q)
			if mine &= still; err != nil {
				return err
			}
		}
	}
	return firstFailure
}

// recordDone takes shards off the round before open. A build that has left marks to the open round needs that too.
func (s *shift) recordDone(ctx context.Context, table driver.Table, open int64, done shards, left marks) (q queue, wasLast bool, err error) {
	err = updateCatalog(ctx, table, func(c *catalog) error {
		if q, wasLast = c.Queues[s.lane], false; q.Open != open || q.Todo&done == 0 {
			return errUnchanged
		}
		for i, r := range c.Rollups {
			if s.lane == buildLane && left[r.ID] != nil {
				c.Rollups[i].Needs = open + 1
			}
		}
		q.Todo &^= done
		c.Queues[s.lane], wasLast = q, q.Todo == 0
		return nil
	})
	return q, wasLast, err
}
