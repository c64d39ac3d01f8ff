package eraser

import (
	"context"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// oldTablesName is a place from which nothing is removed. The rollups must still learn of the rows that are hidden there.
const oldTablesName = "rollups of old tables"

// holderTimeout is how long a holder may go without a sign of progress.
const holderTimeout = 30 * time.Minute

// place is a store, a pod, a holder or the old tables.
type place struct {
	name   string
	search func(*survey, context.Context) error
	remove func(ctx context.Context, users []string) (removed int64, err error)
	// unreadable is nil unless the place is partlyReadable.
	unreadable func(context.Context) (int64, error)
}

// partlyReadable is an erasure.Holder that cannot always tell whose data it has.
type partlyReadable interface {
	Unreadable(ctx context.Context) (int64, error)
}

// places puts the holders last, since the work on the stores may leave notes in them.
func (r *run) places() (all []place) {
	if r.OldTables != nil && !r.state.Retired {
		all = append(all, r.oldTablesPlace())
	}
	for _, store := range r.stores {
		all = append(all, place{
			name:   store.Place,
			search: func(s *survey, ctx context.Context) error { return s.searchStore(ctx, store) },
			remove: func(ctx context.Context, users []string) (int64, error) { return r.removeRows(ctx, store, users) },
		})
	}
	for _, holder := range r.Holders {
		p := place{
			name:   holder.Name(),
			search: func(s *survey, ctx context.Context) error { return s.searchHolder(ctx, holder) },
			remove: func(ctx context.Context, users []string) (int64, error) { return r.eraseHeld(ctx, holder, users) },
		}
		if partly, ok := holder.(partlyReadable); ok {
			p.unreadable = partly.Unreadable
		}
		all = append(all, p)
	}
	return all
}

func (r *run) oldTablesPlace() place {
	return place{name: oldTablesName, search: (*survey).searchOldTables, remove: r.markOldRows}
}

func (r *run) listOldTables(ctx context.Context) ([]OldTable, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*briefTimeout)
	defer cancel()
	return r.OldTables(ctx)
}

func (r *run) eraseHeld(ctx context.Context, holder erasure.Holder, users []string) (int64, error) {
	if err := r.pacer.Wait(ctx, 1); err != nil { // a holder has no rows to count, but it obeys a pause
		return 0, err
	}
	ctx, cancel := erasure.WhileAdvancing(ctx, holderTimeout)
	defer cancel()
	list, err := r.Control.Erasures().Refresh(ctx)
	if err == nil && holder.Name() == r.Kept.Holder {
		err = r.eraseEntriesOfKept(ctx, list, users)
	}
	var removed int64
	if err == nil {
		removed, err = holder.Erase(ctx, list, users)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // the holder sees a timeout as a cancellation
	}
	return removed, err
}

// eraseEntriesOfKept must come before the kept rows go, since no scan finds a tombstone.
func (r *run) eraseEntriesOfKept(ctx context.Context, list *erasure.List, users []string) error {
	return r.Kept.Each(ctx, users, func(rows []driver.Row) error {
		erasure.Advanced(ctx)
		histories, lookups := r.place(list, rows)
		for _, store := range r.stores {
			if store.Side != composite.New || len(histories) == 0 {
				continue
			}
			if err := store.check(ctx); err != nil {
				return err
			}
			if err := r.erase(ctx, store, lookups, erasure.Extents(list, slices.Concat(lookups, histories))); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s Store) check(ctx context.Context) error {
	if s.Check == nil {
		return nil
	}
	return s.Check(ctx)
}
