// Package repository stores events and answers for a user's history and for lookups.
//
// It builds versions, corrections, paging and retention on any back end that implements package driver.
package repository

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Schema names the indexes and the retention. Every writer of a store must use the same one.
type Schema = driver.Schema

// Index is a lookup by the value of one attribute.
type Index = driver.Index

// Repository writes and reads events. Its methods are safe for concurrent use, by any number of processes.
type Repository struct {
	store  driver.ReadWriter
	notes  func() (current, former *Notes)
	schema atomic.Pointer[Schema]

	deferUntil atomic.Pointer[time.Time] // until when writes do not read, as the store has stopped answering
	hasBacklog atomic.Bool               // whether a write has left urgent work since the last Sweep
}

// New returns a repository on store. It keeps its notes of corrections in notes, which all writers of the store must
// share. A process that writes should also run Maintain, or call Sweep when it has finished.
func New(store driver.ReadWriter, notes driver.Table, schema Schema) *Repository {
	fixed := NewNotes(notes)
	return NewWithNotes(store, func() (current, former *Notes) { return fixed, nil }, schema)
}

// NewWithNotes is New for notes that move from one table to another. The function returns those in use now, and those
// that other writers may have used until lately, or nil. Maintain and Sweep take over from the latter.
func NewWithNotes(store driver.ReadWriter, notes func() (current, former *Notes), schema Schema) *Repository {
	r := &Repository{store: store, notes: notes}
	r.SetSchema(schema)
	return r
}

// currentNotes is asked at each use, since the notes may move while a slow write is under way.
func (r *Repository) currentNotes() *Notes {
	notes, _ := r.notes()
	return notes
}

// Hiding is Notes.Hiding, with the notes that are in use now.
func (r *Repository) Hiding(store driver.ReadWriter) driver.ReadWriter {
	return r.currentNotes().Hiding(store)
}

// Schema returns the schema in force.
func (r *Repository) Schema() Schema { return *r.schema.Load() }

// SetSchema changes the schema for later calls. It does not index the events that are already stored.
func (r *Repository) SetSchema(schema Schema) { r.schema.Store(&schema) }

// Write stores the events, apart from those that have already expired. If one is invalid, it stores none and
// returns ErrInvalid. After any other error some may be stored, and the call should be repeated.
func (r *Repository) Write(ctx context.Context, batch []events.Event) error {
	schema := r.Schema()
	cutoff := schema.Cutoff(time.Now())
	rows := make([]driver.Row, 0, len(batch))
	for i := range batch {
		event := &batch[i]
		if err := event.Validate(); err != nil {
			return fmt.Errorf("%w: event %d: %w", ErrInvalid, i, err)
		}
		if event.Time.UnixMicro() >= cutoff {
			rows = append(rows, driver.NewRow(event))
		}
	}
	if err := r.put(ctx, schema, rows); err != nil {
		return err
	}
	return r.settleWritten(ctx, batch)
}

// History returns a page of a user's events.
func (r *Repository) History(ctx context.Context, userID string, q Query) (Page, error) {
	if userID == "" || len(userID) > events.MaxIDBytes {
		return Page{}, fmt.Errorf("%w: a user id takes 1 to %d bytes", ErrInvalid, events.MaxIDBytes)
	}
	return r.page(ctx, driver.History(userID), q)
}

// Lookup returns a page of the events that have value in the index.
func (r *Repository) Lookup(ctx context.Context, index, value string, q Query) (Page, error) {
	indexes := r.Schema().Indexes
	for _, known := range indexes {
		switch {
		case known.Name != index:
		case known.Building:
			return Page{}, fmt.Errorf("%w: %s does not cover older events until `migrator backfill` has built it", ErrIndexNotBuilt, index)
		case value == "":
			return Page{}, fmt.Errorf("%w: the value to look up is empty", ErrInvalid)
		default:
			return r.page(ctx, driver.Lookup(index, value), q)
		}
	}
	names := make([]string, len(indexes))
	for i, known := range indexes {
		names[i] = known.Name
	}
	return Page{}, fmt.Errorf("%w %q: the configured indexes are %v", ErrUnknownIndex, index, names)
}
