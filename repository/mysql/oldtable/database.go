package oldtable

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// Database finds the tables of one server that some mappings stand for. An exact name wins over a pattern, and over ignore.
type Database struct {
	options  Options
	exact    []*Table
	patterns []Mapping
	ignore   []string

	grantChecked atomic.Pointer[time.Time]
	lastCatalog  atomic.Pointer[catalog]

	mu      sync.Mutex
	matched map[string]*Table // by name: the patterns' tables that are not known to be gone
}

// NewDatabase checks the mappings, which take the place of options.Mapping. No two patterns may Overlap.
// It does not contact the server.
func NewDatabase(options Options, mappings []Mapping, ignore []string) (*Database, error) {
	d := &Database{options: options, ignore: ignore, matched: map[string]*Table{}}
	for _, options.Mapping = range mappings {
		table, err := New(options)
		switch {
		case err != nil:
			return nil, err
		case IsPattern(options.Mapping.Name):
			d.patterns = append(d.patterns, options.Mapping)
		default:
			d.exact = append(d.exact, table)
		}
	}
	return d, nil
}

// Server returns the server's name.
func (d *Database) Server() string { return d.options.Server }

// table returns the table that a mapping gives this name, or nil.
func (d *Database) table(name string) *Table {
	if i := slices.IndexFunc(d.exact, func(t *Table) bool { return t.mapping.Name == name }); i >= 0 {
		return d.exact[i]
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.matched[name]; known != nil {
		return known
	}
	i := slices.IndexFunc(d.patterns, func(m Mapping) bool { return Matches(m.Name, name) })
	if i < 0 || IsIgnored(d.ignore, name) {
		return nil
	}
	options := d.options
	options.Mapping = d.patterns[i]
	options.Mapping.Name = name
	table, err := New(options)
	if err != nil { // the pattern has passed, so no table can have this name
		return nil
	}
	table.pattern = d.patterns[i].Name
	d.matched[name] = table
	return table
}

// names lists the tables that meet a condition, but neither views nor those that are mapped by their exact name.
func (d *Database) names(ctx context.Context, condition string) (names []string, err error) {
	listed, err := records(ctx, d.options.Primary, "SELECT TABLE_NAME name, @@lower_case_table_names folds FROM information_schema.TABLES"+
		" WHERE TABLE_SCHEMA=DATABASE() AND "+condition+" AND TABLE_TYPE NOT IN ('VIEW','SEQUENCE')")
	for _, r := range listed {
		isExact := func(t *Table) bool {
			return t.mapping.Name == r["name"] || r["folds"] != "0" && strings.EqualFold(t.mapping.Name, r["name"])
		}
		if !slices.ContainsFunc(d.exact, isExact) {
			names = append(names, r["name"])
		}
	}
	slices.Sort(names)
	return names, d.explain(err)
}

func (d *Database) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("list the tables of %s: %w", d.options.Server, err)
}

// checkGrant makes sure, once a minute, that the account would see a new table. A server lists only those that it may use.
func (d *Database) checkGrant(ctx context.Context) error {
	if last := d.grantChecked.Load(); last != nil && time.Since(*last) < time.Minute {
		return nil
	}
	_, err := records(ctx, d.options.Primary, "SELECT 1 FROM crossfade_no_such_table")
	switch {
	case mysql.IsError(err, errTableDenied):
		return d.explain(fmt.Errorf("a pattern needs SELECT on the whole database, or new tables would go unseen: %w", err))
	case err != nil && !mysql.IsError(err, errNoSuchTable):
		return d.explain(err)
	}
	d.grantChecked.Store(new(time.Now()))
	return nil
}

// matches returns the tables that the patterns match now, in the order of their names.
func (d *Database) matches(ctx context.Context) (tables []*Table, err error) {
	if len(d.patterns) == 0 {
		return nil, nil
	}
	if err := d.checkGrant(ctx); err != nil {
		return nil, err
	}
	var likes []string
	for _, m := range d.patterns {
		likes = append(likes, "LOWER(TABLE_NAME) LIKE _utf8mb3 "+hexLiteral(toLike.Replace(strings.ToLower(m.Name))))
	}
	names, err := d.names(ctx, anyOf(likes...))
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	known := maps.Clone(d.matched)
	d.mu.Unlock()
	for _, name := range names {
		if table := d.table(name); table != nil {
			known[name] = table
		}
	}
	for _, name := range slices.Sorted(maps.Keys(known)) {
		// The list can miss a table that is being swapped by RENAME, or that the account may no longer use.
		if _, listed := slices.BinarySearch(names, name); !listed {
			err := known[name].look(ctx)
			if errors.Is(err, driver.ErrTableGone) {
				d.mu.Lock()
				delete(d.matched, name)
				d.mu.Unlock()
				continue
			} else if err != nil {
				return nil, err
			}
		}
		tables = append(tables, known[name])
	}
	return tables, nil
}

// Candidates returns the tables that the patterns match now, and those of exact names whether they exist or not.
func (d *Database) Candidates(ctx context.Context) ([]*Table, error) {
	matches, err := d.matches(ctx)
	return slices.Concat(d.exact, matches), err
}

// List returns the tables that exist now. One that cannot be read is among them, and fails when it is used.
func (d *Database) List(ctx context.Context) ([]*Table, error) {
	tables, err := d.Candidates(ctx)
	return slices.DeleteFunc(tables, func(t *Table) bool {
		justListed := t.pattern != "" && t.hasFit.Load()
		return !justListed && errors.Is(t.look(ctx), driver.ErrTableGone)
	}), err
}

// Of returns the tables that exist now of one mapping, and fails if it has none.
func (d *Database) Of(ctx context.Context, mapping string) (tables []*Table, _ error) {
	if !IsPattern(mapping) {
		table := d.table(mapping)
		return []*Table{table}, table.look(ctx)
	}
	matches, err := d.matches(ctx)
	if err != nil {
		return nil, err
	}
	none := fmt.Errorf("old table %s/%s: %w", d.options.Server, mapping,
		gone{settingErrorf("name", "no table in the database matches it; if they are on other servers only, list those under servers")})
	for _, table := range matches {
		if table.pattern != mapping {
			continue
		}
		if err := table.look(ctx); errors.Is(err, driver.ErrTableGone) {
			none = err
		} else {
			tables = append(tables, table)
		}
	}
	if len(tables) == 0 {
		return nil, none
	}
	return tables, nil
}

// Set is the old tables of several servers.
type Set []*Database

var _ driver.ForeignTables = Set(nil)

// List asks all servers at once.
func (s Set) List(ctx context.Context) ([]driver.ForeignTable, error) {
	return s.gather(ctx, (*Database).List)
}

// Candidates asks only the servers that have a pattern.
func (s Set) Candidates(ctx context.Context) ([]driver.ForeignTable, error) {
	return s.gather(ctx, (*Database).Candidates)
}

func (s Set) gather(ctx context.Context, ask func(*Database, context.Context) ([]*Table, error)) (all []driver.ForeignTable, _ error) {
	lists := make([][]*Table, len(s))
	var group errgroup.Group
	for i, d := range s {
		group.Go(func() error {
			tables, err := ask(d, ctx)
			if err == nil {
				lists[i] = tables
			}
			return err
		})
	}
	err := group.Wait()
	for _, table := range slices.Concat(lists...) {
		all = append(all, table)
	}
	return all, err
}

// Named finds a table by server/table.
func (s Set) Named(name string) (driver.ForeignTable, bool) {
	for _, d := range s {
		if own, found := strings.CutPrefix(name, d.options.Server+"/"); found {
			if table := d.table(own); table != nil {
				return table, true
			}
		}
	}
	return nil, false
}
