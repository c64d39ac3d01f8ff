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
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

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

// PurgeAdvice returns the purges that a follower or the verifier has seen lately in tables that have no purged_after, and whether
// kept rows wait to be shown again.
func (w *Worker) PurgeAdvice(ctx context.Context, state phase.State) (undeclared []Purge, dueToShow bool, err error) {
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
	dueToShow, err = w.Vanished().IsDueToShow(ctx, w.Kept)
	return undeclared, dueToShow, err
}

// purgeWatch picks the purges out of the deletes that a follower applies to one table.
//
// A purge takes a table's oldest rows. The first page in key order stands in for those: it holds them if keys rise with
// time, and is otherwise a sample. A few other deletes lie before a sample's oldest row too, but only a small share.
type purgeWatch struct {
	oldest  int64 // the time of the page's oldest row
	sampled time.Time
	// purge and deleted count the deletes of one burst, whose last old one was made at last.
	purge   Purge
	deleted int64
	last    time.Time
}

const (
	sampleBytes = 128 << 10
	sampleFor   = 10 * time.Minute
	// burstPause ends a burst of deletes.
	burstPause = time.Minute
)

// add takes a batch's changes to a table that has no purged_after, and returns the purge that they add to, if any.
func (w *purgeWatch) add(ctx context.Context, table driver.ForeignTable, changes []driver.RowChange) []Purge {
	var deletes []driver.RowChange
	for _, c := range changes {
		if c.IsPurge(day) {
			deletes = append(deletes, c)
		}
	}
	if len(deletes) == 0 {
		return nil
	}
	tookOldest := slices.ContainsFunc(deletes, func(c driver.RowChange) bool { return c.Before.Key.Time <= w.oldest })
	if tookOldest || time.Since(w.sampled) > sampleFor {
		w.oldest, w.sampled = oldestLeft(ctx, table, deletes), time.Now()
	}
	if deletes[0].Time.Sub(w.last) > burstPause {
		w.purge, w.deleted, w.last = Purge{Table: table.Name()}, 0, deletes[0].Time
	}
	before := w.purge.Rows
	for _, c := range deletes {
		if w.deleted++; c.Before.Key.Time < w.oldest {
			days := int64(c.Time.Sub(time.UnixMicro(c.Before.Key.Time)) / day)
			w.purge.Rows++
			w.purge.Days, w.last = min(days, cmp.Or(w.purge.Days, days)), c.Time
		}
	}
	if w.purge.Rows == before || w.purge.Rows < fewestPurged || 2*w.purge.Rows < w.deleted {
		return nil
	}
	return []Purge{w.purge}
}

// oldestLeft returns the time of the oldest row on a table's first page, but for deleted ones that a replica still has.
// If that cannot be read, no row is older: advice is no reason to hold up the follower.
func oldestLeft(ctx context.Context, table driver.ForeignTable, deletes []driver.RowChange) int64 {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	spans, err := table.Split(ctx, 1)
	if err != nil || len(spans) == 0 {
		return math.MinInt64
	}
	spans[0].PageBytes = sampleBytes
	page, err := table.Scan(ctx, spans[0], nil)
	if err != nil {
		return math.MinInt64
	}
	deleted := make(map[events.Key]bool, len(deletes))
	for _, c := range deletes {
		deleted[c.Before.Key] = true
	}
	oldest := int64(math.MaxInt64)
	for _, entry := range page.Entries {
		if !deleted[entry.Key] {
			oldest = min(oldest, entry.Key.Time)
		}
	}
	if oldest == math.MaxInt64 && page.Next != nil {
		return math.MinInt64
	}
	return oldest
}
