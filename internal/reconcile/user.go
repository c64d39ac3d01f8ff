package reconcile

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/repository"
)

// SideBySide visits every row of a user's history that any of the stores holds, newest first, with each store's copy
// or nil. It stops at the cut-off.
func SideBySide(ctx context.Context, stores []repository.Store, userID string, cutoff int64, visit func([]*repository.Row) error) error {
	remaining := repository.Everything(1000)
	remaining.From.Time = cutoff
	for more := true; more; {
		parts := make([]repository.Slice, len(stores))
		for i, store := range stores {
			var err error
			if parts[i], err = store.Read(ctx, repository.History(userID), remaining); err != nil {
				return err
			}
		}
		merged := repository.Merge(remaining.Limit, parts...)
		for _, row := range merged.Rows {
			copies := make([]*repository.Row, len(parts))
			for i, part := range parts {
				if at, found := slices.BinarySearchFunc(part.Rows, row, func(a, b repository.Row) int { return b.Key.Compare(a.Key) }); found {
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
