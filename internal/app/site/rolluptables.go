package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const tailEvery = 5 * time.Second

// tailsAddress holds, by table, the driver.Mark up to which the rollups have heard of its rows.
var tailsAddress = family.Rollups.Row("tables")

type tails struct {
	sync.Mutex
	seen map[string]reconcile.Overlap // by table
}

// WatchOldTables has the first of the trackers run MarkOldTables until ctx ends. It reports failures and goes on.
func (s *Session) WatchOldTables(ctx context.Context, report func(error)) {
	for len(s.OldTables) > 0 && periodic.Sleep(ctx, tailEvery) == nil {
		index, _, err := s.rollupSite().Place(ctx)
		if err == nil && index == 0 {
			err = s.MarkOldTables(ctx)
		}
		if err != nil && ctx.Err() == nil {
			report(err)
		}
	}
}

// MarkOldTables tells the rollups of the rows that an application has added to its tables, while they read MySQL.
func (s *Session) MarkOldTables(ctx context.Context) error {
	return s.markOldTables(ctx, s.hook)
}

func (s *Session) markOldTables(ctx context.Context, catalog *rollup.Hook) (err error) {
	state := s.Member.State()
	if len(s.OldTables) == 0 || state.Authority() != composite.Old {
		return nil
	}
	if inUse, err := catalog.InUse(ctx); !inUse {
		return err
	}
	s.tails.Lock()
	defer s.tails.Unlock()
	if s.tails.seen == nil {
		s.tails.seen = map[string]reconcile.Overlap{}
	}
	for _, table := range s.OldTables {
		if failure := s.markTail(ctx, state, table); failure != nil {
			err = errors.Join(err, fmt.Errorf("look for new rows in %s: %w", table.Name(), failure))
		}
	}
	return err
}

func (s *Session) markTail(ctx context.Context, state phase.State, table driver.ForeignTable) error {
	since, err := document.Load[driver.Mark](ctx, s.Control.Table(), tailsAddress, table.Name())
	if err != nil {
		return err
	}
	var next driver.Mark
	if since.Exists() {
		next, err = s.markSince(ctx, s.Schema(state), table, since.Value)
	} else {
		next, err = table.Mark(ctx)
	}
	if err == nil && (!since.Exists() || !slices.Equal(next, since.Value)) {
		_, err = since.Swap(ctx, next) // of two processes either may win: both have marked all that lies before their marks
	}
	return err
}

func (s *Session) markSince(ctx context.Context, schema driver.Schema, table driver.ForeignTable, since driver.Mark) (driver.Mark, error) {
	span, next, changed, err := reconcile.OpenTail(ctx, table, since)
	if changed && errors.Is(err, driver.ErrInvalid) { // nothing tells which rows are new
		return next, rollup.RequestRefresh(ctx, s.Control.CurrentTable(), "the table "+table.Name()+" has changed, and has no increasing column")
	} else if err != nil || !changed {
		return next, err
	}
	seen, err := s.tails.seen[table.Name()].Scan(ctx, s.Sides[composite.Old], span, func(ctx context.Context, fresh []driver.Entry, _ int64) error {
		var entries []driver.Entry
		for _, row := range fresh {
			entries = schema.Place(entries, row.Row)
		}
		return s.hook.Mark(ctx, entries)
	})
	if err == nil {
		s.tails.seen[table.Name()] = seen
	}
	return next, err
}
