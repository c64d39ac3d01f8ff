package reconcile

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/period"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// term is an entry that one store holds, or should hold.
type term struct {
	driver.Entry
	side composite.Side
	held bool
}

// eachTerm turns scanned entries into terms. Most are simply held by their store. An entry in the source's history instead
// says which entries both stores should hold. Purged history has no source, and says which lookups its own store should hold.
func (v *verification) eachTerm(ctx context.Context, r job.Range, entries []driver.Entry, visit func(term)) error {
	purged, err := v.purgedIn(ctx, r, entries)
	if err != nil {
		return err
	}
	source, target := v.FencingToken.Source, v.FencingToken.Target
	cutoff := v.checked.Cutoff(v.Started)
	var placed []driver.Entry
	for _, entry := range entries {
		switch {
		case entry.Key.Time < cutoff:
		case v.options.Shared && !entry.Foreign() && entry.Intact():
		case v.options.copies != nil && source == target && entry.Foreign():
		case r.Lookups:
			if slices.ContainsFunc(v.checked.Indexes, func(index driver.Index) bool { return index.Name == entry.Partition.Index }) {
				visit(term{entry, r.Side, true})
			}
		case purged[entry.Key] && entry.Intact():
			placed = v.checked.Place(placed[:0], entry.Row)
			for _, wanted := range placed[1:] {
				visit(term{wanted, target, false})
			}
		case r.Side != source && v.FollowUp != nil && v.FollowUp.Singly: // such a follow-up does not scan the lookups
			placed = v.checked.Place(placed[:0], entry.Row)
			for _, held := range placed {
				visit(term{held, r.Side, true})
			}
		case r.Side != source:
			visit(term{entry, r.Side, true})
		default:
			placed = v.checked.Place(placed[:0], entry.Row)
			for _, wanted := range placed {
				if !wanted.Partition.IsHistory() && !r.Foreign {
					visit(term{wanted, source, false})
				}
				if target != source && (target == composite.New || !entry.Foreign()) {
					visit(term{wanted, target, false})
				}
			}
		}
	}
	return nil
}

// isRecent reports whether an event is dated since the job began. Live traffic reaches one scan and not the other, which
// would fill the sketch, so those events are read from the stores one by one.
func (v *verification) isRecent(entry driver.Entry) bool {
	const longestRun = 30 * 24 * time.Hour
	return entry.Key.Time >= v.Started.UnixMicro() && entry.Key.Time < v.Started.Add(longestRun).UnixMicro() && !v.isLogged(entry)
}

// isLogged reports whether a log names the entry's row if it is new, so that the first scan can take it like any other.
func (v *verification) isLogged(entry driver.Entry) bool { return v.FollowsTables && entry.Foreign() }

// readsSingly reports whether an entry is read from the stores, and not fingerprinted.
func (v *verification) readsSingly(r job.Range, entry driver.Entry) bool {
	if v.FollowUp == nil {
		return v.isRecent(entry)
	}
	return v.FollowUp.Singly || r.TailRows > 0
}

// inScope returns the part of a window that this pass checks.
func (v *verification) inScope(r job.Range, w job.Window) job.Window {
	if v.FencingToken.Copies {
		w.Entries = slices.DeleteFunc(slices.Clone(w.Entries), func(e driver.Entry) bool { return !e.Foreign() })
	}
	if v.FollowUp == nil {
		return w
	}
	w.Rejected = nil // the first pass lists those
	if r.TailRows == 0 {
		w.Entries = slices.DeleteFunc(slices.Clone(w.Entries), func(e driver.Entry) bool { return !v.FollowUp.Periods.Contains(e.Key.Time) || v.isLogged(e) })
	}
	return w
}

// fingerprinter does the first scan of one range.
type fingerprinter struct {
	*verification
	job.Fingerprints
	part   job.Range
	sketch sketch
	hasher hasher
	// counting is a position in the log of an old table, from before its range was counted.
	counting logStarts

	live     int // entries of live traffic that have been checked
	changed  bool
	saved    time.Time
	replaced string // the sketch that the stored checkpoint may still name
}

func (v *verification) openFingerprinter(ctx context.Context, index int, from *job.Checkpoint) (handler job.Handler, err error) {
	f := &fingerprinter{verification: v, Fingerprints: from.Fingerprints, part: v.Ranges[index], sketch: newSketch(v.Ranges), saved: time.Now()}
	if f.part.Foreign && v.FollowUp == nil {
		if err := f.beginCount(ctx, from.Cursor != nil); err != nil {
			return handler, err
		}
	}
	return job.Handler{Handle: f.handle, Save: f.save}, v.loadSketch(ctx, f.sketch, f.Sketch)
}

func (v *verification) loadSketch(ctx context.Context, into sketch, name string) error {
	if name == "" {
		return nil
	}
	stored, err := v.Control.Table().Get(ctx, family.Sketches.Row(v.ID), name)
	if err != nil {
		return err
	}
	return into.merge(stored)
}

// liveSample is how many live entries the first pass checks in each range. Those are dated between the job's start and their scan.
const liveSample = 500

// sampleLive leaves the live traffic past liveSample to a follow-up: a pass that read all of it might never catch up.
// It cannot go unchecked, as a clock that is ahead may have dated an event that was there before the job began.
func (f *fingerprinter) sampleLive(all []driver.Entry) (entries []driver.Entry, live int, skipped period.Set) {
	now := time.Now().UnixMicro()
	entries = make([]driver.Entry, 0, len(all))
	live = f.live
	for _, entry := range all {
		if at := entry.Key.Time; f.FollowUp == nil && f.isRecent(entry) && at <= now {
			live++
			if live > liveSample {
				skipped = append(skipped, period.Period{at, at})
				continue
			}
		}
		entries = append(entries, entry)
	}
	skipped = f.Skipped.Union(skipped)
	if len(skipped) > 1 { // one period keeps a checkpoint small
		skipped = period.Set{{skipped[0][0], skipped[len(skipped)-1][1]}}
	}
	return entries, live, skipped
}

// isSourceEvent reports whether an entry of the range is an event in the source's history.
func (f *fingerprinter) isSourceEvent(key events.Key) bool {
	return f.part.Side == f.FencingToken.Source && !f.part.Lookups && !key.Marker
}

func (f *fingerprinter) handle(ctx context.Context, _ job.Range, w job.Window) (job.Counts, error) {
	w = f.inScope(f.part, w)
	counts, err := f.quarantine(ctx, w.Rejected)
	if err != nil {
		return job.Counts{}, err
	}
	if f.part.Foreign {
		if err := f.vanished.NoteCopied(ctx, f.part.Name(), w.Entries); err != nil {
			return job.Counts{}, err
		}
	}
	cutoff := f.checked.Cutoff(f.Started)
	for _, entry := range w.Entries {
		if f.part.Foreign && (f.Oldest == nil || entry.Key.Time < *f.Oldest) {
			f.Oldest = new(entry.Key.Time)
		}
		if entry.Key.Time >= cutoff && f.isSourceEvent(entry.Key) {
			counts.Read++
		}
	}
	entries, live, skipped := f.sampleLive(w.Entries)
	var suspects []suspect
	terms := make([]addend, 0, len(entries))
	err = f.eachTerm(ctx, f.part, entries, func(term term) {
		if f.readsSingly(f.part, term.Entry) {
			suspects = append(suspects, newSuspect(f.part, term))
		} else {
			terms = append(terms, f.hasher.addend(term))
		}
	})
	if err != nil {
		return job.Counts{}, err
	}
	corrected := map[string]corrections.Versions{}
	for _, entry := range entries {
		if entry.Key.Time < cutoff {
			continue
		}
		if !f.part.KeysOnly && !entry.Intact() {
			suspects = append(suspects, newSuspect(f.part, term{entry, f.part.Side, true}))
		}
		if key := entry.Key; f.isSourceEvent(key) && key.Version > 1 {
			if corrected[key.UserID] == nil {
				corrected[key.UserID] = corrections.Versions{}
			}
			corrected[key.UserID][key.ID] = key.Version
		}
	}
	unmarked, err := f.unmarked(ctx, corrected)
	if err != nil {
		return job.Counts{}, err
	}
	if err := f.keepDiffering(ctx, append(suspects, unmarked...)); err != nil {
		return job.Counts{}, err
	}
	// The fingerprinter changes only now, since a window that has failed is handled again.
	for _, term := range terms {
		f.sketch.add(term)
	}
	f.changed = f.changed || len(terms) > 0
	f.live, f.Skipped = live, skipped
	if !f.part.Foreign && !f.FencingToken.Copies { // an old table is its owner's to clear
		f.Erased += int64(len(w.Erased))
	}
	return counts, nil
}

// save gives each sketch a new name, so that a checkpoint always names the one that matches its cursor.
func (f *fingerprinter) save(ctx context.Context, c *job.Checkpoint) (bool, error) {
	const saveEvery = 3 * time.Second
	c.Fingerprints = f.Fingerprints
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
	table, at := f.Control.Table(), family.Sketches.Row(f.ID)
	name := rand.Text()
	if f.replaced != "" {
		if err := table.Remove(ctx, at, f.replaced); err != nil {
			return false, err
		}
	}
	if err := table.Set(ctx, at, []driver.Cell{{Field: name, Value: f.sketch.encode()}}, 0); err != nil {
		return false, err
	}
	f.replaced, f.Sketch = f.Sketch, name
	f.changed = false
	f.saved = time.Now()
	c.Fingerprints = f.Fingerprints
	return true, nil
}
