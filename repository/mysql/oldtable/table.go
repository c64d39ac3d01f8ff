// Package oldtable serves the rows of a user's own MySQL or MariaDB table as events. It never writes or locks.
//
// The server only narrows a search down. Its collations merge values that differ and order them in their own way, so
// what matches, and in which order, is decided here, on the converted rows.
package oldtable

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// Options configures a Table.
type Options struct {
	// Server is the server's name, with which derived ids start.
	Server string
	// Primary and Replica, which may be nil, stay the caller's to close. Their connections need the character set
	// utf8mb4, the time_zone '+00:00' and an sql_mode such as STRICT_ALL_TABLES that allows zero dates, pads no CHAR
	// and has no ANSI quotes. They must show only committed rows, and have no sql_select_limit. mysql.Server.Config and
	// mysql.OpenPool see to all that, and also stop abandoned reads on the server.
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
	if t.scans = t.primary; options.Replica != nil {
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

// use runs an operation on the table's current layout. Adding a column or changing its type makes no query fail, so
// the definition is looked at afterwards, and the operation is repeated if it went by an old one.
func use[T any](ctx context.Context, t *Table, s *source, operation func(*layout) (T, error)) (T, error) {
	var none T
	for range 3 {
		l := s.layout.Load()
		if l == nil {
			var err error
			if l, err = t.discover(ctx, s.db); err != nil {
				return none, s.explain(err)
			}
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
