package oldtable

import (
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// value is a wanted text, or only its start.
type value struct {
	text string
	cut  bool
}

// lookupValue undoes what it can of driver.Lookup, which replaces the end of a long value with a hash.
func lookupValue(text string) value {
	if len(text) < driver.MaxIndexValueBytes {
		return value{text: text}
	}
	return value{text[:driver.MaxIndexValueBytes-2*sha256.Size], true}
}

func (v value) fits(text string) bool {
	return text == v.text || v.cut && strings.HasPrefix(text, v.text)
}

// search is a condition that all wanted rows meet, and maybe others.
type search struct {
	condition string
	column    *column // the one column that the condition fixes, if it does
}

func (c *column) search(wanted value) search {
	switch {
	case c.kind == kindJSON:
		return search{condition: c.documentHas(nil, wanted)}
	case wanted.cut:
		return search{condition: c.startsWith(wanted.text)}
	}
	return search{c.equals(wanted.text), c}
}

func (s search) or(other search) search {
	switch never {
	case other.condition:
		return s
	case s.condition:
		return other
	}
	return search{condition: anyOf(s.condition, other.condition)}
}

// searchField mirrors Event.Field.
func (l *layout) searchField(field string, wanted value) search {
	found := search{condition: never}
	absent := always // holds where no attribute has the field's name
	for _, a := range l.attributes {
		if a.name == field {
			found = found.or(a.search(wanted))
			if absent = never; a.Nullable {
				absent = a.sql + " IS NULL"
			}
		} else if path, inside := strings.CutPrefix(field, a.name+"."); inside && a.kind == kindJSON {
			found = found.or(search{condition: a.documentHas(strings.Split(path, "."), wanted)})
		}
	}
	own := search{condition: never}
	switch field {
	case "id":
		own = l.searchID(wanted)
	case "user_id":
		own = l.user.search(wanted)
	case "type":
		own = l.searchType(wanted)
	}
	own.condition = allOf(own.condition, absent)
	return found.or(own)
}

func (l *layout) searchType(wanted value) search {
	found := search{condition: never}
	switch {
	case l.eventType != nil && wanted.fits(events.DefaultType):
		return l.eventType.search(wanted).or(search{condition: l.eventType.isEmpty()})
	case l.eventType != nil:
		return l.eventType.search(wanted)
	case wanted.fits(l.typeValue):
		found.condition = always
	}
	return found
}

func (l *layout) searchID(wanted value) search {
	derived := search{condition: l.keyOfID(wanted)}
	if l.id == nil {
		return derived
	}
	return l.id.search(wanted).or(derived)
}

func (c *column) isEmpty() string { return anyOf(c.sql+" IS NULL", c.equals("")) }

// from names the table and the index for a search. Left to itself, a server may follow an index on the time alone, or
// walk down from a user's newest row to reach a late page.
func (l *layout) from(s search) string {
	best := ""
	for _, index := range l.indexes {
		if s.column == nil || index.order[0].column != s.column {
			continue
		}
		if slices.Contains(index.order[:min(2, len(index.order))].columns(), l.time.column) {
			return l.through(index.Name)
		}
		if best == "" {
			best = index.Name
		}
	}
	return l.through(best)
}

// through names the table and, unless it is empty, the index to use.
func (l *layout) through(index string) string {
	if index == "" {
		return " FROM " + l.table
	}
	return " FROM " + l.table + " FORCE INDEX (" + mysql.QuoteName(index) + ")"
}
