package vanished

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Tables asks a site's old tables about copies. Its methods are safe for concurrent use.
type Tables struct {
	// Mapped is nil if the config has no mapping.
	Mapped driver.ForeignTables
	// Known names every table that a job has planned to copy.
	Known func(context.Context) ([]string, error)
	// Control is the control table.
	Control driver.Table

	mu sync.Mutex
	// listed and records hold the last results of loadRule and loadRecords.
	listed, records cachedRule
	// traits holds the answers of mapped, which are nil for a name that no mapping covers.
	traits map[string]*driver.ForeignTraits
}

// mapped asks for each name once, since naming a table that is gone makes the next listing look for it on its server.
func (t *Tables) mapped(name string) (none driver.ForeignTraits, covered bool) {
	if t.Mapped == nil {
		return none, false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	traits, asked := t.traits[name]
	if !asked {
		if table, covered := t.Mapped.Named(name); covered {
			traits = new(table.Traits())
		}
		if t.traits == nil || len(t.traits) >= maxNames {
			t.traits = map[string]*driver.ForeignTraits{}
		}
		t.traits[name] = traits
	}
	if traits == nil {
		return none, false
	}
	return *traits, true
}

// maxNames bounds the names that are remembered, since an id from a column may look as if it named a table.
const maxNames = 100_000

// loadRecords returns the rule as if every table were gone. It lists none, so it holds up no follower while another server is down.
func (t *Tables) loadRecords(ctx context.Context) (rule, error) {
	r := rule{byName: map[string]origin{}, mapped: t.mapped}
	known, err := t.Known(ctx)
	if err != nil {
		return r, err
	}
	for _, name := range known {
		r.byName[name] = origin{name: name, copied: true, droppedBefore: math.MaxInt64}
	}
	copied, err := document.LoadAll[copiedTable](ctx, t.Control, copiedAddress)
	if err != nil {
		return r, err
	}
	r.copied = make(map[string]copiedTable, len(copied))
	for _, d := range copied {
		r.copied[d.Field] = d.Value
		traits := driver.ForeignTraits{IDColumn: d.Value.IDColumn, Type: d.Value.Type}
		r.byName[d.Field] = origin{ForeignTraits: traits, name: d.Field, copied: true, droppedBefore: d.Value.Before}
	}
	for name, o := range r.byName {
		if traits, covered := t.mapped(name); covered {
			o.ForeignTraits = traits
			r.byName[name] = o
		}
	}
	r.findIDColumns()
	return r, nil
}

// loadRule asks which tables exist now, and which did before.
func (t *Tables) loadRule(ctx context.Context) (rule, error) {
	r, err := t.loadRecords(ctx)
	if err != nil || t.Mapped == nil {
		return r, err
	}
	existing, err := t.Mapped.List(ctx)
	for _, table := range existing {
		name := table.Name()
		r.byName[name] = origin{ForeignTraits: table.Traits(), name: name, table: table, copied: r.byName[name].copied, droppedBefore: r.copied[name].droppedBefore()}
	}
	r.findIDColumns()
	return r, err
}

// findIDColumns derives withIDs from byName.
func (r *rule) findIDColumns() {
	r.withIDs = nil
	for _, name := range slices.Sorted(maps.Keys(r.byName)) {
		if o := r.byName[name]; o.IDColumn {
			r.withIDs = append(r.withIDs, o)
		}
	}
}

type cachedRule struct {
	rule
	loaded time.Time
}

// recent returns a rule that may be a second old. That will do for whatever hides nothing. With no mapping, it never changes.
func (t *Tables) recent(ctx context.Context, cache *cachedRule, load func(context.Context) (rule, error)) (rule, error) {
	t.mu.Lock()
	last := *cache
	t.mu.Unlock()
	if time.Since(last.loaded) < time.Second || (t.Mapped == nil && !last.loaded.IsZero()) {
		return last.rule, nil
	}
	loaded := time.Now()
	r, err := load(ctx)
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		*cache = cachedRule{r, loaded}
	}
	return r, err
}

// Purged returns the keys of those rows that are history. It asks the tables only about copies that are old enough.
func (t *Tables) Purged(ctx context.Context, rows []*driver.Row) (map[events.Key]bool, error) {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row *driver.Row) bool { return !row.Foreign() })
	if len(rows) == 0 {
		return nil, nil
	}
	r, err := t.recent(ctx, &t.listed, t.loadRule)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	fates, err := r.judge(ctx, slices.DeleteFunc(rows, func(row *driver.Row) bool { return !r.isHistory(row, now) }), now)
	purged := make(map[events.Key]bool, len(fates))
	for key, fate := range fates {
		if fate.Purged {
			purged[key] = true
		}
	}
	return purged, err
}

// MayHaveHistory returns a test of whether a purge, or a drop that was followed, may have left history at a row's time and table.
// It may be a second old.
func (t *Tables) MayHaveHistory(ctx context.Context) (func(*driver.Row) bool, error) {
	r, err := t.recent(ctx, &t.records, t.loadRecords)
	now := time.Now()
	return func(row *driver.Row) bool {
		origins, _ := r.originsOf(row)
		return slices.ContainsFunc(origins, func(o origin) bool {
			o.droppedBefore = r.copied[o.name].droppedBefore()
			return row.Key.Time < o.horizon(now)
		})
	}, err
}

// Horizon returns the Unix microsecond from which on Cassandra has no purged row. It is math.MinInt64 if it has none at all.
func (t *Tables) Horizon(ctx context.Context) (int64, error) {
	r, err := t.recent(ctx, &t.listed, t.loadRule)
	before, now := int64(math.MinInt64), time.Now()
	for _, o := range r.byName {
		if o.copied {
			before = max(before, o.horizon(now))
		}
	}
	return before, err
}

// WithHistory returns a store that reads as MySQL would if no row had been purged from it.
func (t *Tables) WithHistory(mysql, cassandra driver.ReadWriter) driver.ReadWriter {
	return withHistory{mysql, cassandra, t}
}

type withHistory struct {
	driver.ReadWriter
	cassandra driver.ReadWriter
	tables    *Tables
}

// Read asks MySQL first, so that a row which is purged meanwhile is found twice, and not missed.
func (h withHistory) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	present, err := h.ReadWriter.Read(ctx, partition, r)
	if err != nil {
		return present, err
	}
	horizon, err := h.tables.Horizon(ctx)
	if err != nil {
		return present, err
	}
	if horizon <= r.Before.Time {
		r.Before = events.Key{Time: horizon}
	}
	if present.More {
		r.From = present.Rows[len(present.Rows)-1].Key
	}
	if r.From.Compare(r.Before) >= 0 {
		return present, nil
	}
	history, err := h.readHistory(ctx, partition, r, present.Rows)
	if err != nil {
		return driver.Slice{}, err
	}
	return driver.Merge(r.Limit, present, history), nil
}

// readHistory reads Cassandra until it has met some purged rows, or the range ends.
func (h withHistory) readHistory(ctx context.Context, partition driver.Partition, r driver.Range, present []driver.Row) (driver.Slice, error) {
	newestFirst := func(row driver.Row, key events.Key) int { return key.Compare(row.Key) }
	for {
		copies, err := h.cassandra.Read(ctx, partition, r)
		if err != nil || len(copies.Rows) == 0 {
			return driver.Slice{}, err
		}
		r.Before = copies.Rows[len(copies.Rows)-1].Key
		var absent []*driver.Row
		for i, row := range copies.Rows {
			if _, found := slices.BinarySearchFunc(present, row.Key, newestFirst); !found {
				absent = append(absent, &copies.Rows[i])
			}
		}
		purged, err := h.tables.Purged(ctx, absent)
		copies.Rows = slices.DeleteFunc(copies.Rows, func(row driver.Row) bool { return !purged[row.Key] })
		if err != nil || len(copies.Rows) > 0 || !copies.More {
			return copies, err
		}
	}
}
