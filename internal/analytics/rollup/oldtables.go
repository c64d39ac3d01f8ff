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

// MarkOldRows marks the rows that applications have added to their old tables since any process last did, for as long
// as the rollups read MySQL. The first call only records where the tables stand.
func (s *Session) MarkOldRows(ctx context.Context) error {
	if len(s.OldTables) == 0 || s.State().Authority() != composite.Old {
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
	for _, table := range s.OldTables {
		d, err := document.Load[driver.Mark](ctx, s.Table(), positionsAddress, table.Name())
		if err != nil {
			return err
		}
		stored[table.Name()] = d
		if d.Exists() {
			s.feed.Position[table.Name()] = d.Value
		}
	}
	caughtUp, err := s.feed.Read(ctx, s.markChanges)
	for _, name := range caughtUp {
		d, next := stored[name], s.feed.Position[name]
		if !d.Exists() || !slices.Equal(next, d.Value) {
			_, swapErr := d.Swap(ctx, next) // of two processes either may win: both have marked all that lies before their positions
			err = errors.Join(err, swapErr)
		}
	}
	return err
}

func (s *Session) markChanges(ctx context.Context, changes feed.Changes) error {
	if changes.Unlisted != nil {
		return RequestRefresh(ctx, s.Table(), "the table "+changes.Table+" has changed, and has no increasing column")
	}
	var entries []driver.Entry
	schema := s.Schema()
	for _, row := range changes.Rows {
		entries = schema.Place(entries, row.Row)
	}
	return s.hook.Mark(ctx, entries)
}
