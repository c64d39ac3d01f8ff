package reconcile

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/repository/driver"
)

// SideBySide visits every row of a user's history that any of the stores holds, newest first, with each store's copy
// or nil. It stops at the cut-off.
func SideBySide(ctx context.Context, stores []driver.Store, userID string, cutoff int64, visit func([]*driver.Row) error) error {
	remaining := driver.Everything(1000)
	remaining.From.Time = cutoff
	for more := true; more; {
		parts := make([]driver.Slice, len(stores))
		for i, store := range stores {
			var err error
			if parts[i], err = store.Read(ctx, driver.History(userID), remaining); err != nil {
				return err
			}
		}
		merged := driver.Merge(remaining.Limit, parts...)
		for _, row := range merged.Rows {
			copies := make([]*driver.Row, len(parts))
			for i, part := range parts {
				if at, found := slices.BinarySearchFunc(part.Rows, row, func(a, b driver.Row) int { return b.Key.Compare(a.Key) }); found {
					copies[i] = &part.Rows[at]
				}
			}
			if err := visit(copies); err != nil {
				return err
			}
			remaining.Before = row.Key
		}
		more = merged.More
	}
	return nil
}
