package vanished

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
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

	mu     sync.Mutex
	last   rule
	loaded time.Time
	// traits holds the answers of mapped, which are nil for a name that no mapping covers.
	traits map[string]*driver.ForeignTraits
}

// copiedTable is what is remembered of a table, since neither it nor its mapping may be there to ask later.
type copiedTable struct {
	// Before is a whole hour, such that every row that was copied is dated before it.
	Before   int64  `json:"before"`
	IDColumn bool   `json:"id_column,omitempty"`
	Type     string `json:"type,omitempty"`
	// Dropped, if not nil, is what Before was when the table last lost rows by DROP, TRUNCATE or RENAME.
	Dropped *int64 `json:"dropped,omitempty"`
}

var copiedAddress = family.CopiedTables.Row("")

// NoteCopied must be told of a table's rows before they are copied.
func (t *Tables) NoteCopied(ctx context.Context, name string, rows []driver.Entry) error {
	traits, covered := t.mapped(name)
	if !covered {
		return nil
	}
	next := copiedTable{Before: math.MinInt64, IDColumn: traits.IDColumn, Type: traits.Type}
	for _, row := range rows {
		next.Before = max(next.Before, hourOf(row.Key.Time)+time.Hour.Microseconds())
	}
	d, err := document.Load[copiedTable](ctx, t.Control, copiedAddress, name)
	if err != nil {
		return err
	}
	return d.Update(ctx, func(stored *copiedTable) error {
		if d.Exists() {
			next.Before, next.Dropped = max(next.Before, stored.Before), stored.Dropped
			if next == *stored {
				return document.ErrUnchanged
			}
		}
		*stored = next
		return nil
	})
}

// NoteDropped makes history of the rows that a table has just lost whole, or with a partition.
func (t *Tables) NoteDropped(ctx context.Context, name string) error {
	d, err := document.Load[copiedTable](ctx, t.Control, copiedAddress, name)
	if err != nil || !d.Exists() {
		return err
	}
	return d.Update(ctx, func(stored *copiedTable) error {
		stored.Dropped = new(stored.Before)
		return nil
	})
}

func hourOf(micros int64) int64 { return time.UnixMicro(micros).Truncate(time.Hour).UnixMicro() }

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

// loadRule asks which tables exist now, and which did before.
func (t *Tables) loadRule(ctx context.Context) (rule, error) {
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
	dropped := map[string]int64{}
	for _, d := range copied {
		if d.Value.Dropped != nil {
			dropped[d.Field] = *d.Value.Dropped
		}
		traits := driver.ForeignTraits{IDColumn: d.Value.IDColumn, Type: d.Value.Type}
		r.byName[d.Field] = origin{ForeignTraits: traits, name: d.Field, copied: true, droppedBefore: d.Value.Before}
	}
	for name, o := range r.byName {
		if traits, covered := t.mapped(name); covered {
			o.ForeignTraits = traits
			r.byName[name] = o
		}
	}
	if t.Mapped != nil {
		existing, err := t.Mapped.List(ctx)
		if err != nil {
			return r, err
		}
		for _, table := range existing {
			name := table.Name()
			before, hasDropped := dropped[name]
			if !hasDropped {
				before = math.MinInt64
			}
			r.byName[name] = origin{ForeignTraits: table.Traits(), name: name, table: table, copied: r.byName[name].copied, droppedBefore: before}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.byName)) {
		if o := r.byName[name]; o.IDColumn {
			r.withIDs = append(r.withIDs, o)
		}
	}
	return r, nil
}

// recentRule may be a second old. That will do for whatever hides nothing. With no mapping, the rule never changes.
func (t *Tables) recentRule(ctx context.Context) (rule, error) {
	t.mu.Lock()
	last, loaded := t.last, t.loaded
	t.mu.Unlock()
	if time.Since(loaded) < time.Second || (t.Mapped == nil && !loaded.IsZero()) {
		return last, nil
	}
	loaded = time.Now()
	r, err := t.loadRule(ctx)
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.last, t.loaded = r, loaded
	}
	return r, err
}

// Fate is what has become of the row that a copy was made from.
type Fate struct {
	// Exists is set if a table still has the row. Current is then its event, unless it is rejected or filtered out.
	Exists  bool
	Current *driver.Row
	// Purged is set if the row has vanished, and its copy is history. Otherwise a row that has vanished was deleted,
	// unless it has no Origins. Then nothing is known of it.
	Purged bool
	// Origins names the tables that the copy may have been made from. Named is set if its id says which.
	Origins []string
	Named   bool
}

// Judge returns the fates of some copies, as the primary servers show them now.
func (t *Tables) Judge(ctx context.Context, copies []*driver.Row) (map[events.Key]Fate, error) {
	if len(copies) == 0 {
		return nil, nil
	}
	r, err := t.loadRule(ctx)
	if err != nil {
		return nil, err
	}
	return r.judge(ctx, copies, time.Now())
}

// judge asks each table once about all the copies that may be its own.
func (r rule) judge(ctx context.Context, copies []*driver.Row, now time.Time) (map[events.Key]Fate, error) {
	fates := make(map[events.Key]Fate, len(copies))
	toAsk := map[string][]events.Key{}
	for _, row := range copies {
		if _, repeated := fates[row.Key]; repeated {
			continue
		}
		origins, named := r.originsOf(row)
		fate := Fate{Purged: r.isHistory(row, now), Named: named}
		for _, o := range origins {
			if named || o.canHave(row.Type) {
				fate.Origins = append(fate.Origins, o.name)
			}
			if o.table != nil {
				toAsk[o.name] = append(toAsk[o.name], row.Key)
			}
		}
		fates[row.Key] = fate
	}
	for name, keys := range toAsk {
		held, err := r.byName[name].table.Holds(ctx, keys)
		dropped := errors.Is(err, driver.ErrTableGone) // since the rule was loaded
		if err != nil && !dropped {
			return nil, err
		}
		for _, key := range keys {
			fate := fates[key]
			if current, holds := held[key]; holds {
				fate.noteHolder(key, current)
			} else if dropped && !fate.Exists {
				fate.Purged = true
			}
			fates[key] = fate
		}
	}
	return fates, nil
}

// noteHolder takes in that a table has a row with the copy's id.
func (f *Fate) noteHolder(copied events.Key, current *driver.Row) {
	hasMoved := current == nil || current.Key.Time != copied.Time
	if hasMoved && f.Purged && len(f.Origins) != 1 { // it may be another table's row, as when each month counts its ids from 1
		return
	}
	if f.Current == nil || (current != nil && current.Key == copied) {
		f.Current = current
	}
	f.Exists, f.Purged = true, false
}

// Purged returns the keys of those rows that are history. It asks the tables only about copies that are old enough.
func (t *Tables) Purged(ctx context.Context, rows []*driver.Row) (map[events.Key]bool, error) {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row *driver.Row) bool { return !row.Foreign() })
	if len(rows) == 0 {
		return nil, nil
	}
	r, err := t.recentRule(ctx)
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

// Horizon returns the Unix microsecond from which on Cassandra has no purged row. It is math.MinInt64 if it has none at all.
func (t *Tables) Horizon(ctx context.Context) (int64, error) {
	r, err := t.recentRule(ctx)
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
	return driver.Merge(r.Limit, present, history), err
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
