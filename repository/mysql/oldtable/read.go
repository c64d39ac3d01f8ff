package oldtable

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	maxReadRows = 10_000
	fetchRows   = 500 // in one statement
)

// Read returns rows of one partition, from the primary.
func (t *Table) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	if r.Limit < 1 {
		return driver.Slice{}, fmt.Errorf("%w: a read needs a limit of 1 or more", driver.ErrInvalid)
	}
	r.Limit = min(r.Limit, maxReadRows)
	i := slices.IndexFunc(t.indexes, func(index driver.Index) bool { return index.Name == partition.Index })
	if i < 0 && !partition.IsHistory() || r.From.Compare(r.Before) >= 0 {
		return driver.Slice{Store: "mysql"}, nil
	}
	return use(ctx, t, t.primary, func(l *layout) (driver.Slice, error) {
		read := reading{rowReader: rowReader{layout: l}, partition: partition}
		if partition.IsHistory() {
			read.search = l.user.search(value{text: partition.Value})
		} else {
			read.schema.Indexes = t.indexes[i : i+1]
			read.search = l.searchField(t.indexes[i].Field, lookupValue(partition.Value))
		}
		return read.run(ctx, r)
	})
}

// reading is one Read. No index is in the order of our keys, so it goes in rounds of three steps: guess how far back in
// time the page reaches, rank that period's rows by their few narrow columns, and fetch the best of them whole.
type reading struct {
	rowReader
	partition driver.Partition
	schema    driver.Schema
	search    search
	charged   int // to the budget, in bytes
}

func (g *reading) run(ctx context.Context, r driver.Range) (driver.Slice, error) {
	oneEvent := r.From.Time == r.Before.Time && r.From.ID == r.Before.ID
	if oneEvent {
		g.search = search{condition: allOf(g.search.condition, g.searchID(value{text: r.From.ID}).condition)}
	}
	g.search.condition = allOf(g.search.condition, g.filter)
	page := greatest{limit: r.Limit}
	// Rounds grow while rows turn out to be rejected or not to match.
	for wanted := r.Limit + 1; g.search.condition != never && !page.cut && r.From.Compare(r.Before) < 0; wanted = min(4*wanted, maxReadRows+1) {
		round := r
		floor, err := g.reach(ctx, r, wanted)
		if err != nil {
			return driver.Slice{}, err
		}
		if floor.Compare(r.From) > 0 {
			round.From = floor
		}
		best, err := g.rank(ctx, round, wanted)
		if err != nil {
			return driver.Slice{}, err
		}
		if best.cut && best.floor.Compare(round.From) > 0 {
			round.From = best.floor
		}
		if err := g.fetch(ctx, best.items, round, &page); err != nil {
			return driver.Slice{}, err
		}
		r.Before = round.From
	}
	slice := driver.Slice{More: page.cut, Store: "mysql"}
	for _, item := range page.items {
		slice.Rows = append(slice.Rows, item.Row)
	}
	return slice, nil
}

// reach returns a key below r.Before with about wanted rows above it. A poor guess only costs time.
func (g *reading) reach(ctx context.Context, r driver.Range, wanted int) (events.Key, error) {
	if !g.time.sortsByTime() || r.Before.Time <= minInstant {
		return r.From, nil
	}
	through := g.time.boundBefore(r.Before.Time)
	period := g.time.during(r.From.Time, through)
	if period == never {
		return r.From, nil
	}
	newestFirst := order{{g.time.column, true}}
	for skip := int64(wanted - 1); ; skip *= 2 {
		found, err := newestFirst.seek(ctx, g.db, g.from(g.search), allOf(g.search.condition, period), skip)
		if err != nil || found == nil {
			return r.From, err
		}
		if t, err := g.time.instant(found[0]); err == nil { // otherwise the row is rejected, and has no time
			return events.Key{Time: min(t.UnixMicro(), through)}, nil
		}
	}
}

// rank returns the places of the greatest rows that may lie in r.
func (g *reading) rank(ctx context.Context, r driver.Range, wanted int) (greatest, error) {
	best := greatest{limit: wanted}
	through := r.Before.Time
	if r.Before.ID == "" {
		through-- // every row of that time lies above
	}
	condition := allOf(g.search.condition, g.time.during(r.From.Time, through))
	if condition == never {
		return best, nil
	}
	lowest := r.From.Floor()
	err := each(ctx, g.db, selectAll(g.selections[:g.narrow])+g.from(g.search)+" WHERE "+condition, func(cells []cell) bool {
		if key, err := g.place(cells); err == nil && key.Compare(lowest) >= 0 && key.Compare(r.Before) < 0 && best.admits(key) {
			at := make(position, len(g.keyRanks))
			for i, cell := range g.keyRanks {
				at[i] = slices.Clone(cells[cell].value)
			}
			best.add(item{Row: driver.Row{Key: key}, at: at})
		}
		return true
	})
	best.trim()
	return best, err
}

// fetch reads the ranked rows whole, and adds those that really lie in the partition and in r to the page.
func (g *reading) fetch(ctx context.Context, placed []item, r driver.Range, page *greatest) error {
	for size := fetchRows; len(placed) > 0 && page.admits(placed[0].Key); {
		batch := placed[:min(size, len(placed))]
		seen, whole, err := g.fetchBatch(ctx, batch, r, page)
		if err != nil {
			return err
		}
		page.trim()
		if whole {
			placed = placed[len(batch):]
		} else {
			size = max(seen/2, 1)
		}
	}
	return nil
}

// fetchBatch gives up on a batch that holds more than a page. Its rows come in no order, so all would have to be read.
func (g *reading) fetchBatch(ctx context.Context, batch []item, r driver.Range, page *greatest) (seen int, whole bool, _ error) {
	keys := make([]string, len(batch))
	for i := range batch {
		keys[i] = g.key.order.at(batch[i].at)
	}
	query := selectAll(g.selections) + g.through(g.key.Name) + " WHERE " + allOf(anyOf(keys...), g.filter)
	var entries []driver.Entry
	var refusal error
	budget := driver.BudgetOf(ctx)
	bytes := 0
	whole = true
	err := each(ctx, g.db, query, func(cells []cell) bool {
		seen++
		bytes += sizeOf(cells)
		if row, err := g.row(cells); err == nil && r.Contains(row.Key) {
			entries = g.schema.Place(entries[:0], &row)
			if slices.ContainsFunc(entries, func(e driver.Entry) bool { return e.Partition == g.partition }) {
				page.add(item{Row: row})
			}
		}
		// The page drops rows as it goes, so it is charged for the most that it has held.
		if page.bytes > g.charged {
			refusal = budget.Hold(page.bytes - g.charged)
			g.charged = page.bytes
		}
		whole = bytes < driver.PageBytes || seen >= len(batch)
		return whole && refusal == nil
	})
	return seen, whole, cmp.Or(refusal, err)
}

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
	g.items = append(g.items, it)
	g.bytes += len(it.Attributes.JSON())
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
			g.cut = true
			g.floor = g.items[i-1].Key.Floor()
			g.items = slices.Delete(g.items, i, len(g.items))
			break
		}
		g.bytes += len(it.Attributes.JSON())
	}
	g.full = 2 * len(g.items)
}
