package vanished

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// userPrefixBytes is the length of the hash with which the name of a copy's cell starts.
const userPrefixBytes = 16

// Name implements erasure.Holder.
func (Kept) Name() string { return "kept rows" }

// Find implements erasure.Holder.
func (k Kept) Find(ctx context.Context, userIDs []string, visit func(erasure.Held) error) error {
	return k.OfUsers(ctx, userIDs, func(copies []Copy) error {
		for _, c := range copies {
			event := c.Event()
			if err := visit(erasure.Held{UserID: c.Key.UserID, Content: event.AppendJSON(nil), Row: &c.Row}); err != nil {
				return err
			}
		}
		return nil
	})
}

// Erase implements erasure.Holder.
func (k Kept) Erase(ctx context.Context, list *erasure.List, userIDs []string) (removed int64, err error) {
	err = k.ofUsersOrAll(ctx, userIDs, func(copies []Copy) error {
		copies = slices.DeleteFunc(copies, func(c Copy) bool { return !list.Covers(c.Key) })
		erasure.Advanced(ctx)
		removed += int64(len(copies))
		return k.remove(ctx, copies)
	})
	return removed, err
}

func (k Kept) ofUsersOrAll(ctx context.Context, userIDs []string, visit func([]Copy) error) error {
	if len(userIDs) == 0 {
		return k.Each(ctx, math.MinInt64, visit)
	}
	return k.OfUsers(ctx, userIDs, visit)
}

// OfUsers visits some users' copies, a few at a time and in no order. It asks each wide row that may have any.
func (k Kept) OfUsers(ctx context.Context, userIDs []string, visit func([]Copy) error) error {
	prefixes := map[byte][]string{} // by the last byte of a row's key, which is its shard
	for _, userID := range userIDs {
		at, field := placeOf(events.Key{UserID: userID})
		shard := at.Key[len(at.Key)-1]
		prefixes[shard] = append(prefixes[shard], field[:userPrefixBytes])
	}
	for _, some := range prefixes {
		slices.Sort(some)
	}
	var mu sync.Mutex
	wanted := erasure.SetOf(userIDs)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRows / 4)
	err := driver.EachCell(ctx, k.Table, keptListAddress, "", func(listed driver.Cell) error {
		group.Go(func() error {
			return k.seek(groupCtx, listed.Field, prefixes[listed.Field[len(listed.Field)-1]], func(copies []Copy) error {
				mu.Lock()
				defer mu.Unlock()
				return visit(slices.DeleteFunc(copies, func(c Copy) bool { return !wanted[c.Key.UserID] }))
			})
		})
		return nil
	})
	if failure := group.Wait(); failure != nil {
		return failure
	}
	return err
}

// seek visits the copies in one wide row whose names have one of the sorted prefixes. It skips what lies between them.
func (k Kept) seek(ctx context.Context, row string, prefixes []string, visit func([]Copy) error) error {
	const pageSize = 32
	for after := ""; len(prefixes) > 0; {
		cells, err := k.Table.Slice(ctx, family.Kept.Row(row), max(after, prefixes[0]), pageSize)
		if err != nil {
			return err
		}
		var copies []Copy
		for _, cell := range cells {
			after = cell.Field
			passed, found := slices.BinarySearch(prefixes, after[:min(len(after), userPrefixBytes)])
			if prefixes = prefixes[passed:]; !found {
				continue
			}
			c, err := decodeCopy(cell.Value)
			if err != nil {
				return fmt.Errorf("%s/%s: %w", family.Kept.Name, row, err)
			}
			copies = append(copies, c)
		}
		if err := visit(copies); err != nil || len(cells) < pageSize {
			return err
		}
	}
	return nil
}

// RowsOf visits the rows of some users' copies, or with no users of all copies.
func (k Kept) RowsOf(ctx context.Context, userIDs []string, visit func([]driver.Row) error) error {
	return k.ofUsersOrAll(ctx, userIDs, func(copies []Copy) error {
		rows := make([]driver.Row, len(copies))
		for i, c := range copies {
			rows[i] = c.Row
		}
		return visit(rows)
	})
}
