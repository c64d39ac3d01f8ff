package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/repository/driver"
)

var (
	eraseRows    = newErase(byUser, "user_id=? AND row_key>=? AND row_key<?")
	eraseLookups = newErase(byValue, "entry>=? AND entry<?")
)

// newErase has a limit, so that a long history is no long transaction. The order makes a replica delete the same rows.
func newErase(ix index, extent string) bulk {
	return newBulk("DELETE FROM "+ix.table+" WHERE ", "("+extent+")", " OR ", fmt.Sprintf(" ORDER BY %s LIMIT %d", ix.list("", ", "), transactionRows))
}

// Erase deletes the extents from every server.
func (s *Store) Erase(ctx context.Context, extents []driver.Extent) error {
	lookups, histories, err := driver.GroupExtents(extents)
	if err != nil {
		return err
	}
	for _, statements := range [][]statement{lookupErasures(lookups), historyErasures(histories)} {
		if err := s.onEach(ctx, func(ctx context.Context, _ int, server *server) error { return server.erase(ctx, statements) }); err != nil {
			return err
		}
	}
	return nil
}

func lookupErasures(extents []driver.Extent) []statement {
	slices.SortFunc(extents, func(a, b driver.Extent) int {
		return comparePlaces(place{a.Partition, a.From}, place{b.Partition, b.From})
	})
	args := make([]any, 0, 2*len(extents))
	for _, e := range extents {
		list := slices.Clip(appendPartition(nil, e.Partition))
		args = append(args, e.From.Append(list), e.Before.Append(list))
	}
	return eraseLookups.statements(len(extents), args)
}

func historyErasures(extents []driver.Extent) []statement {
	slices.SortFunc(extents, func(a, b driver.Extent) int { return strings.Compare(a.Partition.Value, b.Partition.Value) })
	args := make([]any, 0, 3*len(extents))
	for _, e := range extents {
		args = append(args, e.Partition.Value, e.From.Append(nil), e.Before.Append(nil))
	}
	return eraseRows.statements(len(extents), args)
}

// erase repeats each statement until it stops short of its limit.
func (s *server) erase(ctx context.Context, statements []statement) error {
	for _, q := range statements {
		for deleted := int64(transactionRows); deleted == transactionRows; {
			var err error
			if deleted, err = s.execute(ctx, q); err != nil {
				return err
			}
		}
	}
	return nil
}
