// Package sidebyside shows a user's rows in each store, for `verifier user` and the console alike.
package sidebyside

import (
	"context"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// What a store has of a row.
const (
	Held    = "ok"
	Missing = "missing"
	Altered = "altered"
	Purged  = "purged"
)

// Copies is one row in each store.
type Copies struct {
	// Rows holds nil where a store lacks the row.
	Rows []*driver.Row
	// purged is set if only Cassandra is meant to have it.
	purged bool
}

// First returns the first copy that is not nil.
func (c Copies) First() *driver.Row {
	return c.Rows[slices.IndexFunc(c.Rows, func(row *driver.Row) bool { return row != nil })]
}

// State returns Held, Missing, Altered or Purged.
func (c Copies) State(i int) string {
	switch {
	case c.Rows[i] == nil && c.purged:
		return Purged
	case c.Rows[i] == nil:
		return Missing
	case !c.Rows[i].Intact():
		return Altered
	default:
		return Held
	}
}

// Equal reports whether every store that should hold the row has it intact.
func (c Copies) Equal() bool {
	return !slices.ContainsFunc(c.Rows, func(row *driver.Row) bool { return (row == nil && !c.purged) || (row != nil && !row.Intact()) })
}

// JSON returns a copy's event, or nil if it is missing or too damaged to be one.
func (c Copies) JSON(i int) []byte {
	if c.Rows[i] == nil || !c.Rows[i].WellFormed() {
		return nil
	}
	event := c.Rows[i].Event()
	return event.AppendJSON(nil)
}

// Sides returns the stores that a site has and has not retired.
func Sides(s *site.Site, state phase.State) []composite.Side {
	return slices.DeleteFunc([]composite.Side{composite.Old, composite.New}, func(side composite.Side) bool {
		return s.Sides[side] == nil || (state.Retired && side == composite.Old)
	})
}

// Visit calls visit for each of a user's rows within the retention, newest first. The copies are in the order of sides.
func Visit(ctx context.Context, s *site.Site, state phase.State, sides []composite.Side, userID string, visit func(Copies) error) error {
	remaining := driver.Everything(1000)
	remaining.From.Time = s.Schema(state).Cutoff(time.Now())
	newestFirst := func(a, b driver.Row) int { return b.Key.Compare(a.Key) }
	vanished := s.Worker().Vanished()
	for {
		pages := make([]driver.Slice, len(sides))
		for i, side := range sides {
			var err error
			if pages[i], err = s.Sides[side].Read(ctx, driver.History(userID), remaining); err != nil {
				return err
			}
		}
		merged := driver.Merge(remaining.Limit, pages...)
		var all []Copies
		var onlyCopies []*driver.Row
		for _, row := range merged.Rows {
			copies := Copies{Rows: make([]*driver.Row, len(pages))}
			for i, page := range pages {
				if at, found := slices.BinarySearchFunc(page.Rows, row, newestFirst); found {
					copies.Rows[i] = &page.Rows[at]
				}
			}
			if len(sides) > 1 && copies.Rows[composite.Old] == nil {
				onlyCopies = append(onlyCopies, copies.First())
			}
			all = append(all, copies)
			remaining.Before = row.Key
		}
		purged, err := vanished.Purged(ctx, onlyCopies)
		if err != nil {
			return err
		}
		for _, copies := range all {
			copies.purged = purged[copies.First().Key]
			if err := visit(copies); err != nil {
				return err
			}
		}
		if !merged.More {
			return nil
		}
	}
}
