package rollup

import (
	"context"
	"errors"
	"slices"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// positionsAddress holds, by old table, the driver.Mark up to which its rows have been marked.
var positionsAddress = family.Rollups.Row("tables")

// begunField is stored beside the positions by the first call, which may find no table.
const begunField = "begun"

// MarkOldRows marks the rows that applications have added to their old tables since any process last did, for as long
// as the rollups read MySQL. The first call only records where the tables stand. A table that comes later is marked from
// its first row.
func (s *Session) MarkOldRows(ctx context.Context) error {
	if s.OldTables == nil || s.State().Authority() != composite.Old {
		return nil
	}
	// The session's hook is not asked, since it learns of a first rollup only from the next generation.
	if inUse, err := InUse(ctx, s.Table()); !inUse {
		return err
	}
	s.feedMu.Lock()
	defer s.feedMu.Unlock()
	stored := map[string]*document.Document[driver.Mark]{}
	clear(s.feed.Position)
	begun, err := document.Load[bool](ctx, s.Table(), positionsAddress, begunField)
	if err != nil {
		return err
	}
	tables, listErr := s.OldTables.List(ctx)
	for _, table := range tables {
		d, err := document.Load[driver.Mark](ctx, s.Table(), positionsAddress, table.Name())
		if err != nil {
			return err
		}
		stored[table.Name()] = d
		if d.Exists() || begun.Exists() {
			s.feed.Position[table.Name()] = d.Value
		}
	}
	caughtUp, err := s.feed.Read(ctx, tables, s.markChanges)
	for _, name := range caughtUp {
		d, next := stored[name], s.feed.Position[name]
		if !d.Exists() || !slices.Equal(next, d.Value) {
			_, swapErr := d.Swap(ctx, next) // of two processes either may win: both have marked all that lies before their positions
			err = errors.Join(err, swapErr)
		}
	}
	if !begun.Exists() {
		_, swapErr := begun.Swap(ctx, true)
		err = errors.Join(err, swapErr)
	}
	return errors.Join(listErr, err)
}

func (s *Session) markChanges(ctx context.Context, changes feed.Changes) error {
	if changes.Unlisted != nil {
		return RequestRefresh(ctx, s.Table(), "the table "+changes.Table+" has changed, and its new rows cannot be listed")
	}
	var entries []driver.Entry
	schema := s.Schema()
	for _, row := range changes.Rows {
		entries = schema.Place(entries, row.Row)
	}
	return s.hook.Mark(ctx, entries)
}
