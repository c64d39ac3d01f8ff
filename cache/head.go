package cache

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	clearedField = "cleared"
	pagesField   = "pages"

	// watchAfterUse is how long the head of a cache is kept fresh after its last use.
	watchAfterUse = time.Minute
	// announceEvery is how often the last clear is written again, for a data centre that was away when it happened.
	announceEvery = time.Minute
)

// head is the state of a whole cache. A process uses its copy for a moment, so that a hit takes one query.
type head struct {
	generation int64 // the stamp of the last clear: entries of an earlier one are dead
	pages      pages
	asked      time.Time
}

func (c *Cache) stateAddress(key string) driver.Address {
	return family.CacheState.Of(c.options.Name).Row(key)
}

// freshHead returns a head that includes every clear which ended before this call.
func (c *Cache) freshHead(ctx context.Context) (*head, error) {
	if !c.used.Load() {
		c.used.Store(true)
	}
	return c.headSince(ctx, time.Now().Add(-c.timing.headAge))
}

// headSince returns a head that was asked for no earlier than oldest.
func (c *Cache) headSince(ctx context.Context, oldest time.Time) (h *head, err error) {
	h = c.head.Load()
	for err == nil && (h == nil || h.asked.Before(oldest)) {
		h, err = c.readHead(ctx) // this may join a read that is too old, but the next cannot be
	}
	return h, err
}

func (c *Cache) readHead(ctx context.Context) (*head, error) {
	return share(ctx, &c.headReads, "", func() (*head, error) {
		ctx, cancel := context.WithTimeout(c.life, tableTimeout)
		defer cancel()
		h := &head{asked: time.Now()}
		cells, err := c.table.Slice(ctx, c.stateAddress("head"), "", 2)
		for _, cell := range cells {
			if err == nil && cell.Field == clearedField {
				_, err = readCell(cell.Value, &h.generation)
			} else if err == nil {
				_, err = readCell(cell.Value, &h.pages.stamp, &h.pages.swept, &h.pages.first, &h.pages.open)
			}
		}
		if err == nil {
			c.head.Store(h)
		}
		return h, err
	})
}

func (c *Cache) writeGeneration(ctx context.Context, generation int64) error {
	return c.setAt(ctx, c.stateAddress("head"), driver.Cell{Field: clearedField, Value: appendCell(nil, generation)}, generation, 0)
}

func (c *Cache) writePages(ctx context.Context, p pages) error {
	cell := driver.Cell{Field: pagesField, Value: appendCell(nil, p.stamp, p.swept, p.first, p.open)}
	return c.setAt(ctx, c.stateAddress("head"), cell, p.stamp, 0)
}

// headWatcher reads the head before requests need it. That also detects when a table that failed works again.
func (c *Cache) headWatcher() periodic.Task {
	used, announced := time.Now(), time.Now()
	watch := func(ctx context.Context) error {
		if c.used.Swap(false) {
			used = time.Now()
		}
		mustAnnounce := time.Since(announced) > announceEvery
		if time.Since(used) > watchAfterUse && !c.down.Load() && !mustAnnounce {
			return nil
		}
		return c.ask(ctx, tableTimeout, func(ctx context.Context) error {
			h, err := c.readHead(ctx)
			if err != nil || !mustAnnounce {
				return err
			}
			announced = time.Now()
			if h.generation == 0 {
				return nil
			}
			return c.writeGeneration(ctx, h.generation)
		})
	}
	return periodic.Task{Interval: c.timing.headAge / 3, Do: watch, Report: func(err error) { c.warn("the store of a cache fails", err) }}
}
