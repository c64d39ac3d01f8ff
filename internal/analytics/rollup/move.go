package rollup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// StateTransfer takes the rollups along when MySQL is retired. From Prepare until Complete has ended, writers that have moved leave
// their marks in Cassandra, no worker works there, and readers go on reading MySQL.
type StateTransfer struct{}

// While a move is under way, a cell in Cassandra keeps workers from giving it up. It lasts movePatience from the last progress.
const (
	moveField    = "heard"
	movePatience = time.Hour
)

var moveAddress = family.Rollups.Row("move")

func keepMoving(ctx context.Context, to driver.Table) error {
	return to.Set(ctx, moveAddress, []driver.Cell{{Field: moveField, Value: []byte{1}}}, movePatience)
}

// Prepare runs before the control state moves.
func (StateTransfer) Prepare(ctx context.Context, from, to driver.Table) error {
	return pack(ctx, from, to, false)
}

// Seed copies the buckets of a site that stays where it is, into a table that has no rollups yet. They arrive as
// dropped, so a site that records the same rollup builds it again, and keeps the buckets whose events have expired.
func Seed(ctx context.Context, from, to driver.Table) error {
	if target, err := loadCatalog(ctx, to); err != nil || (target.Exists() && !target.Value.Moving) {
		return err
	}
	if err := pack(ctx, from, to, true); err != nil {
		return err
	}
	return StateTransfer{}.Complete(ctx, from, to)
}

func pack(ctx context.Context, from, to driver.Table, seed bool) error {
	d, err := loadCatalog(ctx, from)
	if err != nil || !d.Exists() {
		return err
	}
	if err := keepMoving(ctx, to); err != nil {
		return err
	}
	return updateCatalog(ctx, to, func(c *catalog) error {
		if !seed {
			c.Pods, c.Refresh = d.Value.Pods, d.Value.Refresh
		}
		c.Rollups, c.Tables, c.Retention, c.Moving = nil, d.Value.Tables, d.Value.Retention, true
		for _, r := range d.Value.Rollups {
			if !d.Value.built(r) {
				r.Edition, r.Scanning = r.Edition+1, true
			}
			if r.Needs = 0; seed { // under another ID, so that they are never taken for buckets that retire has delivered
				r.ID, r.Dropped = "seed-"+r.ID, true
			}
			c.Rollups = append(c.Rollups, r)
		}
		return nil
	})
}

// Complete runs once no tracker depends on MySQL, and may be repeated.
func (StateTransfer) Complete(ctx context.Context, from, to driver.Table) error {
	target, err := loadCatalog(ctx, to)
	if err != nil || !target.Value.Moving {
		return err
	}
	source, err := loadCatalog(ctx, from)
	if err != nil {
		return err
	}
	// Marks go first: a worker that is still finishing in MySQL removes one only after it has changed the series.
	for _, l := range writerLanes {
		q := source.Value.Queues[l]
		for number := q.finished(); number <= q.Open; number++ {
			if err := copyRow(ctx, from, to, l.round(number), l.round(target.Value.Queues[l].Open), nil); err != nil {
				return err
			}
		}
	}
	known, err := loadFaults(ctx, from)
	if err != nil {
		return err
	}
	if _, err := addWrong(ctx, to, known...); err != nil {
		return err
	}
	for _, r := range target.Value.Rollups {
		id := r.id()
		each := func(ctx context.Context, key string) error { return copySeries(ctx, from, to, id, r, key) }
		if err := copyRow(ctx, from, to, listingAddress(id), listingAddress(r.ID), each); err != nil {
			return fmt.Errorf("move rollup %s: %w", r.Name, err)
		}
	}
	return updateCatalog(ctx, to, func(c *catalog) error {
		c.Moving = false
		return nil
	})
}

// copyRow copies a wide row. It first calls each, if that is not nil, with every field.
func copyRow(ctx context.Context, from, to driver.Table, source, target driver.Address, each func(context.Context, string) error) error {
	return driver.EachCellPage(ctx, from, source, "", 200, func(cells []driver.Cell) error {
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(16)
		for i := 0; each != nil && i < len(cells); i++ {
			group.Go(func() error { return each(groupCtx, cells[i].Field) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		if err := keepMoving(ctx, to); err != nil {
			return err
		}
		return to.Set(ctx, target, cells, 0)
	})
}

// copySeries replaces nothing, so a second run that is late does no harm. The head goes last, and says it is done.
// A damaged cell is copied as it is, and mended when it is next met.
func copySeries(ctx context.Context, from, to driver.Table, fromID string, r rollup, key string) error {
	s, err := loadSeries(ctx, from, fromID, key)
	damaged := errors.Is(err, errDamaged)
	if !damaged && (err != nil || s.stored == nil) {
		return err
	}
	moved := &series{id: r.ID, key: key}
	if there, err := to.Get(ctx, moved.headAddress(), headField); err != nil || there != nil {
		return err
	}
	ts, now := r.Tiers.withScratch(), driver.Steady(time.Now()).Unix()
	for i := 0; (s.Paged || damaged) && i < len(ts); i++ {
		err := driver.EachCell(ctx, from, s.pagesAddress(ts[i].Step), "", func(cell driver.Cell) error {
			end := pageOf(ts[i].Step, pageStart(cell.Field)).To
			if end <= ts.horizon(i, now) {
				return nil
			}
			if p, err := decode[page](cell.Value); err == nil {
				p.Revision = 0 // it may be ahead of the head that was read
				cell.Value = encode(&p)
			} else if !errors.Is(err, errDamaged) {
				return err
			}
			_, err := to.Swap(ctx, moved.pagesAddress(ts[i].Step), cell.Field, nil, cell.Value, ts.life(i, end, now))
			return err
		})
		if err != nil {
			return err
		}
	}
	if !damaged {
		s.Clock = max(s.Clock, now)
		s.stored = s.encode()
	}
	_, err = to.Swap(ctx, moved.headAddress(), headField, nil, s.stored, 0)
	return err
}
