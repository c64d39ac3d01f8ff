package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/internal/rollup"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

// markedSides returns the stores for jobs, whose writes the rollups hear of. Each can do all that a job asks of its kind.
func (s *Site) markedSides() (sides [2]repository.Store) {
	marker := &rollup.Marker{Table: s.Control.CurrentTable}
	if s.copyTarget != nil {
		marker.Table = func() repository.Table { return s.copyTarget }
	}
	for side, store := range s.Sides {
		if store == nil {
			continue
		}
		marked := markedStore{repository.Own(store), s, composite.Side(side), marker}
		sides[side] = marked
		if own, ok := marked.Store.(repository.OwnStore); ok {
			whole := markedOwnStore{marked, own, own}
			if sides[side] = whole; len(s.OldTables) > 0 && composite.Side(side) == composite.Old {
				sides[side] = repository.Union{OwnStore: whole, Tables: s.OldTables}
			}
		}
	}
	return sides
}

type markedStore struct {
	repository.Store
	site   *Site
	side   composite.Side
	marker *rollup.Marker
}

type markedOwnStore struct {
	markedStore
	repository.TimeScanner
	repository.Purger
}

func (m markedStore) Put(ctx context.Context, batch repository.Batch) error {
	return m.change(ctx, func() error { return m.Store.Put(ctx, batch) }, func(state phase.State) []repository.Entry {
		// A backfill of our own rows repeats what was marked when they were first written.
		built, repeats := ready(state, phase.Index), m.isFilling(state)
		return slices.DeleteFunc(slices.Clone(batch.Entries), func(entry repository.Entry) bool {
			return !slices.Contains(built, entry.Partition.Index) || (repeats && !entry.Foreign())
		})
	})
}

func (m markedStore) Delete(ctx context.Context, entries []repository.Entry) error {
	return m.change(ctx, func() error { return m.Store.Delete(ctx, entries) }, func(state phase.State) []repository.Entry {
		touched, schema := slices.Clone(entries), m.site.Schema(state)
		for _, entry := range entries {
			if entry.Partition.IsHistory() && entry.Readable("") == nil { // some stores keep a lookup's content there
				touched = schema.Place(touched, entry.Row)
			}
		}
		return touched
	})
}

// isFilling reports whether the store is having its first backfill.
func (m markedStore) isFilling(state phase.State) bool {
	return m.side != state.Authority() && !state.Evidence(m.side).IsBackfilled()
}

// change makes a write and marks it. A backfill that is killed in between does it again, but a repair would find
// nothing left to do, and so the intent is recorded first.
func (m markedStore) change(ctx context.Context, write func() error, touched func(phase.State) []repository.Entry) error {
	withdraw := func() {}
	err := m.ifInUse(ctx, func(state phase.State) (err error) {
		if !m.isFilling(state) {
			withdraw, err = m.marker.Intend(ctx, touched(state))
		}
		return err
	})
	if err == nil {
		err = write()
	}
	if err == nil {
		err = m.ifInUse(ctx, func(state phase.State) error { return m.marker.Mark(ctx, touched(state)) })
	}
	if err == nil {
		withdraw()
	}
	return err
}

func (m markedStore) ifInUse(ctx context.Context, do func(phase.State) error) error {
	if inUse, err := m.marker.InUse(ctx); !inUse {
		return err
	}
	state, err := m.site.Control.State(ctx)
	if err != nil {
		return err
	}
	return do(state)
}

// markFailedWrites tells the rollups of failed writes every few seconds, and a last time when it is stopped.
func (s *Session) markFailedWrites(ctx context.Context) (stop func()) {
	warn := s.warner()
	mark := func(ctx context.Context) {
		if err := s.marked.MarkFailed(ctx); err != nil && !errors.Is(err, context.Canceled) {
			warn(fmt.Errorf("tell the rollups of a failed write: %w", err))
		}
	}
	running, cancel := context.WithCancel(ctx)
	var loop sync.WaitGroup
	loop.Go(func() {
		for control.Sleep(running, 5*time.Second) == nil {
			mark(running)
		}
	})
	return func() {
		cancel()
		loop.Wait()
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		mark(ctx)
	}
}
