// Package repository stores events and answers for a user's history and for lookups.
//
// It builds versions, corrections, paging and retention on any back end that implements package driver.
package repository

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/repository/driver"
)

// Schema names the indexes and the retention. Every writer of a store must use the same one.
type Schema = driver.Schema

// Index is a lookup by the value of one attribute.
type Index = driver.Index

// Repository writes and reads events. Its methods are safe for concurrent use, by any number of processes.
type Repository struct {
	store  driver.ReadWriter
	notes  corrections.Locator
	writer *corrections.Writer
	schema atomic.Pointer[Schema]
}

// New returns a repository on store. It keeps its notes of corrections in notes, which all writers of the store must
// share. A process that writes should also run Maintain, or call Sweep when it has finished.
func New(store driver.ReadWriter, notes driver.Table, schema Schema) *Repository {
	return NewWithNotes(store, corrections.Fixed(notes), schema)
}

// NewWithNotes is New for Crossfade's own commands, whose notes move from one table to another during a migration.
func NewWithNotes(store driver.ReadWriter, notes corrections.Locator, schema Schema) *Repository {
	r := &Repository{store: store, notes: notes}
	r.writer = corrections.NewWriter(store, notes, r.Schema)
	r.SetSchema(schema)
	return r
}

// Maintain finishes the corrections that writes have left, until ctx ends. It reports failures and goes on.
func (r *Repository) Maintain(ctx context.Context, report func(error)) {
	r.writer.Maintain(ctx, report)
}

// Sweep finishes, once, the corrections that have left an earlier version visible. After an error they are still noted.
func (r *Repository) Sweep(ctx context.Context) error { return r.writer.Sweep(ctx) }

// Hiding returns a store whose reads leave out the corrected rows of users' own tables.
func (r *Repository) Hiding(store driver.ReadWriter) driver.ReadWriter {
	return r.notes.Current().Hiding(store)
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
	if err := r.writer.Put(ctx, schema, rows); err != nil {
		return err
	}
	return r.writer.Settle(ctx, batch)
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
			return Page{}, fmt.Errorf("%s does not cover older events: %w", index, ErrIndexNotBuilt)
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

// Errors that callers can test for. Any other error means that the store failed for now: a write may or may not
// have happened, and repeating it is safe.
var (
	// ErrInvalid marks a request that can never succeed: a bad event, cursor or range.
	ErrInvalid = driver.ErrInvalid
	// ErrUnknownIndex marks a lookup in an index that is not configured.
	ErrUnknownIndex = errors.New("unknown index")
	// ErrIndexNotBuilt marks a lookup in an index that does not cover older events yet.
	ErrIndexNotBuilt = errors.New("index is not built yet")
	// ErrNotInitialised marks a store whose tables do not exist.
	ErrNotInitialised = driver.ErrNotInitialised
	// ErrDamaged marks a read that met a row which was altered after it was stored.
	ErrDamaged = driver.ErrDamaged
	// ErrNewerFormat marks data that a later release wrote.
	ErrNewerFormat = driver.ErrNewerFormat
)
