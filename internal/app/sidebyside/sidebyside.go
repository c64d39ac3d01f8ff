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
)

// Copies is one row as each store holds it, or nil where one does not.
type Copies []*driver.Row

// First returns the first copy that is not nil.
func (c Copies) First() *driver.Row {
	return c[slices.IndexFunc(c, func(row *driver.Row) bool { return row != nil })]
}

// State returns Held, Missing or Altered.
func (c Copies) State(i int) string {
	switch {
	case c[i] == nil:
		return Missing
	case !c[i].Intact():
		return Altered
	default:
		return Held
	}
}

// Equal reports whether every store holds the row intact.
func (c Copies) Equal() bool {
	return !slices.ContainsFunc(c, func(row *driver.Row) bool { return row == nil || !row.Intact() })
}

// JSON returns a copy's event, or nil if it is missing or too damaged to be one.
func (c Copies) JSON(i int) []byte {
	if c[i] == nil || !c[i].WellFormed() {
		return nil
	}
	event := c[i].Event()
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
	for {
		pages := make([]driver.Slice, len(sides))
		for i, side := range sides {
			var err error
			if pages[i], err = s.Sides[side].Read(ctx, driver.History(userID), remaining); err != nil {
				return err
			}
		}
		merged := driver.Merge(remaining.Limit, pages...)
		for _, row := range merged.Rows {
			copies := make(Copies, len(pages))
			for i, page := range pages {
				if at, found := slices.BinarySearchFunc(page.Rows, row, newestFirst); found {
					copies[i] = &page.Rows[at]
				}
			}
			if err := visit(copies); err != nil {
				return err
			}
			remaining.Before = row.Key
		}
		if !merged.More {
			return nil
		}
	}
}
