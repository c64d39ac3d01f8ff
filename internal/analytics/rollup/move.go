package rollup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// StateTransfer takes the rollups along when MySQL is retired. From Prepare until Complete has ended, writers that have
// switched leave their marks in Cassandra, no worker works there, and readers go on reading MySQL.
type StateTransfer struct {
	// Watcher, if not nil, returns the site's. It is called late, since a Watcher needs the control that calls this.
	Watcher func() *Watcher
}

// Families returns the families that it moves.
func (StateTransfer) Families() []family.Family {
	return []family.Family{family.Rollups, family.RollupHeads, family.RollupPages, family.RollupKeys, family.RollupMarks}
}

// While a move is under way, a cell in Cassandra keeps workers from giving it up. It expires moveTimeout after the last progress.
const (
	moveField   = "heard"
	moveTimeout = time.Hour
)

var moveAddress = family.Rollups.Row("move")

func renewMove(ctx context.Context, to driver.Table) error {
	return to.Set(ctx, moveAddress, []driver.Cell{{Field: moveField, Value: []byte{1}}}, moveTimeout)
}

// giveUpSilentMove gives the move up if `migrator retire` has made no progress for moveTimeout.
func (c *catalog) giveUpSilentMove(ctx context.Context, table driver.Table) error {
	heard, err := table.Get(ctx, moveAddress, moveField)
	if err != nil {
		return err
	}
	if heard != nil {
		return document.ErrUnchanged
	}
	c.giveUpMove()
	return nil
}

// giveUpMove has the rollups built from the events, since their buckets are in a MySQL that the config no longer has.
func (c *catalog) giveUpMove() {
	c.Moving = false
	c.invalidate("its buckets had not all left MySQL")
}

// Prepare runs before the control state moves. It is the last chance to learn what has changed in the old tables.
func (t StateTransfer) Prepare(ctx context.Context, from, to driver.Table) error {
	if t.Watcher != nil {
		if err := t.Watcher().CatchUp(ctx); err != nil {
			return fmt.Errorf("bring the rollups up to date with the old tables: %w", err)
		}
	}
	return copyCatalog(ctx, from, to, false)
}

// Seed copies the buckets of a site that stays where it is, into a table that has no rollups yet. They arrive as
// dropped, so a site that records the same rollup builds it again, and keeps the buckets whose events have expired.
func Seed(ctx context.Context, from, to driver.Table) error {
	if target, err := loadCatalog(ctx, to); err != nil || (target.Exists() && !target.Value.Moving) {
		return err
	}
	if err := copyCatalog(ctx, from, to, true); err != nil {
		return err
	}
	return StateTransfer{}.Complete(ctx, from, to)
}

func copyCatalog(ctx context.Context, from, to driver.Table, seed bool) error {
	d, err := loadCatalog(ctx, from)
	if err != nil || !d.Exists() {
		return err
	}
	if err := renewMove(ctx, to); err != nil {
		return err
	}
	return updateCatalog(ctx, to, func(c *catalog) error {
		if !seed {
			c.Pods = d.Value.Pods
			c.Refresh = d.Value.Refresh
			c.Purges = d.Value.Purges
		}
		c.Moving = true
		c.Tables = d.Value.Tables
		c.Retention = d.Value.Retention
		c.Rollups = nil
		for _, r := range d.Value.Rollups {
			if !d.Value.built(r) {
				r.BuildNumber++
				r.Scanning = true
			}
			r.Needs = 0
			if seed { // another ID, so that these are never mistaken for buckets that retire has moved
				r.ID = "seed-" + r.ID
				r.Dropped = true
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
	for _, id := range writerQueues {
		q := source.Value.Queues[id]
		for number := q.finished(); number <= q.Open; number++ {
			if err := copyRow(ctx, from, to, id.round(number), id.round(target.Value.Queues[id].Open), nil); err != nil {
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
		if err := renewMove(ctx, to); err != nil {
			return err
		}
		return to.Set(ctx, target, cells, 0)
	})
}

// copySeries overwrites nothing, so a late second run does no harm. It copies the head last, so a series that has one is
// complete. A damaged cell is copied as it is, and repaired when it is next read.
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
	ts, now := r.Tiers.withHidden(), driver.Steady(time.Now()).Unix()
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
			_, err := to.Swap(ctx, moved.pagesAddress(ts[i].Step), cell.Field, nil, cell.Value, ts.ttl(i, end, now))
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
