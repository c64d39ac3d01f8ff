package reconcile

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// WithCounterparts adds to the rows of a mismatch what the other store has instead of each old row. A read of one list
// meets only one of the two if the change has moved the row to another user, time or lookup value.
func (w *Worker) WithCounterparts(ctx context.Context, rows [][2]*driver.Row) ([][2]*driver.Row, error) {
	var current, copies []*driver.Row
	for _, pair := range rows {
		switch row, copied := pair[composite.Old], pair[composite.New]; {
		case copied == nil && row.Foreign():
			current = append(current, row)
		case row == nil && copied.Foreign():
			copies = append(copies, copied)
		}
	}
	others, err := copiesBeside(ctx, w.Stores[composite.New], current)
	if err != nil {
		return rows, err
	}
	fates, err := w.Vanished().Judge(ctx, copies)
	if err != nil {
		return rows, err
	}
	all := slices.Clone(rows)
	add := func(side composite.Side, row *driver.Row) {
		isRow := func(other *driver.Row) bool { return other != nil && other.Key == row.Key }
		if !slices.ContainsFunc(all, func(pair [2]*driver.Row) bool { return slices.ContainsFunc(pair[:], isRow) }) {
			var pair [2]*driver.Row
			pair[side] = row
			all = append(all, pair)
		}
	}
	for _, other := range others {
		add(composite.New, other)
	}
	for _, fate := range fates {
		if fate.Current != nil {
			add(composite.Old, fate.Current)
		}
	}
	return all, nil
}
