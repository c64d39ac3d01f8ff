package oldtable

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/events"
)

// layout is a mapping applied to one definition of its table. It never changes.
type layout struct {
	*structure
	server    string
	idPrefix  string
	typeValue string
	filter    string
	key       index
	follow    *column // nil if nothing increases

	// All selections together make the event. The first few, counted by narrow, give its time, id and user.
	selections    selections
	narrow        int
	keyRanks      []int // the cells of the row's position
	keyFields     []field
	user, time    field
	id, eventType *field      // nil if they are not mapped
	attributes    []attribute // sorted by name
}

// field is a column and the cell that holds it.
type field struct {
	*column
	cell int
}

type attribute struct {
	field
	name  string
	label string // "name":
}

func newLayout(s *structure, server string, m Mapping) (l *layout, err error) {
	l = &layout{structure: s, server: server, idPrefix: idPrefix(server, m.Name), typeValue: cmp.Or(m.TypeValue, events.DefaultType), filter: always}
	if strings.TrimSpace(m.Where) != "" {
		l.filter = "(" + m.Where + "\n)" // it may end in a comment
	}
	if l.key, err = s.rowKey(); err != nil {
		return nil, err
	}
	for _, p := range l.key.order {
		l.keyRanks = append(l.keyRanks, l.selections.cellOf(p.rank()))
		l.keyFields = append(l.keyFields, l.field(p.column))
	}
	user, userErr := l.reserved("user_id", m.UserID)
	when, timeErr := l.reserved("time", m.Time)
	id, idErr := l.reserved("id", m.ID)
	l.narrow = len(l.selections)
	eventType, typeErr := l.reserved("type", m.Type)
	if err := cmp.Or(userErr, timeErr, idErr, typeErr, l.chooseFollow(m.Follow)); err != nil {
		return nil, err
	}
	if when.kind == kindDuration || when.dataType == "year" {
		return nil, settingErrorf("time", "column %s is a %s, which holds no date", when.Name, when.Type)
	}
	l.user, l.time, l.id, l.eventType = *user, *when, id, eventType
	return l, l.chooseAttributes(m)
}

// selections are the expressions of a SELECT.
type selections []string

// cellOf returns the index of an expression, which it adds if it is new.
func (s *selections) cellOf(expression string) int {
	if !slices.Contains(*s, expression) {
		*s = append(*s, expression)
	}
	return slices.Index(*s, expression)
}

func (l *layout) field(c *column) field { return field{c, l.selections.cellOf(c.selection())} }

func (l *layout) reserved(setting, name string) (*field, error) {
	if name == "" {
		return nil, nil
	}
	c, err := l.find(setting, name)
	if err != nil {
		return nil, err
	}
	if c.kind == kindJSON {
		return nil, settingErrorf(setting, "column %s holds JSON; name one with a single value, such as a generated column", c.Name)
	}
	return new(l.field(c)), nil
}

func (l *layout) chooseFollow(name string) (err error) {
	if name != "" {
		l.follow, err = l.find("follow", name)
	} else if i := slices.IndexFunc(l.columns, func(c *column) bool { return c.AutoIncrement }); i >= 0 {
		l.follow = l.columns[i]
	}
	return err
}

func (l *layout) chooseAttributes(m Mapping) error {
	names := map[*column]string{}
	for _, c := range l.columns {
		if len(m.Columns) == 0 && !slices.Contains(folded(m.UserID, m.Time, m.Type, m.ID), strings.ToLower(c.Name)) {
			names[c] = c.Name
		}
	}
	for _, name := range m.Columns {
		c, err := l.find("columns", name)
		if err != nil {
			return err
		}
		names[c] = c.Name
	}
	for _, name := range m.Exclude {
		c, err := l.find("exclude", name)
		if err != nil {
			return err
		}
		delete(names, c)
	}
	for _, from := range slices.Sorted(maps.Keys(m.Rename)) {
		c, err := l.find("rename", from)
		if err != nil {
			return err
		}
		if names[c] == "" {
			return settingErrorf("rename", "column %s is not an attribute; list it under columns to make it one", c.Name)
		}
		names[c] = m.Rename[from]
	}
	return l.addAttributes(names)
}

func (l *layout) addAttributes(names map[*column]string) error {
	for _, c := range l.columns {
		if name := names[c]; name != "" {
			quoted, _ := jsontext.AppendQuote(nil, name)
			l.attributes = append(l.attributes, attribute{l.field(c), name, string(quoted) + ":"})
		}
	}
	slices.SortStableFunc(l.attributes, func(a, b attribute) int { return strings.Compare(a.name, b.name) })
	for i := 1; i < len(l.attributes); i++ {
		if a, b := l.attributes[i-1], l.attributes[i]; a.name == b.name {
			return settingErrorf("rename", "columns %s and %s would both be the attribute %q", a.Name, b.Name, a.name)
		}
	}
	return nil
}

func selectAll(expressions []string) string { return "SELECT " + strings.Join(expressions, ",") }
