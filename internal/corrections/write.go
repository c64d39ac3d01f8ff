package corrections

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// shortHistory is how many of a user's newest rows a write reads.
	shortHistory    = 500
	readConcurrency = 32
	// readTimeout bounds the time that one write spends reading. What is left then goes to the backlog.
	readTimeout = 2 * time.Second
	// skipReadsFor is how long writes skip their reads after one has timed out, unless the backlog is cleared sooner.
	skipReadsFor = 10 * readTimeout
)

// Writer stores rows together with the markers that corrections need. Its methods are safe for concurrent use.
type Writer struct {
	store  driver.ReadWriter
	notes  Locator
	schema func() driver.Schema

	skipReadsUntil atomic.Pointer[time.Time] // set when the store has stopped answering reads
	hasBacklog     atomic.Bool               // whether a write has left urgent work since the last Sweep
}

// NewWriter returns a writer. Its process should run Maintain, or call Sweep when it has finished.
func NewWriter(store driver.ReadWriter, notes Locator, schema func() driver.Schema) *Writer {
	return &Writer{store: store, notes: notes, schema: schema}
}

// byUser holds corrections by the id of their user.
type byUser map[string]Versions

func (c byUser) add(userID, id string, version int64) {
	if c[userID] == nil {
		c[userID] = Versions{}
	}
	c[userID][id] = max(c[userID][id], version)
}

func (c byUser) hashes() (hashes []eventHash) {
	for userID, versions := range c {
		for id := range versions {
			hashes = append(hashes, hashEvent(userID, id))
		}
	}
	return hashes
}

// Put stores the rows, with a marker for each first version of an event that has been corrected.
//
// The writer of a correction registers it and then reads the history. The writer of a first version stores it and then
// asks the register. So however they race, one of them sees the other. Put also asks the register first, so that a row
// which is already known to be late is stored together with its marker.
func (w *Writer) Put(ctx context.Context, schema driver.Schema, rows []driver.Row) error {
	if len(rows) == 0 {
		return nil
	}
	firsts := make([]*driver.Row, 0, len(rows))
	for i := range rows {
		if rows[i].Key.Version == 1 {
			firsts = append(firsts, &rows[i])
		}
	}
	late, firsts, err := w.notes.Current().splitCorrected(ctx, firsts, time.Time{})
	if err != nil {
		return err
	}
	if len(late) > 0 {
		rows = append(markersOf(late), rows...)
	}
	if err := w.store.Put(ctx, schema.Batch(rows)); err != nil {
		return err
	}
	late, _, err = w.notes.Current().splitCorrected(ctx, firsts, time.Now())
	if err != nil || len(late) == 0 {
		return err
	}
	return w.store.Put(ctx, schema.Batch(markersOf(late)))
}

func markersOf(rows []*driver.Row) []driver.Row {
	markers := make([]driver.Row, len(rows))
	for i, row := range rows {
		markers[i] = markerOf(*row)
	}
	return markers
}

// Settle follows Put. It hides the rows that the batch's corrections replace, as far as a few reads find them, and
// leaves the rest to the backlogs.
func (w *Writer) Settle(ctx context.Context, batch []events.Event) error {
	written := byUser{}
	keys := map[string][]events.Key{}
	for i := range batch {
		if e := &batch[i]; e.Version > 1 {
			written.add(e.UserID, e.ID, e.Version)
			keys[e.UserID] = append(keys[e.UserID], events.Key{Time: e.Time.UnixMicro(), ID: e.ID, UserID: e.UserID, Version: e.Version})
		}
	}
	if len(written) == 0 {
		return nil
	}
	notes := w.notes.Current()
	if err := notes.addCorrected(ctx, written.hashes()); err != nil {
		return err
	}
	var replaced []driver.Row
	urgent, routine := byUser{}, byUser{}
	samples := w.sampleAll(ctx, written, keys)
	for userID, versions := range written {
		found, answered := samples[userID]
		if !answered {
			urgent[userID] = versions
			continue
		}
		replaced = append(replaced, found.replaced()...)
		if found.whole {
			continue
		}
		for id, version := range versions {
			if found.inOrder[id] {
				routine.add(userID, id, version)
			} else {
				urgent.add(userID, id, version)
			}
		}
	}
	if len(urgent) > 0 {
		defer w.hasBacklog.Store(true)
	}
	if err := notes.urgent.add(ctx, urgent); err != nil {
		return err
	}
	if err := notes.routine.add(ctx, routine); err != nil {
		return err
	}
	return w.mark(ctx, notes, replaced)
}

// mark puts a marker beside each row. An existing marker is written again, because a failed write may have stored it
// in the history but not in the indexes.
func (w *Writer) mark(ctx context.Context, notes *Notes, replaced []driver.Row) error {
	var markers []driver.Row
	var foreign []eventHash
	for _, row := range replaced {
		if row.Foreign() {
			foreign = append(foreign, hashEvent(row.Key.UserID, row.Key.ID))
		}
		markers = append(markers, markerOf(row))
	}
	if err := notes.foreign.add(ctx, foreign, original); err != nil || len(markers) == 0 {
		return err
	}
	return w.store.Put(ctx, w.schema().Batch(markers))
}

// sample is what a bounded number of reads has shown of a user's history.
type sample struct {
	findings
	whole bool // the reads covered the whole history
	// inOrder holds the events whose previous version was found and was not replaced before. Only a row with a
	// reused id can then be left in the rest of the history.
	inOrder map[string]bool
}

// sampleAll leaves out the users whose history could not be read in time.
func (w *Writer) sampleAll(ctx context.Context, written byUser, keys map[string][]events.Key) map[string]sample {
	if until := w.skipReadsUntil.Load(); until != nil && time.Now().Before(*until) {
		return nil
	}
	// Cancel rather than set a deadline, which would count against the store's health when the batch is merely large.
	readCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(readTimeout, cancel).Stop()

	var mu sync.Mutex
	samples := map[string]sample{}
	var group errgroup.Group
	group.SetLimit(readConcurrency)
	for userID, versions := range written {
		if readCtx.Err() != nil {
			break
		}
		group.Go(func() error {
			start := time.Now()
			found, err := w.sampleHistory(readCtx, userID, versions, keys[userID])
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				samples[userID] = found
			} else if time.Since(start) > readTimeout/2 && ctx.Err() == nil {
				w.skipReadsUntil.Store(new(time.Now().Add(skipReadsFor)))
			}
			return nil
		})
	}
	_ = group.Wait()
	return samples
}

// sampleHistory reads a user's newest rows and, if there are more, the rows at the time of each correction.
func (w *Writer) sampleHistory(ctx context.Context, userID string, versions Versions, keys []events.Key) (sample, error) {
	found := sample{findings: newFindings(versions), inOrder: map[string]bool{}}
	newest := driver.Everything(shortHistory)
	newest.From.Time = w.schema().Cutoff(time.Now())
	slice, err := w.store.Read(ctx, driver.History(userID), newest)
	if err != nil {
		return found, err
	}
	for i := range slice.Rows {
		found.add(&slice.Rows[i])
	}
	found.whole = !slice.More
	if found.whole {
		return found, nil
	}
	reached := slice.Rows[len(slice.Rows)-1].Key
	keys = slices.DeleteFunc(keys, func(key events.Key) bool { return key.Time > reached.Time || key.Time < newest.From.Time })
	for _, key := range keys {
		slice, err := w.store.Read(ctx, driver.History(userID), driver.Range{From: key.Floor(), Before: key.Ceiling(), Limit: shortHistory})
		if err != nil {
			break // the backlog gets what is not found
		}
		for i := range slice.Rows {
			found.add(&slice.Rows[i])
		}
	}
	for key, row := range found.rows {
		if key.Version == versions[key.ID]-1 && !found.marked[markerOf(row).Key] {
			found.inOrder[key.ID] = true
		}
	}
	return found, nil
}
