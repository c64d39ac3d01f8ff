package reconcile

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

// term is an entry that one store holds, or should hold.
type term struct {
	repository.Entry
	side composite.Side
	held bool
}

// eachTerm lists what scanned entries say about the stores.
func (v *verification) eachTerm(t task, entries []repository.Entry, visit func(term)) {
	source, target := v.Warrant.Source, v.Warrant.Target
	cutoff := v.checked.Cutoff(v.Started)
	var placed []repository.Entry
	for _, entry := range entries {
		switch {
		case entry.Key.Time < cutoff:
		case v.options.Shared && !entry.Foreign() && entry.Intact():
		case t.Lookups:
			if slices.ContainsFunc(v.checked.Indexes, func(index repository.Index) bool { return index.Name == entry.Partition.Index }) {
				visit(term{entry, t.Side, true})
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

// fingerprinter is the handler of the first scan.
type fingerprinter struct {
	*verification
	task   task
	sketch sketch
	hasher hasher

	live     int // entries of live traffic that have been checked
	counted  int64
	changed  bool
	saved    time.Time
	replaced string // the sketch that the stored checkpoint may still name
}

func (v *verification) openFingerprinter(ctx context.Context, t task, c checkpoint) (_ handler, err error) {
	f := &fingerprinter{verification: v, task: t, sketch: newSketch(v.estimate()), saved: time.Now()}
	if f.counted = c.Counted; t.Foreign && c.Cursor == nil {
		if f.counted, err = f.count(ctx); err != nil {
			return nil, err
		}
	}
	return f, v.loadSketch(ctx, f.sketch, c)
}

func (f *fingerprinter) count(ctx context.Context) (int64, error) {
	table, err := repository.TableOf(f.Tables, f.task.Span)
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

// liveSample is how many entries of a span are checked that are dated between the job's start and their scan.
const liveSample = 500

// sampleLive leaves out the live traffic past liveSample: a run that read all of it might never catch up.
func (f *fingerprinter) sampleLive(all []repository.Entry) (entries []repository.Entry, live int) {
	now := time.Now().UnixMicro()
	entries, live = make([]repository.Entry, 0, len(all)), f.live
	for _, entry := range all {
		if f.isRecent(entry.Key) && entry.Key.Time <= now {
			if live++; live > liveSample {
				continue
			}
		}
		entries = append(entries, entry)
	}
	return entries, live
}

func (f *fingerprinter) handle(ctx context.Context, w window) (Counts, error) {
	counts, err := f.quarantine(ctx, w.rejected)
	if err != nil {
		return Counts{}, err
	}
	entries, live := f.sampleLive(w.entries)
	type weighed struct {
		hash uint64
		held bool
	}
	var suspects []suspect
	terms := make([]weighed, 0, len(entries))
	f.eachTerm(f.task, entries, func(term term) {
		if f.isRecent(term.Key) {
			suspects = append(suspects, newSuspect(f.task, term))
		} else {
			terms = append(terms, weighed{f.hasher.hash(term.side, term.Entry), term.held})
		}
	})
	corrected := map[string]repository.Versions{}
	cutoff := f.checked.Cutoff(f.Started)
	for _, entry := range entries {
		if entry.Key.Time < cutoff {
			continue
		}
		if !f.task.KeysOnly && !entry.Intact() {
			suspects = append(suspects, newSuspect(f.task, term{entry, f.task.Side, true}))
		}
		if key := entry.Key; f.task.Side == f.Warrant.Source && !f.task.Lookups && !key.Marker {
			if counts.Read++; key.Version > 1 {
				if corrected[key.UserID] == nil {
					corrected[key.UserID] = repository.Versions{}
				}
				corrected[key.UserID][key.ID] = key.Version
			}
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
	f.changed, f.live = f.changed || len(terms) > 0, live
	return counts, nil
}

// save gives each sketch a new name, so that a checkpoint always names the one that matches its cursor.
func (f *fingerprinter) save(ctx context.Context, c *checkpoint) (bool, error) {
	const saveEvery = 3 * time.Second
	if c.Counted = f.counted; c.Done {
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
	if err := table.Set(ctx, at, []repository.Cell{{Field: name, Value: f.sketch.encode()}}, 0); err != nil {
		return false, err
	}
	f.replaced, c.Sketch, f.changed, f.saved = c.Sketch, name, false, time.Now()
	return true, nil
}
