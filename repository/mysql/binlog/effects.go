package binlog

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

const (
	reasonUnseen  = "the table has rows that were not followed"
	reasonTwice   = "the table was changed twice before the first change was read, so its definition in between is unknown"
	reasonMissing = "the table was gone before its definition could be read"
)

// apply follows the effects of one statement.
func (c *catalog) apply(ctx context.Context, effects []effect) error {
	replaced := map[string]*table{} // by key
	for _, e := range effects {
		for _, name := range c.subjects(e) {
			old := c.tables[c.key(name)]
			redefines := e.kind != emptied && e.kind != filled && e.kind != maybeCreated && e.kind != granted
			if redefines && old != nil && old.doubt == reliedOn {
				c.tell(driver.Gap, old.name, reasonTwice)
			}
			var err error
			switch e.kind {
			case created, maybeCreated:
				err = c.create(ctx, name, old, e.kind)
			case arrived:
				err = c.arrive(ctx, name, replaced[c.key(name)])
			case removed:
				if old != nil {
					c.drop(old, "the table was dropped or renamed")
					replaced[c.key(name)], c.changed = old, true
					delete(c.tables, c.key(name))
				}
				delete(c.expected, c.key(name))
			case emptied:
				c.drop(old, "the table or a partition was truncated, dropped or replaced")
			case filled:
				if old != nil && old.defined() {
					c.tell(driver.Rewritten, old.name, "a partition or a tablespace with rows was put into the table")
				}
			case extended, populated, altered:
				err = c.alter(ctx, name, old, e.kind)
			case granted:
				err = c.arrive(ctx, name, nil)
			case obscured:
				_, err = c.adopt(ctx, name)
			}
			if err != nil {
				return err
			}
		}
		if e.kind == written || e.kind == obscured {
			c.tell(driver.Gap, c.spelled(e.table), e.reason)
		}
	}
	return nil
}

// subjects returns the names of the tables whose place in the catalog an effect may change.
func (c *catalog) subjects(e effect) (names []string) {
	switch {
	case e.kind == written:
	case e.table != "":
		names = append(names, c.spelled(e.table))
	default:
		for _, key := range slices.Sorted(maps.Keys(c.tables)) {
			if t := c.tables[key]; e.kind != granted || t.problem != "" {
				names = append(names, t.name)
			}
		}
	}
	return names
}

func (c *catalog) drop(t *table, reason string) {
	if t != nil && (t.defined() || t.missing || t.problem != "") {
		c.tell(driver.Dropped, t.name, reason)
	}
}

func (c *catalog) create(ctx context.Context, name string, old *table, kind effectKind) error {
	if kind == maybeCreated && old != nil {
		return nil
	}
	if _, isExpected := c.expected[c.key(name)]; kind == maybeCreated && isExpected {
		return c.arrive(ctx, name, nil)
	}
	_, err := c.adopt(ctx, name)
	return err
}

// arrive adopts a table that has rows already, possibly in place of another.
func (c *catalog) arrive(ctx context.Context, name string, replaced *table) error {
	t, err := c.adopt(ctx, name)
	if err != nil || !t.defined() {
		return err
	}
	c.tell(driver.Rewritten, name, reasonUnseen)
	if replaced != nil && replaced.defined() {
		if kind, reason := c.compare(replaced, t); reason != "" && kind == driver.Gap {
			c.tell(kind, name, reason)
		}
	}
	return nil
}

func (c *catalog) alter(ctx context.Context, name string, old *table, kind effectKind) error {
	if old == nil || !old.defined() {
		return c.arrive(ctx, name, nil)
	}
	t, err := c.adopt(ctx, name)
	if err != nil {
		return err
	}
	event, reason := c.compare(old, t)
	if reason != "" {
		c.tell(event, name, reason)
	}
	// A later ALTER may have restored the definition, or taken a new column's default away, but left the values.
	if kind == altered || kind == populated && reason == "" {
		c.rely(t)
	}
	return nil
}

// compare says what a new definition means for a table's events. The reason is empty if they stay the same.
func (c *catalog) compare(before, after *table) (_ driver.TableEventKind, reason string) {
	switch {
	case after.missing:
		return driver.Gap, reasonMissing
	case !after.defined():
		return driver.Gap, "the table was altered, and its mapping no longer fits it"
	case before.unfollowable() != "" && after.unfollowable() == "":
		return driver.Gap, "until the table was altered, the log omitted some of its changes"
	}
	switch difference, reason := c.log.options.Database.Compare(after.name, before.definition, after.definition); difference {
	case oldtable.SameEvents:
		return driver.Gap, ""
	case oldtable.OtherContent:
		return driver.Rewritten, "the table was altered: " + reason
	default:
		return driver.Gap, "the table was altered: " + reason
	}
}

// convertible returns the table, with its converter, of rows that were logged with a table map. It returns nil if they
// yield no changes.
func (c *catalog) convertible(ctx context.Context, name string, logged *replication.TableMapEvent) (_ *table, err error) {
	if c.tables[c.key(name)] == nil {
		if err := c.arrive(ctx, c.spelled(name), nil); err != nil {
			return nil, err
		}
	}
	t := c.tables[c.key(name)]
	c.rely(t)
	if t.missing {
		c.tell(driver.Gap, t.name, reasonMissing)
	}
	if !t.defined() {
		return nil, nil
	}
	if t.converter == nil {
		t.converter, err = c.log.options.Database.Converter(t.name, t.definition)
	}
	if err == nil {
		err = t.converter.Check(logged)
	}
	mismatch, isMismatch := errors.AsType[*oldtable.Mismatch](err)
	if !isMismatch {
		return t, err
	}
	if t.unfollowable() != "" {
		return nil, nil
	}
	return nil, c.skip(ctx, t, mismatch)
}

// skip reports that rows of a table cannot be converted.
func (c *catalog) skip(ctx context.Context, t *table, why *oldtable.Mismatch) (err error) {
	c.tell(driver.Gap, t.name, why.Reason)
	if why.OtherDefinition && t.doubt == certain && c.tables[c.key(t.name)] == t { // it was altered without a trace in the log
		_, err = c.adopt(ctx, t.name)
	}
	return err
}
