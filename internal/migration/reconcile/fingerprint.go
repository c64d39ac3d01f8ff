package reconcile

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// term is an entry that one store holds, or should hold.
type term struct {
	driver.Entry
	side composite.Side
	held bool
}

// eachTerm lists what scanned entries say about the stores.
func (v *verification) eachTerm(t task, entries []driver.Entry, visit func(term)) {
	source, target := v.FencingToken.Source, v.FencingToken.Target
	cutoff := v.checked.Cutoff(v.Started)
	var placed []driver.Entry
	for _, entry := range entries {
		switch {
		case entry.Key.Time < cutoff:
		case v.options.Shared && !entry.Foreign() && entry.Intact():
		case t.Lookups:
			if slices.ContainsFunc(v.checked.Indexes, func(index driver.Index) bool { return index.Name == entry.Partition.Index }) {
				visit(term{entry, t.Side, true})
			}
		case t.Side != source && v.FollowUp != nil && v.FollowUp.Singly: // which does not scan the lookups
			placed = v.checked.Place(placed[:0], entry.Row)
			for _, held := range placed {
				visit(term{held, t.Side, true})
			}
		case t.Side != source:
			visit(term{entry, t.Side, true})
		default:
			placed = v.checked.Place(placed[:0], entry.Row)
			for _, wanted := range placed {
				if !wanted.Partition.IsHistory() && !t.Foreign {
					visit(term{wanted, source, false})
				}
				if target != source && (target == composite.New || !entry.Foreign()) {
					visit(term{wanted, target, false})
				}
			}
		}
	}
}

// isRecent reports whether an event is dated since the job began. Live traffic reaches one scan and not the other, which
// would fill the sketch, so those events are read from the stores one by one.
func (v *verification) isRecent(key events.Key) bool {
	const longestRun = 30 * 24 * time.Hour
	return key.Time >= v.Started.UnixMicro() && key.Time < v.Started.Add(longestRun).UnixMicro()
}

// readsSingly reports whether an entry is read from the stores, and not fingerprinted.
func (v *verification) readsSingly(t task, key events.Key) bool {
	if v.FollowUp == nil {
		return v.isRecent(key)
	}
	return v.FollowUp.Singly || t.TailRows > 0
}

// inScope returns the part of a window that this pass checks.
func (v *verification) inScope(t task, w window) window {
	if v.FollowUp == nil {
		return w
	}
	w.rejected = nil // the first pass lists those
	if t.TailRows == 0 {
		w.entries = slices.DeleteFunc(slices.Clone(w.entries), func(e driver.Entry) bool { return !v.FollowUp.Periods.Contains(e.Key.Time) })
	}
	return w
}

// fingerprinter is the handler of the first scan.
type fingerprinter struct {
	*verification
	task   task
	sketch sketch
	hasher hasher

	live     int // entries of live traffic that have been checked
	skipped  control.Periods
	counted  int64
	changed  bool
	saved    time.Time
	replaced string // the sketch that the stored checkpoint may still name
}

func (v *verification) openFingerprinter(ctx context.Context, t task, c checkpoint) (_ handler, err error) {
	f := &fingerprinter{verification: v, task: t, sketch: newSketch(v.estimate()), saved: time.Now(), skipped: c.Skipped}
	if f.counted = c.Counted; t.Foreign && c.Cursor == nil && v.FollowUp == nil {
		if f.counted, err = f.count(ctx); err != nil {
			return nil, err
		}
	}
	return f, v.loadSketch(ctx, f.sketch, c)
}

func (f *fingerprinter) count(ctx context.Context) (int64, error) {
	table, err := driver.TableOf(f.Tables, f.task.Span)
	if err != nil {
		return 0, err
	}
	return table.Count(ctx, f.task.Span)
}

// checkCount catches paging that skips rows, which would hide them from the copy and from this scan alike.
// A scan may meet more rows than were counted before it, and fewer only if as few are there afterwards.
func (f *fingerprinter) checkCount(ctx context.Context, scanned int64) error {
	if scanned >= f.counted {
		return nil
	}
	after, err := f.count(ctx)
	if err == nil && scanned < after {
		err = fmt.Errorf("%w: its scan met %d rows, but the server counts %d before and %d after", errRestart, scanned, f.counted, after)
	}
	return err
}

func (v *verification) loadSketch(ctx context.Context, into sketch, c checkpoint) error {
	if c.Sketch == "" {
		return nil
	}
	stored, err := v.Control.Table().Get(ctx, v.address(sketchesFamily), c.Sketch)
	if err != nil {
		return err
	}
	return into.merge(stored)
}

// liveSample is how many entries of a span the first pass reads that are dated between the job's start and their scan.
const liveSample = 500

// sampleLive leaves the live traffic past liveSample to a follow-up: a pass that read all of it might never catch up.
// It cannot go unchecked, as a clock that is ahead may have dated an event that was there before the job began.
func (f *fingerprinter) sampleLive(all []driver.Entry) (entries []driver.Entry, live int, skipped control.Periods) {
	now := time.Now().UnixMicro()
	entries, live = make([]driver.Entry, 0, len(all)), f.live
	for _, entry := range all {
		if at := entry.Key.Time; f.FollowUp == nil && f.isRecent(entry.Key) && at <= now {
			if live++; live > liveSample {
				skipped = append(skipped, control.Period{at, at})
				continue
			}
		}
		entries = append(entries, entry)
	}
	if skipped = f.skipped.Union(skipped); len(skipped) > 1 { // one period keeps a checkpoint small
		skipped = control.Periods{{skipped[0][0], skipped[len(skipped)-1][1]}}
	}
	return entries, live, skipped
}

// isSourceEvent reports whether an entry of the span is an event in the source's history.
func (f *fingerprinter) isSourceEvent(key events.Key) bool {
	return f.task.Side == f.FencingToken.Source && !f.task.Lookups && !key.Marker
}

func (f *fingerprinter) handle(ctx context.Context, w window) (Counts, error) {
	w = f.inScope(f.task, w)
	counts, err := f.quarantine(ctx, w.rejected)
	if err != nil {
		return Counts{}, err
	}
	cutoff := f.checked.Cutoff(f.Started)
	for _, entry := range w.entries {
		if entry.Key.Time >= cutoff && f.isSourceEvent(entry.Key) {
			counts.Read++
		}
	}
	entries, live, skipped := f.sampleLive(w.entries)
	type weighed struct {
		hash uint64
		held bool
	}
	var suspects []suspect
	terms := make([]weighed, 0, len(entries))
	f.eachTerm(f.task, entries, func(term term) {
		if f.readsSingly(f.task, term.Key) {
			suspects = append(suspects, newSuspect(f.task, term))
		} else {
			terms = append(terms, weighed{f.hasher.hash(term.side, term.Entry), term.held})
		}
	})
	corrected := map[string]repository.Versions{}
	for _, entry := range entries {
		if entry.Key.Time < cutoff {
			continue
		}
		if !f.task.KeysOnly && !entry.Intact() {
			suspects = append(suspects, newSuspect(f.task, term{entry, f.task.Side, true}))
		}
		if key := entry.Key; f.isSourceEvent(key) && key.Version > 1 {
			if corrected[key.UserID] == nil {
				corrected[key.UserID] = repository.Versions{}
			}
			corrected[key.UserID][key.ID] = key.Version
		}
	}
	unmarked, err := f.unmarked(ctx, corrected)
	if err != nil {
		return Counts{}, err
	}
	if err := f.keepLasting(ctx, append(suspects, unmarked...)); err != nil {
		return Counts{}, err
	}
	// Last, as a window that failed comes again.
	for _, term := range terms {
		f.sketch.add(term.hash, term.held)
	}
	f.changed = f.changed || len(terms) > 0
	f.live, f.skipped = live, skipped
	return counts, nil
}

// save gives each sketch a new name, so that a checkpoint always names the one that matches its cursor.
func (f *fingerprinter) save(ctx context.Context, c *checkpoint) (bool, error) {
	const saveEvery = 3 * time.Second
	c.Counted, c.Skipped = f.counted, f.skipped
	if c.Done {
		if err := f.checkCount(ctx, c.Scanned); err != nil {
			return false, err
		}
	}
	if !f.changed {
		return true, nil
	}
	if !c.Done && time.Since(f.saved) < saveEvery {
		return false, nil
	}
	table, at, name := f.Control.Table(), f.address(sketchesFamily), rand.Text()
	if f.replaced != "" {
		if err := table.Remove(ctx, at, f.replaced); err != nil {
			return false, err
		}
	}
	if err := table.Set(ctx, at, []driver.Cell{{Field: name, Value: f.sketch.encode()}}, 0); err != nil {
		return false, err
	}
	f.replaced, c.Sketch, f.changed, f.saved = c.Sketch, name, false, time.Now()
	return true, nil
}
