package oldtable

import (
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// item is a whole row, or just a row's place among the events and its position in the table.
type item struct {
	driver.Row
	at position
}

// greatest keeps the items with the greatest keys, within a limit and driver.PageBytes, however many are added.
type greatest struct {
	limit int
	items []item // after trim, the greatest first
	bytes int
	// If cut is set, items were dropped, and floor is that of the last one kept.
	cut   bool
	floor events.Key
	full  int // the number of items at which to trim again
}

func (g *greatest) admits(key events.Key) bool { return !g.cut || key.Compare(g.floor) >= 0 }

func (g *greatest) add(it item) {
	if !g.admits(it.Key) {
		return
	}
	g.items, g.bytes = append(g.items, it), g.bytes+len(it.Attributes.JSON())
	if len(g.items) > max(g.full, 2*g.limit) || g.bytes > 2*driver.PageBytes {
		g.trim()
	}
}

// trim drops repeated rows. It keeps places that tie with the last one, as only their content can order them.
func (g *greatest) trim() {
	slices.SortFunc(g.items, func(a, b item) int { return b.Key.Compare(a.Key) })
	g.items = slices.CompactFunc(g.items, func(a, b item) bool { return a.Key == b.Key && a.at == nil })
	g.bytes = 0
	for i, it := range g.items {
		if (i >= g.limit || g.bytes >= driver.PageBytes) && it.Key != g.items[i-1].Key {
			g.items, g.cut, g.floor = slices.Delete(g.items, i, len(g.items)), true, g.items[i-1].Key.Floor()
			break
		}
		g.bytes += len(it.Attributes.JSON())
	}
	g.full = 2 * len(g.items)
}
