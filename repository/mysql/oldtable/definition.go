package oldtable

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// Definition is all that it takes to convert a table's row images, even after the table was altered or dropped.
// It can be compared with == and stored as JSON. It leaves out the table's name, so tables that are alike share one.
type Definition struct {
	encoded      string // a shape
	unfollowable string
}

const shapeVersion = 1

// shape is the content of a Definition.
type shape struct {
	Version int           `json:"version"`
	MariaDB bool          `json:"mariadb,omitempty"`
	Columns []declaration `json:"columns"`
	Key     []string      `json:"key"`
	// MariaDB logs columns that it does not list, after the others: the start and end of each row's validity if the table
	// is Versioned and does not declare them, and then one for each of its HashedKeys.
	Versioned  bool `json:"versioned,omitempty"`
	HashedKeys int  `json:"hashed_keys,omitempty"`

	JSON         jsonStyle `json:"json,omitzero"`
	Unfollowable string    `json:"unfollowable,omitempty"`
}

func (s shape) definition() Definition {
	s.Columns = slices.Clone(s.Columns)
	for i := range s.Columns { // JSON holds only UTF-8, and the result must equal itself after it was stored
		c := &s.Columns[i]
		c.Type, c.Expression = strings.ToValidUTF8(c.Type, "?"), strings.ToValidUTF8(c.Expression, "?")
	}
	s.Unfollowable = strings.ToValidUTF8(s.Unfollowable, "?")
	encoded, _ := json.Marshal(s) // this type cannot fail
	return Definition{string(encoded), s.Unfollowable}
}

func parseShape(encoded []byte) (s shape, _ error) {
	if err := json.Unmarshal(encoded, &s); err != nil || s.Version != shapeVersion {
		return s, fmt.Errorf("%w: a table's definition is missing, damaged or from a later release", driver.ErrInvalid)
	}
	return s, nil
}

// MarshalJSON returns null for the zero value.
func (d Definition) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(d.encoded, "null")), nil }

// UnmarshalJSON reads what MarshalJSON wrote.
func (d *Definition) UnmarshalJSON(encoded []byte) error {
	if string(encoded) == "null" {
		return nil
	}
	s, err := parseShape(encoded)
	if err == nil {
		*d = s.definition()
	}
	return err
}

// Unfollowable says why the binary log cannot show every change to the table's events. It is empty if the log can.
func (d Definition) Unfollowable() string { return d.unfollowable }

// Mapped reports whether a mapping stands for a table that the log names, and returns the name that the other methods
// take. Set foldCase if the server ignores the case of tables' names. It asks no server.
func (d *Database) Mapped(name string, foldCase bool) (table string, ok bool) {
	for _, t := range d.exact {
		if t.mapping.Name == name || foldCase && strings.EqualFold(t.mapping.Name, name) {
			return t.mapping.Name, true
		}
	}
	return name, slices.ContainsFunc(d.patterns, func(m Mapping) bool { return Matches(m.Name, name) }) && !IsIgnored(d.ignore, name)
}

func (d *Database) mapped(name string) (*Table, error) {
	if t := d.table(name); t != nil {
		return t, nil
	}
	return nil, gone{fmt.Errorf("no mapping stands for the table %s/%s", d.options.Server, name)}
}

// MappingOf returns a text that changes with a table's mapping, but for its name. Definition.Unfollowable depends on it.
func (d *Database) MappingOf(table string) string {
	var m Mapping
	if t := d.table(table); t != nil {
		m = t.mapping
	}
	m.Name = ""
	return m.Definition()
}

// Define returns the definition that a table has now on the primary. It fails as a scan would.
func (d *Database) Define(ctx context.Context, table string) (Definition, error) {
	t, err := d.mapped(table)
	if err != nil {
		return Definition{}, err
	}
	return use(ctx, t, t.primary, func(l *layout) (Definition, error) {
		s := shape{
			Version: shapeVersion, MariaDB: l.mariaDB, Key: l.key.Columns,
			Versioned: versionedTable.MatchString(l.definition), HashedKeys: l.hashedKeys,
		}
		for _, c := range l.columns {
			s.Columns = append(s.Columns, c.declared)
		}
		if slices.ContainsFunc(l.columns, func(c *column) bool { return c.dataType == "json" }) {
			if s.JSON, err = askJSONStyle(ctx, l.db); err != nil {
				return Definition{}, err
			}
		}
		s.Unfollowable, err = whyUnfollowable(ctx, l, s)
		return s.definition(), err
	})
}

// restore applies a table's mapping to a definition. It asks no server.
func (d *Database) restore(table string, definition Definition) (*layout, shape, error) {
	t, err := d.mapped(table)
	if err != nil {
		return nil, shape{}, err
	}
	stored, err := parseShape([]byte(definition.encoded))
	if err != nil {
		return nil, stored, t.primary.explain(err)
	}
	s := &structure{db: t.primary.db, name: table, table: mysql.QuoteName(table), mariaDB: stored.MariaDB}
	for _, declared := range stored.Columns {
		s.columns = append(s.columns, s.newColumn(declared, t.zone))
	}
	key := index{Index: Index{Name: "PRIMARY", Columns: stored.Key, Unique: true}}
	for _, name := range stored.Key {
		c, err := s.find("key", name)
		if err != nil {
			return nil, stored, t.primary.explain(err)
		}
		key.order = append(key.order, part{column: c})
	}
	s.indexes = []index{key}
	l, err := newLayout(s, t.server, t.mapping)
	if err != nil {
		return nil, stored, &Mismatch{Reason: "the mapping does not fit the table as it was: " + err.Error(), OtherDefinition: true}
	}
	return l, stored, nil
}

// identity returns the columns that decide which events there are: their key, user, time and id, and what the filter reads.
func (l *layout) identity() []*column {
	columns := append(l.filterColumns(), l.user.column, l.time.column)
	for _, f := range l.keyFields {
		columns = append(columns, f.column)
	}
	if l.id != nil {
		columns = append(columns, l.id.column)
	}
	return columns
}

// uses reports whether the events depend on a column.
func (l *layout) uses(c *column) bool {
	return slices.Contains(l.selections, c.selection()) || slices.Contains(l.filterColumns(), c)
}

// inputs returns the columns that a generated column is computed from, directly or not.
func (s *structure) inputs(generated *column) []*column {
	found := []*column{generated}
	for i := 0; i < len(found); i++ {
		expression := strings.ToLower(found[i].declared.Expression)
		for _, c := range s.columns {
			if expression != "" && strings.Contains(expression, strings.ToLower(c.sql)) && !slices.Contains(found, c) {
				found = append(found, c)
			}
		}
	}
	return found[1:]
}
