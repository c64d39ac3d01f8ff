package repository

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// shortHistory is how many of a user's newest rows a write reads.
	shortHistory    = 500
	readConcurrency = 32
	// readPatience bounds the time that one write spends reading. What is left then goes to the backlog.
	readPatience = 2 * time.Second
	// deferFor is how long writes do without reading after one has waited in vain, unless the backlog is cleared sooner.
	deferFor = 10 * readPatience
)

// corrections holds Versions by user.
type corrections map[string]Versions

func (c corrections) add(userID, id string, version int64) {
	if c[userID] == nil {
		c[userID] = Versions{}
	}
	c[userID][id] = max(c[userID][id], version)
}

func (c corrections) addAll(userID string, versions Versions) {
	for id, version := range versions {
		c.add(userID, id, version)
	}
}

func (c corrections) hashes() (hashes []eventHash) {
	for userID, versions := range c {
		for id := range versions {
			hashes = append(hashes, hashEvent(userID, id))
		}
	}
	return hashes
}

// put stores the rows, with a marker for each first version of an event that has been corrected.
//
// The writer of a correction registers it and then reads the history. The writer of a first version stores it and then
// asks the register. So however they race, one of them sees the other. Asking beforehand too lets a row that is known
// to be late go out together with its marker.
func (r *Repository) put(ctx context.Context, schema Schema, rows []driver.Row) error {
	if len(rows) == 0 {
		return nil
	}
	firsts := make([]*driver.Row, 0, len(rows))
	for i := range rows {
		if rows[i].Key.Version == 1 {
			firsts = append(firsts, &rows[i])
		}
	}
	late, firsts, err := r.currentNotes().splitCorrected(ctx, firsts, time.Time{})
	if err != nil {
		return err
	}
	if len(late) > 0 {
		rows = append(markersOf(late), rows...)
	}
	if err := r.store.Put(ctx, schema.Batch(rows)); err != nil {
		return err
	}
	late, _, err = r.currentNotes().splitCorrected(ctx, firsts, time.Now())
	if err != nil || len(late) == 0 {
		return err
	}
	return r.store.Put(ctx, schema.Batch(markersOf(late)))
}

func markersOf(rows []*driver.Row) []driver.Row {
	markers := make([]driver.Row, len(rows))
	for i, row := range rows {
		markers[i] = markerOf(*row)
	}
	return markers
}

// settleWritten hides what the batch's corrections replace, as far as a few reads can tell, and notes the rest.
func (r *Repository) settleWritten(ctx context.Context, batch []events.Event) error {
	written, byUser := corrections{}, map[string][]events.Key{}
	for i := range batch {
		if e := &batch[i]; e.Version > 1 {
			written.add(e.UserID, e.ID, e.Version)
			byUser[e.UserID] = append(byUser[e.UserID], events.Key{Time: e.Time.UnixMicro(), ID: e.ID, UserID: e.UserID, Version: e.Version})
		}
	}
	if len(written) == 0 {
		return nil
	}
	notes := r.currentNotes()
	if err := notes.addCorrected(ctx, written.hashes()); err != nil {
		return err
	}
	var replaced []driver.Row
	urgent, routine := corrections{}, corrections{}
	glances := r.glanceAtAll(ctx, written, byUser)
	for userID, versions := range written {
		g, answered := glances[userID]
		if !answered {
			urgent.addAll(userID, versions)
			continue
		}
		replaced = append(replaced, g.replaced()...)
		for id, version := range versions {
			switch {
			case g.whole:
			case g.inOrder[id]:
				routine.add(userID, id, version)
			default:
				urgent.add(userID, id, version)
			}
		}
	}
	if len(urgent) > 0 {
		defer r.hasBacklog.Store(true)
	}
	if err := notes.urgent.add(ctx, urgent); err != nil {
		return err
	}
	if err := notes.routine.add(ctx, routine); err != nil {
		return err
	}
	return r.mark(ctx, notes, replaced)
}

// mark puts a marker beside each row. One that exists is written again, as a failed write may have left it in the
// history alone.
func (r *Repository) mark(ctx context.Context, notes *Notes, replaced []driver.Row) error {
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
	return r.store.Put(ctx, r.Schema().Batch(markers))
}

// glance is what a bounded number of reads has shown of a user's history.
type glance struct {
	findings
	whole bool
	// inOrder holds the events whose previous version was found and was not replaced before. Only a row with a
	// reused id can then be left in the rest of the history.
	inOrder map[string]bool
}

// glanceAtAll leaves out the users whose history could not be read in time.
func (r *Repository) glanceAtAll(ctx context.Context, written corrections, keys map[string][]events.Key) map[string]glance {
	if until := r.deferUntil.Load(); until != nil && time.Now().Before(*until) {
		return nil
	}
	// A deadline would count against the store's health, though it may only be the batch that is large.
	patient, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(readPatience, cancel).Stop()

	var mu sync.Mutex
	glances := map[string]glance{}
	var group errgroup.Group
	group.SetLimit(readConcurrency)
	for userID, versions := range written {
		if patient.Err() != nil {
			break
		}
		group.Go(func() error {
			start := time.Now()
			g, err := r.glanceAt(patient, userID, versions, keys[userID])
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				glances[userID] = g
			} else if time.Since(start) > readPatience/2 && ctx.Err() == nil {
				r.deferUntil.Store(new(time.Now().Add(deferFor)))
			}
			return nil
		})
	}
	_ = group.Wait()
	return glances
}

// glanceAt reads a user's newest rows and, if there are more, the rows at the time of each correction.
func (r *Repository) glanceAt(ctx context.Context, userID string, versions Versions, keys []events.Key) (glance, error) {
	g := glance{findings: newFindings(versions), inOrder: map[string]bool{}}
	newest := driver.Everything(shortHistory)
	newest.From.Time = r.Schema().Cutoff(time.Now())
	slice, err := r.store.Read(ctx, driver.History(userID), newest)
	if err != nil {
		return g, err
	}
	for i := range slice.Rows {
		g.add(&slice.Rows[i])
	}
	if g.whole = !slice.More; g.whole {
		return g, nil
	}
	reached := slice.Rows[len(slice.Rows)-1].Key
	keys = slices.DeleteFunc(keys, func(key events.Key) bool { return key.Time > reached.Time || key.Time < newest.From.Time })
	for _, key := range keys {
		slice, err := r.store.Read(ctx, driver.History(userID), driver.Range{From: key.Floor(), Before: ceiling(key), Limit: shortHistory})
		if err != nil {
			break // the backlog gets what is not found
		}
		for i := range slice.Rows {
			g.add(&slice.Rows[i])
		}
	}
	for key, row := range g.rows {
		if key.Version == versions[key.ID]-1 && !g.marked[markerOf(row).Key] {
			g.inOrder[key.ID] = true
		}
	}
	return g, nil
}
