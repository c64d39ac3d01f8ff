package oldtable

import (
	"cmp"
	"context"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// keysPerQuery keeps a query well within the memory that a server's range optimiser may use, past which it scans the table.
const keysPerQuery = 500

// Traits returns what the mapping says about copies of the table's rows.
func (t *Table) Traits() driver.ForeignTraits {
	traits := driver.ForeignTraits{PurgedAfter: t.mapping.PurgedAfter, AppendOnly: t.mapping.AppendOnly, IDColumn: t.mapping.ID != ""}
	if t.mapping.Type == "" {
		traits.Type = cmp.Or(t.mapping.TypeValue, events.DefaultType)
	}
	return traits
}

// Holds returns, for each copy whose row still exists, that row as it is now, or nil if it is rejected or filtered out.
//
// An id from a column does not say which table it came from, and need not be unique. So such a row must also have kept
// its user and, unless the column has a unique index, its time. A wrong "yes" would let repair remove a last copy.
func (t *Table) Holds(ctx context.Context, copies []events.Key) (map[events.Key]*driver.Row, error) {
	return use(ctx, t, t.primary, func(l *layout) (map[events.Key]*driver.Row, error) {
		held := map[events.Key]*driver.Row{}
		for some := range slices.Chunk(copies, keysPerQuery) {
			if err := l.findHolders(ctx, some, held); err != nil {
				return nil, err
			}
		}
		return held, nil
	})
}

func (l *layout) findHolders(ctx context.Context, copies []events.Key, held map[events.Key]*driver.Row) error {
	derived, fromColumn := map[string][]events.Key{}, map[string][]events.Key{} // by id
	var conditions []string
	for _, key := range copies {
		if condition := l.keyOfID(value{text: key.ID}); condition != never {
			derived[key.ID] = append(derived[key.ID], key)
			conditions = append(conditions, condition)
		} else if l.id != nil {
			fromColumn[key.ID] = append(fromColumn[key.ID], key)
			conditions = append(conditions, allOf(l.id.equals(key.ID), l.user.equals(key.UserID)))
		}
	}
	condition := anyOf(conditions...)
	if condition == never {
		return nil
	}
	reader := rowReader{layout: l}
	selections := append(slices.Clone(l.selections), "IF("+l.filter+",1,NULL)")
	return each(ctx, l.db, selectAll(selections)+l.through("")+" WHERE "+condition, func(cells []cell) bool {
		var current *driver.Row
		if row, err := reader.row(cells); err == nil && !cells[len(cells)-1].null {
			current = &row
		}
		matching := slices.Clone(derived[string(l.appendName(nil, cells))])
		if l.id != nil {
			user := string(l.user.appendText(nil, cells[l.user.cell].value))
			place, err := reader.place(cells)
			for _, key := range fromColumn[string(l.id.appendText(nil, cells[l.id.cell].value))] {
				if key.UserID == user && (l.isUnique(l.id.column) || (err == nil && place.Time == key.Time)) {
					matching = append(matching, key)
				}
			}
		}
		for _, key := range matching {
			if held[key] == nil || (current != nil && current.Key == key) { // several rows may share an id
				held[key] = current
			}
		}
		return true
	})
}

func (s *structure) isUnique(c *column) bool {
	return slices.ContainsFunc(s.indexes, func(x index) bool { return x.Unique && len(x.order) == 1 && x.order[0].column == c })
}
