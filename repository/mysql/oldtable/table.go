// Package oldtable serves the rows of a user's own MySQL or MariaDB table as events. It never writes or locks.
//
// The server only narrows a search down. Its collations merge values that differ and order them in their own way, so
// what matches, and in which order, is decided here, on the converted rows.
package oldtable

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	_ "time/tzdata" // for machines that have no zone files
	"unicode/utf8"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// Options configures a Table.
type Options struct {
	// Server is the server's name, with which derived ids start.
	Server string
	// Primary and Replica, which may be nil, stay the caller's to close. Their connections need the character set
	// utf8mb4, the time_zone '+00:00' and an sql_mode such as STRICT_ALL_TABLES that allows zero dates, pads no CHAR
	// and has no ANSI quotes. They must show only committed rows, and have no sql_select_limit. mysql.Server.Config and
	// mysql.OpenPool set all that, and also stop abandoned reads on the server.
	Primary, Replica *sql.DB
	Mapping          Mapping
	Indexes          []driver.Index
}

// Table is a driver.ForeignTable.
type Table struct {
	server  string
	mapping Mapping
	zone    *time.Location
	indexes []driver.Index
	primary *source
	scans   *source // the replica, or else the primary

	pattern string      // that matched it, if any
	hasFit  atomic.Bool // the mapping has fitted it at some time

	// Tests lower these.
	pageRows  int
	countRows int64
}

var _ driver.ForeignTable = (*Table)(nil)

// source is a server that holds the table, and how the table last looked there.
type source struct {
	db     *sql.DB
	name   string // for errors
	layout atomic.Pointer[layout]
}

// New checks the options. It does not contact the server.
func New(options Options) (*Table, error) {
	if options.Server == "" || len(options.Server) > maxNameLength || options.Primary == nil {
		return nil, fmt.Errorf("old table %s needs a server's connections and its name, of up to %d bytes", options.Mapping.Name, maxNameLength)
	}
	t := &Table{server: options.Server, mapping: options.Mapping, indexes: options.Indexes, pageRows: pageRows, countRows: countRows}
	t.primary = &source{db: options.Primary, name: "old table " + t.Name()}
	t.scans = t.primary
	if options.Replica != nil {
		t.scans = &source{db: options.Replica, name: "the replica of " + t.primary.name}
	}
	if err := t.mapping.Check(); err != nil {
		return nil, t.primary.explain(err)
	}
	t.zone, _ = t.mapping.zone() // Check has tried it
	return t, nil
}

// Name returns server/table.
func (t *Table) Name() string { return t.server + "/" + t.mapping.Name }

func (s *source) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.name, err)
}

// Mapping returns the table's mapping, with its own name in place of a pattern.
func (t *Table) Mapping() Mapping { return t.mapping }

// Pattern returns the pattern that matched the table, or "" if it is mapped by its name.
func (t *Table) Pattern() string { return t.pattern }

// gone is an error that counts as driver.ErrTableGone.
type gone struct{ error }

func (g gone) Unwrap() []error { return []error{g.error, driver.ErrTableGone} }

// view is the error of a name that stands for a view. To a pattern that table is gone, since patterns match no views.
// For an exact name it is a failure: the application may well go on writing through the view.
type view struct{ error }

func (v view) Unwrap() error { return v.error }

// look fails unless the table exists, and the mapping fits it.
func (t *Table) look(ctx context.Context) error {
	_, err := use(ctx, t, t.primary, func(*layout) (bool, error) { return true, nil })
	return err
}

// use is useLayout, except that only the primary can say that a table is gone.
func use[T any](ctx context.Context, t *Table, s *source, operation func(*layout) (T, error)) (T, error) {
	result, err := useLayout(ctx, t, s, operation)
	if _, isView := errors.AsType[view](err); isView && t.pattern != "" {
		err = gone{err}
	}
	if s == t.primary || !errors.Is(err, driver.ErrTableGone) {
		return result, err
	}
	if err := t.awaitReplica(ctx); err != nil { // it looks at the primary's table first
		return result, err
	}
	if result, err = useLayout(ctx, t, s, operation); errors.Is(err, driver.ErrTableGone) {
		err = s.explain(errors.New("it lacks the table, which the primary has; replicate it, or remove the setting replica"))
	}
	return result, err
}

// useLayout runs an operation on the table's current layout. Adding a column or changing its type makes no query fail, so
// the definition is checked afterwards, and the operation is repeated if it used an old one.
func useLayout[T any](ctx context.Context, t *Table, s *source, operation func(*layout) (T, error)) (T, error) {
	var none T
	for range 3 {
		l := s.layout.Load()
		if l == nil {
			var err error
			if l, err = t.discover(ctx, s.db); mysql.IsError(err, errNoSuchTable) {
				continue // it went meanwhile
			} else if err != nil {
				return none, s.explain(err)
			}
			t.hasFit.Store(true)
			s.layout.Store(l)
		}
		result, err := operation(l)
		definition, checkErr := showCreate(ctx, s.db, t.mapping.Name)
		switch {
		case checkErr != nil:
			return none, s.explain(checkErr)
		case definition != l.definition:
			s.layout.CompareAndSwap(l, nil)
		case err != nil:
			return none, s.explain(err)
		default:
			return result, nil
		}
	}
	return none, s.explain(errors.New("it keeps being altered; try again"))
}

// Mapping says how a table's rows become events. Columns may be named in any letter case.
type Mapping struct {
	// Name is the table, in the database that the connection has selected. A Database also takes a pattern.
	Name string `yaml:"name"`
	// UserID and Time name the columns of those fields, and are required.
	UserID string `yaml:"user_id"`
	Time   string `yaml:"time"`
	// Type names the column that holds the event's type. TypeValue is instead the type of every row.
	Type      string `yaml:"type"`
	TypeValue string `yaml:"type_value"`
	// ID names the column that holds the event's id. Without one, the id is server/table/primary key.
	ID string `yaml:"id"`
	// Timezone is the IANA zone of dates and times that were stored without one. It defaults to UTC.
	Timezone string `yaml:"timezone"`
	// Columns lists the attributes. By default they are all columns but those named above and in Exclude.
	Columns []string `yaml:"columns"`
	Exclude []string `yaml:"exclude"`
	// Rename gives attributes other names than their columns have.
	Rename map[string]string `yaml:"rename"`
	// Where is an SQL condition that rows must meet. It is sent as it is, so it must come from a trusted source.
	Where string `yaml:"where"`
	// Follow names the increasing column that Tail follows. It defaults to the auto-increment column.
	Follow string `yaml:"follow"`
	// AppendOnly is the owner's promise that rows are never updated or deleted. It is not part of the Definition.
	AppendOnly bool `yaml:"append_only"`
	// PurgedAfter, if not zero, is the age from which deleting a row is housekeeping. It is not part of the Definition.
	PurgedAfter time.Duration `yaml:"-"`
}

// SettingError is a mistake in a Mapping, or a way in which it does not fit the table.
type SettingError struct {
	Setting string // as the config file spells it, such as user_id
	Problem string
}

func (e *SettingError) Error() string { return e.Setting + ": " + e.Problem }

func settingErrorf(setting, format string, args ...any) error {
	return &SettingError{setting, fmt.Sprintf(format, args...)}
}

// Check returns the first mistake that shows without looking at the table, as a *SettingError.
func (m Mapping) Check() error {
	_, zoneErr := m.zone()
	switch {
	case m.Name == "":
		return settingErrorf("name", "is missing")
	case utf8.RuneCountInString(m.Name) > maxNameLength:
		return settingErrorf("name", "must be a table's name, which has up to %d characters", maxNameLength)
	case m.UserID == "":
		return settingErrorf("user_id", "is missing; name the column that holds the user")
	case m.Time == "":
		return settingErrorf("time", "is missing; name the column that holds the event's time")
	case m.Type != "" && m.TypeValue != "":
		return settingErrorf("type_value", "cannot be given with type: the type is either in a column or the same for all rows")
	case len(m.TypeValue) > events.MaxTypeBytes:
		return settingErrorf("type_value", "must take up to %d bytes", events.MaxTypeBytes)
	case zoneErr != nil:
		return settingErrorf("timezone", "must be a zone's name, such as Europe/Paris or UTC")
	case len(m.Columns) > 0 && len(m.Exclude) > 0:
		return settingErrorf("exclude", "cannot be given with columns: list either what to keep or what to leave out")
	case slices.Contains(slices.Collect(maps.Values(m.Rename)), ""):
		return settingErrorf("rename", "must give each column a new name, as in {cid: campaign_id}")
	}
	return nil
}

const maxNameLength = 64

func (m Mapping) zone() (*time.Location, error) {
	if strings.HasPrefix(strings.ToLower(m.Timezone), "local") {
		return nil, errors.New("the local zone differs from machine to machine")
	}
	return time.LoadLocation(m.Timezone)
}

// Definition returns all that decides which events the table yields, as one line. The order of lists, the letter case
// of columns and defaults that are spelled out do not show in it. Sites store it, so its form must never change.
func (m Mapping) Definition() string {
	text := fmt.Sprintf("%q", m.Name)
	add := func(setting string, values ...string) {
		var quoted []string
		for _, value := range values {
			if value != "" {
				quoted = append(quoted, fmt.Sprintf("%q", value))
			}
		}
		slices.Sort(quoted)
		if len(quoted) > 0 {
			text += " " + setting + "=" + strings.Join(slices.Compact(quoted), ",")
		}
	}
	add("user_id", folded(m.UserID)...)
	add("time", folded(m.Time)...)
	add("type", folded(m.Type)...)
	if m.Type == "" {
		add("type_value", cmp.Or(m.TypeValue, events.DefaultType))
	}
	add("id", folded(m.ID)...)
	add("timezone", cmp.Or(m.Timezone, "UTC"))
	add("columns", folded(m.Columns...)...)
	add("exclude", folded(m.Exclude...)...)
	var renames []string
	for from, to := range m.Rename {
		renames = append(renames, fmt.Sprintf("%s as %s", mysql.QuoteName(strings.ToLower(from)), to))
	}
	add("rename", renames...)
	add("where", strings.TrimSpace(m.Where))
	return text
}

func folded(names ...string) (lower []string) {
	for _, name := range names {
		lower = append(lower, strings.ToLower(name))
	}
	return lower
}
