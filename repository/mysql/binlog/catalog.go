package binlog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// catalog holds the old tables' definitions as of the transaction that is being read.
//
// The log does not say what a definition has become, so the catalog adopts the server's present one. That is too new if
// the table was changed again further on in the log. So it is in doubt until all that was logged by then has been read.
type catalog struct {
	log      *Log
	database database
	tables   map[string]*table // by key
	// doubtUntil is where the log ended after a definition was last adopted. It is nil if none is in doubt.
	doubtUntil *offset
	// expected is the tables that may exist, but of which the position said nothing.
	expected map[string]string // names by key
	names    map[string]string // remembers mapped, with "" for no
	changed  bool              // since the last snapshot
	report   func(driver.TableEvent)
}

// table is a mapped table that exists at the catalog's place in the log.
type table struct {
	name string
	// definition is zero if the table is missing, has a problem, or is no table of events although a pattern matches it.
	definition oldtable.Definition
	mapping    string // under which the definition was made
	missing    bool   // it was gone by the time the server was asked
	problem    string // why the mapping does not fit
	doubt      doubt
	converter  *oldtable.Converter // made on first use
}

func (t *table) defined() bool { return t.definition != oldtable.Definition{} }

func (t *table) unfollowable() string { return cmp.Or(t.problem, t.definition.Unfollowable()) }

type doubt int

const (
	certain  doubt = iota
	unused         // the definition may be too new, which has done no harm so far
	reliedOn       // if it is too new, rows were misread or a change of their content went unseen
)

func newCatalog(l *Log, d database) *catalog {
	return &catalog{
		log: l, database: d, tables: map[string]*table{}, expected: map[string]string{}, names: map[string]string{},
		report: func(driver.TableEvent) {},
	}
}

func (c *catalog) key(name string) string {
	if c.database.foldsCase {
		return strings.ToLower(name)
	}
	return name
}

// mapped returns the mapping's name for a table of our database, or "" if it is no old table.
func (c *catalog) mapped(logged []byte) string {
	name, known := c.names[string(logged)]
	if !known {
		if len(c.names) > 10_000 {
			clear(c.names)
		}
		stored := string(logged)
		if c.database.lowersCase {
			stored = strings.ToLower(stored)
		}
		if own, ok := c.log.options.Database.Mapped(stored, c.database.foldsCase); ok {
			name = own
		}
		c.names[string(logged)] = name
	}
	return name
}

// spelled returns an old table's name as scans spell it, which goes into its events' ids.
func (c *catalog) spelled(name string) string {
	if name == "" {
		return ""
	}
	if t := c.tables[c.key(name)]; t != nil {
		return t.name
	}
	return cmp.Or(c.expected[c.key(name)], c.mapped([]byte(name)))
}

func (c *catalog) isMapped(name string) bool { return c.mapped([]byte(name)) != "" }

// expect notes the tables that the server has, or may have, and the catalog lacks.
func (c *catalog) expect(ctx context.Context) error {
	candidates, err := c.log.options.Database.Candidates(ctx)
	for _, candidate := range candidates {
		if name := candidate.Mapping().Name; c.tables[c.key(name)] == nil {
			c.expected[c.key(name)] = name
		}
	}
	return err
}

// checkMappings asks again whether a table can be followed, if its mapping has changed since it was defined.
func (c *catalog) checkMappings(ctx context.Context) error {
	for _, key := range slices.Sorted(maps.Keys(c.tables)) {
		t := c.tables[key]
		if t.mapping == c.log.options.Database.MappingOf(t.name) {
			continue
		}
		present, err := newCatalog(c.log, c.database).define(ctx, t.name)
		if err != nil {
			return err
		}
		if t.mapping = present.mapping; present.missing || present.unfollowable() == t.unfollowable() {
			continue
		}
		c.tell(driver.Gap, t.name, "its mapping was changed, and with it whether the log shows all of its changes")
		if _, err := c.adopt(ctx, t.name); err != nil {
			return err
		}
	}
	return nil
}

// defineAll fills an empty catalog.
func (c *catalog) defineAll(ctx context.Context) error {
	if err := c.expect(ctx); err != nil {
		return err
	}
	return c.admitExpected(ctx)
}

// admitExpected adopts the expected tables that the log has not accounted for.
func (c *catalog) admitExpected(ctx context.Context) error {
	if len(c.expected) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Values(c.expected)) {
		t, err := c.define(ctx, name)
		if err != nil {
			return err
		}
		if t.missing {
			delete(c.tables, c.key(name))
		} else if t.defined() {
			c.tell(driver.Rewritten, t.name, reasonUnseen)
		}
	}
	return c.extendDoubt(ctx)
}

// adopt takes a table's present definition.
func (c *catalog) adopt(ctx context.Context, name string) (*table, error) {
	t, err := c.define(ctx, name)
	if err != nil {
		return nil, err
	}
	return t, c.extendDoubt(ctx)
}

func (c *catalog) define(ctx context.Context, name string) (_ *table, err error) {
	t := &table{name: name, mapping: c.log.options.Database.MappingOf(name), doubt: unused}
	t.definition, err = c.log.options.Database.Define(ctx, name)
	_, isUnfit := errors.AsType[*oldtable.SettingError](err)
	switch {
	case errors.Is(err, driver.ErrTableGone):
		t.missing = !errors.Is(err, oldtable.ErrNoEvents)
	case isUnfit, errors.Is(err, oldtable.ErrNoEvents), mysql.IsError(err, errTableDenied):
		t.problem = err.Error()
	case err != nil:
		return nil, err
	}
	c.tables[c.key(name)], c.changed = t, true
	delete(c.expected, c.key(name))
	return t, nil
}

func (c *catalog) extendDoubt(ctx context.Context) error {
	end, err := c.log.end(ctx)
	c.doubtUntil = &end.offset
	return err
}

// passed ends the doubt once the log has been read far enough.
func (c *catalog) passed(at offset) {
	if c.doubtUntil == nil || !at.reached(*c.doubtUntil) {
		return
	}
	for _, t := range c.tables {
		t.doubt = certain
	}
	c.doubtUntil, c.changed = nil, true
}

// rely notes that something has been concluded from a table's definition.
func (c *catalog) rely(t *table) {
	if t.doubt == unused {
		t.doubt, c.changed = reliedOn, true
	}
}

// tell reports an event of a table, or of any if the name is empty.
func (c *catalog) tell(kind driver.TableEventKind, name, reason string) {
	if name != "" {
		name = c.log.Server() + "/" + name
	}
	c.report(driver.TableEvent{Kind: kind, Table: name, Reason: reason})
}
