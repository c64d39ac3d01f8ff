package rollup

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const markOldRowsEvery = 5 * time.Second

// positionsAddress holds, by old table, the driver.Mark up to which its rows have been marked.
var positionsAddress = family.Rollups.Row("tables")

// OldRows marks the rows that applications add to their old tables, for as long as the rollups read MySQL.
type OldRows struct {
	site   Site
	hook   *Hook
	tables []driver.ForeignTable

	mu   sync.Mutex
	feed *feed.Feed
}

// NewOldRows returns an OldRows that leaves its marks through the hook.
func NewOldRows(site Site, hook *Hook, tables []driver.ForeignTable) *OldRows {
	return &OldRows{site: site, hook: hook, tables: tables, feed: feed.New(tables, &job.Scanner{}, 1)}
}

func (o *OldRows) areRead() bool {
	return len(o.tables) > 0 && o.site.State().Authority() == composite.Old
}

// Watch has one process of the site call Mark every few seconds, until ctx ends. It reports failures and goes on.
func (o *OldRows) Watch(ctx context.Context, report func(error)) {
	// The holder keeps the lease between calls, since its feed remembers which rows it has marked.
	keepMarking := func(ctx context.Context) error {
		for o.areRead() && o.site.Ready() {
			if err := o.Mark(ctx); err != nil {
				return err
			}
			if err := periodic.Sleep(ctx, markOldRowsEvery); err != nil {
				return err
			}
		}
		return nil
	}
	periodic.Run(ctx, periodic.Task{Delay: markOldRowsEvery, Interval: markOldRowsEvery, Report: report, Do: func(ctx context.Context) error {
		if !o.areRead() || !o.site.Ready() {
			return nil
		}
		return lease.Named(o.site.Table(), "marking of old rows", markOldRowsEvery).Do(ctx, keepMarking)
	}})
}

// Mark marks the rows that were added since any process last did. The first call only records where the tables stand.
func (o *OldRows) Mark(ctx context.Context) error {
	if !o.areRead() {
		return nil
	}
	// This takes a new hook, since the session's own learns of a first rollup only from the next generation.
	if inUse, err := (&Hook{Table: o.site.Table}).InUse(ctx); !inUse {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	stored := map[string]*document.Document[driver.Mark]{}
	clear(o.feed.Position)
	for _, table := range o.tables {
		d, err := document.Load[driver.Mark](ctx, o.site.Table(), positionsAddress, table.Name())
		if err != nil {
			return err
		}
		stored[table.Name()] = d
		if d.Exists() {
			o.feed.Position[table.Name()] = d.Value
		}
	}
	caughtUp, err := o.feed.Read(ctx, o.markChanges)
	for _, name := range caughtUp {
		d, next := stored[name], o.feed.Position[name]
		if !d.Exists() || !slices.Equal(next, d.Value) {
			_, swapErr := d.Swap(ctx, next) // of two processes either may win: both have marked all that lies before their positions
			err = errors.Join(err, swapErr)
		}
	}
	return err
}

func (o *OldRows) markChanges(ctx context.Context, changes feed.Changes) error {
	if changes.Unlisted != nil {
		return RequestRefresh(ctx, o.site.Table(), "the table "+changes.Table+" has changed, and has no increasing column")
	}
	var entries []driver.Entry
	schema := o.site.Schema()
	for _, row := range changes.Rows {
		entries = schema.Place(entries, row.Row)
	}
	return o.hook.Mark(ctx, entries)
}
