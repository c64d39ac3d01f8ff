package site

import (
	"context"
	"slices"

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
	if err := m.Store.Put(ctx, batch); err != nil {
		return err
	}
	return m.mark(ctx, func(state phase.State) []repository.Entry {
		// A backfill of our own rows repeats what was marked when they were first written.
		repeats := m.side != state.Authority() && !state.Evidence(m.side).IsBackfilled()
		built := ready(state, phase.Index)
		return slices.DeleteFunc(slices.Clone(batch.Entries), func(entry repository.Entry) bool {
			return !slices.Contains(built, entry.Partition.Index) || (repeats && !entry.Foreign())
		})
	})
}

func (m markedStore) Delete(ctx context.Context, entries []repository.Entry) error {
	if err := m.Store.Delete(ctx, entries); err != nil {
		return err
	}
	return m.mark(ctx, func(state phase.State) []repository.Entry {
		touched, schema := slices.Clone(entries), m.site.Schema(state)
		for _, entry := range entries {
			if entry.Partition.IsHistory() && entry.Readable("") == nil { // some stores keep a lookup's content there
				touched = schema.Place(touched, entry.Row)
			}
		}
		return touched
	})
}

func (m markedStore) mark(ctx context.Context, touched func(phase.State) []repository.Entry) error {
	if inUse, err := m.marker.InUse(ctx); !inUse {
		return err
	}
	state, err := m.site.Control.State(ctx)
	if err != nil {
		return err
	}
	return m.marker.Mark(ctx, touched(state))
}
