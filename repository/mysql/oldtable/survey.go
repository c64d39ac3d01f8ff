package oldtable

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// Survey tells of the tables that are neither read nor ignored.
type Survey struct {
	// Unmapped names, as server/table, those that have a mapping's columns, look like events, or are Unfit.
	Unmapped []string
	// Unfit says of each table that a pattern matches, but that has no key, user or time, what it lacks.
	Unfit []string
	// Partial names the servers that may have more tables than the account can see.
	Partial []string
}

// Survey asks every server. If one fails, it returns what the others say with the error.
func (s Set) Survey(ctx context.Context) (all Survey, failures error) {
	var mappings []Mapping // those of other servers too, since a table may be on one more than its mapping lists
	for _, d := range s {
		mappings = append(mappings, d.patterns...)
		for _, table := range d.exact {
			mappings = append(mappings, table.mapping)
		}
	}
	for _, d := range s {
		failures = errors.Join(failures, d.survey(ctx, mappings, &all))
	}
	return all, failures
}

func (d *Database) survey(ctx context.Context, mappings []Mapping, into *Survey) error {
	names, err := d.names(ctx, always)
	if err != nil {
		return err
	}
	if mysql.IsError(d.checkGrant(ctx), errTableDenied) {
		into.Partial = append(into.Partial, d.options.Server)
	}
	var unread []string
	for _, name := range names {
		table := d.table(name)
		if table == nil && !IsIgnored(d.ignore, name) {
			unread = append(unread, name)
		} else if table != nil && !table.hasFit.Load() {
			if err := table.look(ctx); errors.Is(err, driver.ErrTableGone) {
				into.Unfit = append(into.Unfit, err.Error())
				into.Unmapped = append(into.Unmapped, table.Name())
			}
		}
	}
	described, err := d.describe(ctx, unread)
	for _, name := range unread {
		if described[name].MayHoldEvents(mappings) {
			into.Unmapped = append(into.Unmapped, d.options.Server+"/"+name)
		}
	}
	return err
}

// catalog is the columns of some tables at one time.
type catalog struct {
	names  []string
	tables map[string]Description
	read   time.Time
}

// describe returns just the tables' columns and keys. The console asks often, and there may be thousands of tables,
// so an answer is kept for a while.
func (d *Database) describe(ctx context.Context, names []string) (map[string]Description, error) {
	if len(names) == 0 {
		return nil, nil
	}
	if last := d.lastCatalog.Load(); last != nil && slices.Equal(last.names, names) && time.Since(last.read) < 30*time.Second {
		return last.tables, nil
	}
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = "_utf8mb3 " + hexLiteral(name)
	}
	columns, err := records(ctx, d.options.Primary, "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, COLUMN_KEY, EXTRA FROM information_schema.COLUMNS"+
		" WHERE TABLE_SCHEMA=DATABASE() AND TABLE_NAME IN ("+strings.Join(literals, ",")+") ORDER BY ORDINAL_POSITION")
	if err != nil {
		return nil, d.explain(err)
	}
	tables := map[string]Description{}
	for _, r := range columns {
		table, name := tables[r["table_name"]], r["column_name"]
		table.Columns = append(table.Columns, Column{Name: name, Type: r["column_type"], AutoIncrement: strings.Contains(r["extra"], "auto_increment")})
		switch r["column_key"] {
		case "PRI":
			table.Key = append(table.Key, name)
		case "UNI":
			table.Indexes = append(table.Indexes, Index{Columns: []string{name}, Unique: true})
		}
		tables[r["table_name"]] = table
	}
	d.lastCatalog.Store(&catalog{names, tables, time.Now()})
	return tables, nil
}

// MayHoldEvents reports whether a table has the columns that one of the mappings makes events of, or else a time and a
// column that is named like a user. A table with one row for each user does not count, nor does a date alone.
func (d Description) MayHoldEvents(mappings []Mapping) bool {
	isUnique := func(column string) bool {
		isJust := func(columns []string) bool { return len(columns) == 1 && strings.EqualFold(columns[0], column) }
		return isJust(d.Key) || slices.ContainsFunc(d.Indexes, func(x Index) bool { return x.Unique && isJust(x.Columns) })
	}
	lacks := func(name string) bool {
		return name != "" && !slices.ContainsFunc(d.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
	}
	for _, m := range mappings {
		if !slices.ContainsFunc([]string{m.UserID, m.Time, m.Type, m.ID}, lacks) && !isUnique(m.UserID) {
			return true
		}
	}
	g, found := d.Guess()
	return found && g.UserIsNamed && !isUnique(g.User.Name)
}

// Guess is the columns that might hold the fields of a table's events.
type Guess struct {
	User, Time Column
	Type       Column // zero if none is named like a type
	// UserIsNamed is false for a weak guess: no column is named like a user.
	UserIsNamed bool
}

// Guess reports false for a table that lacks a time or anything like a user.
func (d Description) Guess() (g Guess, found bool) {
	columns := slices.DeleteFunc(slices.Clone(d.Columns), func(c Column) bool { return notEventTime.MatchString(c.Name) })
	dates := slices.Concat(ofType(columns, "datetime", "timestamp"), ofType(columns, "date"))
	g.Time, found = named(dates, timeNames)
	if !found && len(dates) > 0 {
		g.Time = dates[0]
	} else if !found {
		if g.Time, found = named(ofType(columns, "int", "decimal", "double", "char"), timeNames); !found {
			return g, false
		}
	}
	others := slices.DeleteFunc(ofType(columns, "int", "char", "binary", "text", "uuid", "enum"), func(c Column) bool { return c == g.Time })
	g.Type, _ = named(others, typeNames)
	others = slices.DeleteFunc(others, func(c Column) bool { return c == g.Type || slices.Equal(d.Key, []string{c.Name}) })
	if len(others) == 0 {
		return g, false
	}
	if g.User, g.UserIsNamed = named(others, userNames); !g.UserIsNamed {
		g.User = others[max(0, slices.IndexFunc(others, func(c Column) bool {
			return slices.ContainsFunc(d.Indexes, func(index Index) bool { return index.Columns[0] == c.Name })
		}))]
	}
	return g, true
}

// Names that suggest a column's part, the likeliest first.
var (
	userNames = expressions(`^(user|visitor|customer|member|account)_?(id|key|uuid)?$`, `^(uid|vid|cookie|buyer|player|subscriber|person|client|anonymous|device)_?(id|key|uuid)?$`,
		`(user|visitor|customer)_?id$`, `^session_?id$`)
	timeNames = expressions(`^(event_?time|time|timestamp|ts|at)$`, `creat|occur|insert`, `(^|_)(time|timestamp|ts|date|at|on)$`)
	typeNames = expressions(`^(event_?)?type$`, `^(event|event_?name|kind|action)$`)

	notEventTime = regexp.MustCompile(`(?i)updat|modif|delet|expir`)
)

func expressions(texts ...string) (compiled []*regexp.Regexp) {
	for _, expression := range texts {
		compiled = append(compiled, regexp.MustCompile("(?i)"+expression))
	}
	return compiled
}

func named(columns []Column, names []*regexp.Regexp) (Column, bool) {
	for _, name := range names {
		if i := slices.IndexFunc(columns, func(c Column) bool { return name.MatchString(c.Name) }); i >= 0 {
			return columns[i], true
		}
	}
	return Column{}, false
}

func ofType(columns []Column, types ...string) []Column {
	return slices.DeleteFunc(slices.Clone(columns), func(c Column) bool {
		kind, _, _ := strings.Cut(c.Type, "(")
		return c.AutoIncrement || !slices.ContainsFunc(types, func(part string) bool { return strings.Contains(kind, part) })
	})
}
