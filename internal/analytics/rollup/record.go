package rollup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Recording is a request to store a config's rollups in the catalog.
type Recording struct {
	Rollups []config.Rollup
	State   phase.State
	// DropOthers stops the rollups that the config does not name.
	DropOthers bool
	// Empty says that the site has no events yet and no writers, so that there is nothing to build.
	Empty bool
}

// IsEmpty reports whether a store has no events.
func IsEmpty(ctx context.Context, store driver.Store) (bool, error) {
	spans, err := store.Split(ctx, 1)
	for _, span := range spans {
		if page, err := store.Scan(ctx, span, nil); err != nil || len(page.Entries) > 0 || page.Next != nil {
			return false, err
		}
	}
	return err == nil, err
}

// Record stores the rollups in the catalog, and says what changed.
func (rec Recording) Record(ctx context.Context, table driver.Table) (changes []string, err error) {
	err = updateCatalog(ctx, table, func(c *catalog) error {
		now := driver.Steady(time.Now()).Unix()
		if len(c.Rollups) == 0 {
			c.Purges = &purges{Before: minTime}
		}
		followed := rec.followSite(c, now)
		changes = rec.followConfig(c, now)
		if len(changes) == 0 && (!followed || len(c.Rollups) == 0) {
			return document.ErrUnchanged
		}
		return nil
	})
	return changes, err
}

// followSite builds every rollup again if the old tables have changed, or the retention is longer.
func (rec Recording) followSite(c *catalog, now int64) (changed bool) {
	tables := c.Tables
	if !rec.State.Retired {
		tables = nil
		for _, part := range rec.State.Parts(phase.Table) {
			tables = append(tables, part.Key())
		}
	}
	retention := int64(rec.State.Layout.Retention / time.Second)
	raised := c.Retention != 0 && (retention == 0 || retention > c.Retention)
	lostTable := slices.ContainsFunc(c.Tables, func(table string) bool { return !slices.Contains(tables, table) })
	for i := range c.Rollups {
		r := &c.Rollups[i]
		r.Recount = r.Recount || lostTable
		switch {
		case raised && rec.State.Rung == phase.Cassandra: // the stored events keep their old TTL
			r.Guard = now
			if r.GuardLag == 0 || r.GuardLag > c.Retention {
				r.GuardLag = c.Retention
			}
		case raised:
			r.Guard = max(r.Guard, now-c.Retention)
		}
		if raised || !slices.Equal(tables, c.Tables) {
			r.rebuild()
		}
	}
	changed = retention != c.Retention || !slices.Equal(tables, c.Tables)
	c.Tables = tables
	c.Retention = retention
	return changed
}

func (rec Recording) followConfig(c *catalog, now int64) (changes []string) {
	wanted := map[string]definition{}
	for _, configured := range rec.Rollups {
		m := definition{configured.Name, configured.Index, configured.Value, configured.Type}
		var ts tiers
		for _, t := range configured.Tiers {
			ts = append(ts, tier{int64(time.Duration(t.Step) / time.Second), int64(time.Duration(t.Retention) / time.Second)})
		}
		wanted[m.Name] = m
		i := slices.IndexFunc(c.Rollups, func(r rollup) bool { return r.definition == m })
		switch {
		case i < 0:
			c.Rollups = append(c.Rollups, rollup{definition: m, ID: m.id(), Tiers: ts, Scanning: !rec.Empty, Guard: minTime})
		case c.Rollups[i].Dropped || !slices.Equal(c.Rollups[i].Tiers, ts):
			r := &c.Rollups[i]
			if c.Retention != 0 && !slices.Equal(r.Tiers, ts) { // a new tier cannot be built from events that have expired
				r.Guard = max(r.Guard, now-c.Retention)
			}
			r.Dropped = false
			r.Tiers = ts
			r.rebuild()
		default:
			continue
		}
		changes = append(changes, fmt.Sprintf("recorded rollup %s: the trackers build it from history", m.Name))
	}
	for i, r := range c.Rollups {
		if m, named := wanted[r.Name]; !r.Dropped && m != r.definition && (named || rec.DropOthers) {
			c.Rollups[i].Dropped = true
			changes = append(changes, fmt.Sprintf("stopped rollup %s as it was before: its buckets stay, and are served again if those settings come back", r.Name))
		}
	}
	return changes
}

// Rebuild has the named rollup built from history again, or every rollup if name is empty. It goes on answering
// meanwhile. Unlike the builds that the trackers begin, it drops purged rows that Cassandra has no copy of. On a site that
// has lost MySQL before its rollups had all moved, it gives up the move and builds them all.
func (r *Reader) Rebuild(ctx context.Context, name string) error {
	return updateCatalog(ctx, r.table(), func(c *catalog) error {
		if _, err := c.named(name); err != nil && name != "" {
			return err
		}
		switch {
		case len(c.Rollups) == 0:
			return document.ErrUnchanged
		case c.Moving && r.tables.MySQL == nil:
			c.giveUpMove()
		default:
			c.rebuildServing(name, true)
		}
		return nil
	})
}

// Invalidate starts a new build of every rollup, during which they refuse queries. Users see why after "because".
func Invalidate(ctx context.Context, table driver.Table, why string) error {
	return updateCatalog(ctx, table, func(c *catalog) error {
		if len(c.Rollups) == 0 {
			return document.ErrUnchanged
		}
		c.invalidate(why)
		return nil
	})
}
