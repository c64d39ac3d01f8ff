package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Vanished returns what tells the fates of the old tables' rows.
func (w *Worker) Vanished() *vanished.Tables {
	return &vanished.Tables{Mapped: w.Tables, Known: w.KnownTables, Control: w.Control.Table()}
}

// comparesOldTables reports whether the old tables are what Cassandra's copies are checked against.
func (v *verification) comparesOldTables() bool {
	return v.FencingToken.Source == composite.Old && v.FencingToken.Target == composite.New && !v.ofPods()
}

// purgedIn returns the purged history among the scanned entries of a range.
func (v *verification) purgedIn(ctx context.Context, r job.Range, entries []driver.Entry) (map[events.Key]bool, error) {
	if !v.comparesOldTables() || r.Side != composite.New || r.Lookups {
		return nil, nil
	}
	rows := make([]*driver.Row, len(entries))
	for i, entry := range entries {
		rows[i] = entry.Row
	}
	return v.vanished.Purged(ctx, rows)
}

// sourceWithHistory returns the source, with the purged rows too, since those can be corrected like any other.
func (v *verification) sourceWithHistory() driver.ReadWriter {
	if v.comparesOldTables() {
		return v.vanished.WithHistory(v.Stores[composite.Old], v.Stores[composite.New])
	}
	return v.Stores[v.FencingToken.Source]
}

// judgeCopies returns the fates of the old rows that Cassandra's histories have and the source lacks. A copy that is history
// is put in the place of its row, so that it is no difference, and its lookups are checked against it.
func (v *verification) judgeCopies(ctx context.Context, sources rowSet) (map[events.Key]vanished.Fate, error) {
	if !v.comparesOldTables() {
		return nil, nil
	}
	copies := rowSet{}
	for in, rows := range sources {
		for key, row := range rows {
			if row == nil {
				copies.want(list{composite.New, in.Partition}, key)
			}
		}
	}
	if err := v.readAll(ctx, copies); err != nil {
		return nil, err
	}
	var foreign []*driver.Row
	for _, rows := range copies {
		for _, row := range rows {
			if row != nil && row.Foreign() {
				foreign = append(foreign, row)
			}
		}
	}
	fates, err := v.vanished.Judge(ctx, foreign)
	for _, row := range foreign {
		fate := fates[row.Key]
		cameBack := fate.Current != nil && fate.Current.Key == row.Key
		mayBeAnothersCopy := v.options.Shared && !fate.Exists && !fate.Named
		if fate.Purged || cameBack || mayBeAnothersCopy {
			sources[list{composite.Old, driver.History(row.Key.UserID)}][row.Key] = row
		} else if !fate.Exists && len(fate.Origins) == 0 { // no table is known to have deleted it
			delete(fates, row.Key)
		}
	}
	return fates, err
}

// judgeOrphans returns the keys of the purged rows of which only lookups are intact, and puts those in the place of the rows.
// They are the last copies. It must follow judgeCopies, whose fates it takes.
func (v *verification) judgeOrphans(ctx context.Context, sources, held rowSet, fates map[events.Key]vanished.Fate) (map[events.Key]bool, error) {
	if !v.comparesOldTables() {
		return nil, nil
	}
	history := func(key events.Key) list { return list{composite.Old, driver.History(key.UserID)} }
	var orphans []*driver.Row
	for in, rows := range held {
		for key, row := range rows {
			_, judged := fates[key]
			if in.side == composite.New && !in.IsHistory() && row != nil && !judged && sources[history(key)][key] == nil {
				orphans = append(orphans, row)
			}
		}
	}
	purged, err := v.vanished.Purged(ctx, orphans)
	if err != nil {
		return nil, err
	}
	for _, row := range orphans {
		if !purged[row.Key] || !row.Foreign() {
			continue
		}
		switch halfHidden, err := v.Kept.Has(ctx, row.Key); {
		case err != nil:
			return nil, err
		case halfHidden:
			delete(purged, row.Key)
		default:
			sources[history(row.Key)][row.Key] = row
		}
	}
	return purged, nil
}

// isDeleted reports whether the difference is a copy of an old row that was deleted.
func (d difference) isDeleted() bool { return d.fate != nil && !d.fate.Exists }

// isOutdated reports whether the difference is a copy of an old row that has changed, and is still an event.
func (d difference) isOutdated() bool { return d.fate != nil && d.fate.Current != nil }

// keep stores the copies that a repair is about to remove, unless they are surely outdated. A row with the same key and another
// time may be a new one, as after a TRUNCATE.
func (v *verification) keep(ctx context.Context, differences []difference) error {
	if v.options.Prune {
		return nil
	}
	copies := map[events.Key]vanished.Copy{}
	for _, d := range differences {
		isUpdated := d.isOutdated() && d.fate.Current.Key.Time == d.entry.Key.Time
		if d.fate != nil && !isUpdated && d.entry.Foreign() && !v.ofPods() {
			copies[d.entry.Key] = vanished.Copy{Row: *d.entry.Row, Hidden: time.Now().UTC(), Replaced: d.fate.Exists}
		}
	}
	return v.vanished.Keep(ctx, v.Kept, slices.Collect(maps.Values(copies)), v.schema.Retention)
}

// keepHidden turns a copy that a serving pod lacks into one that a returning pod must lose, if it was hidden meanwhile.
// A copy that a serving pod has is left alone: its row may have come back since it was kept.
func (v *verification) keepHidden(ctx context.Context, d *difference) error {
	if d.kind != Missing || d.in != v.FencingToken.Source || !d.right.Foreign() {
		return nil
	}
	kept, err := v.Kept.Has(ctx, d.right.Key)
	if !kept {
		return err
	}
	// A pod that has the row in its history has only lost a lookup.
	if own, err := v.get(ctx, list{d.in, driver.History(d.right.Key.UserID)}, d.right.Key); own != nil || err != nil {
		return err
	}
	d.kind, d.fate = Extra, &vanished.Fate{}
	d.in = v.FencingToken.Target
	d.entry.Row = d.right
	return nil
}

func (w *Worker) mayHaveKept(state phase.State) bool {
	return w.Tables != nil && w.Kept.Table != nil && state.Rung > phase.MySQL && !state.Retired
}

// showAgain puts back the kept copies that purged_after has come to cover.
func (w *Worker) showAgain(ctx context.Context, state phase.State) (int64, error) {
	if !w.mayHaveKept(state) {
		return 0, nil
	}
	asOf, err := w.stamp(ctx, state)
	if err != nil {
		return 0, err
	}
	return w.Vanished().ShowAgain(ctx, w.Kept, stamped{w.Stores[composite.New], asOf}, w.Schema(state))
}

// EachKept visits the copies that are hidden. It leaves out those whose rows came back and were copied again.
func (w *Worker) EachKept(ctx context.Context, state phase.State, visit func(vanished.Copy) error) error {
	return w.Kept.Each(ctx, w.Schema(state).Cutoff(time.Now()), func(copies []vanished.Copy) error {
		for _, c := range copies {
			served, err := w.Stores[composite.New].Read(ctx, driver.History(c.Key.UserID), driver.Only(c.Key))
			if err == nil && len(served.Rows) == 0 {
				err = visit(c)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Purge is a number of deleted rows that look like a purge: they are older than every row that their table has left.
type Purge struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
	// Days is the age of the youngest, rounded down.
	Days int64 `json:"days"`
}

const (
	day = 24 * time.Hour
	// fewestPurged keeps a deletion of a table's first row or two from looking like a purge.
	fewestPurged = 3
)

func (p Purge) String() string {
	return fmt.Sprintf("%s has lost its %d oldest rows: if that is a purge, add `purged_after: %dd` to its mapping, and they stay served", p.Table, p.Rows, p.Days)
}

// purgeFinder picks the purges out of the deleted rows of one verification.
type purgeFinder struct {
	oldest map[string]int64 // by table, the time of the oldest row that the scan met
	found  map[string]Purge
}

func newPurgeFinder(ranges []job.Range, checkpoints []job.Checkpoint) *purgeFinder {
	f := &purgeFinder{oldest: map[string]int64{}, found: map[string]Purge{}}
	for i, r := range ranges {
		if !r.Foreign {
			continue
		}
		if _, seen := f.oldest[r.Name()]; !seen {
			f.oldest[r.Name()] = math.MaxInt64
		}
		if oldest := checkpoints[i].Oldest; oldest != nil {
			f.oldest[r.Name()] = min(f.oldest[r.Name()], *oldest)
		}
	}
	return f
}

// add takes a deleted row. If that may come from several tables, it counts for the one with the oldest rows.
func (f *purgeFinder) add(key events.Key, origins []string) {
	origins = slices.DeleteFunc(slices.Clone(origins), func(name string) bool { _, scanned := f.oldest[name]; return !scanned })
	days := int64(time.Since(time.UnixMicro(key.Time)) / day)
	if len(origins) == 0 || days < 1 {
		return
	}
	table := slices.MinFunc(origins, func(a, b string) int { return cmp.Compare(f.oldest[a], f.oldest[b]) })
	if key.Time < f.oldest[table] {
		before := f.found[table]
		f.found[table] = Purge{table, before.Rows + 1, min(days, cmp.Or(before.Days, days))}
	}
}

func (f *purgeFinder) purges() (purges []Purge) {
	for _, table := range slices.Sorted(maps.Keys(f.found)) {
		if f.found[table].Rows >= fewestPurged {
			purges = append(purges, f.found[table])
		}
	}
	return purges
}

var purgesAddress = family.Purges.Row("")

// savePurges keeps the purges for the status to show.
func (w *Worker) savePurges(ctx context.Context, purges []Purge) error {
	for _, purge := range purges {
		value, err := document.Encode(purge)
		if err != nil {
			return err
		}
		if err := w.Control.Table().Set(ctx, purgesAddress, []driver.Cell{{Field: purge.Table, Value: value}}, family.Purges.TTL); err != nil {
			return err
		}
	}
	return nil
}

// PurgeAdvice returns the purges that the verifier has seen lately in tables that have no purged_after, and whether a repair
// would show kept rows again.
func (w *Worker) PurgeAdvice(ctx context.Context, state phase.State) (undeclared []Purge, repairIsDue bool, err error) {
	if !w.mayHaveKept(state) {
		return nil, false, nil
	}
	seen, err := document.LoadAll[Purge](ctx, w.Control.Table(), purgesAddress)
	if err != nil {
		return nil, false, err
	}
	for _, d := range seen {
		if table, mapped := w.Tables.Named(d.Field); mapped && table.Traits().PurgedAfter == 0 {
			undeclared = append(undeclared, d.Value)
		}
	}
	repairIsDue, err = w.Vanished().IsDueToShow(ctx, w.Kept)
	return undeclared, repairIsDue, err
}
