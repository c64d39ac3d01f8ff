package rollup

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Hooked is the store of a tracker or command. Each Put goes through the hook, and succeeds only once it is marked.
type Hooked struct {
	driver.ReadWriter
	Hook *Hook
}

// Put stores the batch between its intent and its mark.
func (s Hooked) Put(ctx context.Context, batch driver.Batch) error {
	return s.Hook.Change(ctx, batch.Changed(), func(ctx context.Context) error { return s.ReadWriter.Put(ctx, batch) })
}

// JobStore is one side as a job writes it. It tells the hook of just those entries that can change a bucket.
type JobStore struct {
	driver.Store
	Hook   *Hook
	Side   composite.Side
	State  func(context.Context) (phase.State, error)
	Schema func(phase.State) driver.Schema
}

// Put leaves unmarked the indexes that are still being built, and a first backfill of Crossfade's own rows, which were
// marked when they were first written.
func (s JobStore) Put(ctx context.Context, batch driver.Batch) error {
	put := func(ctx context.Context) error { return s.Store.Put(ctx, batch) }
	return s.change(ctx, put, func(state phase.State) []driver.Entry {
		indexes := state.Parts(phase.Index)
		isFilling := s.isFilling(state)
		added := slices.DeleteFunc(slices.Clone(batch.Entries), func(entry driver.Entry) bool {
			isBuilt := func(index phase.Part) bool { return index.Name == entry.Partition.Index && index.Stage == phase.Ready }
			return !slices.ContainsFunc(indexes, isBuilt) || (isFilling && !entry.Foreign())
		})
		return s.appendRemoved(added, state, batch.Remove)
	})
}

// Delete marks every entry.
func (s JobStore) Delete(ctx context.Context, entries []driver.Entry) error {
	remove := func(ctx context.Context) error { return s.Store.Delete(ctx, entries) }
	return s.change(ctx, remove, func(state phase.State) []driver.Entry { return s.appendRemoved(nil, state, entries) })
}

// Erase marks the extents of lookups. One of a history does not say which lookups it concerns, so the caller must erase those too.
func (s JobStore) Erase(ctx context.Context, extents []driver.Extent) error {
	erase := func(ctx context.Context) error { return s.Store.Erase(ctx, extents) }
	return s.change(ctx, erase, func(phase.State) (touched []driver.Entry) {
		for _, extent := range extents {
			if !extent.Partition.IsHistory() {
				touched = append(touched, driver.Entry{Partition: extent.Partition, Row: &driver.Row{Key: extent.From}})
			}
		}
		return touched
	})
}

// appendRemoved also adds the lookups of each history entry, since some stores keep a lookup's content in the history.
func (s JobStore) appendRemoved(touched []driver.Entry, state phase.State, removed []driver.Entry) []driver.Entry {
	if len(removed) == 0 {
		return touched
	}
	touched = append(touched, removed...)
	schema := s.Schema(state)
	for _, entry := range removed {
		if entry.Partition.IsHistory() && entry.WellFormed() {
			touched = schema.Place(touched, entry.Row)
		}
	}
	return touched
}

// isFilling reports whether the store is having its first backfill.
func (s JobStore) isFilling(state phase.State) bool {
	return s.Side != state.Authority() && !state.Evidence(s.Side).IsBackfilled()
}

// change applies a write and marks it. A first backfill needs no intent, since it repeats the write after a kill. A repair
// does, since it would find nothing left to do. A job has no lease, so it marks again if the state changed meanwhile.
func (s JobStore) change(ctx context.Context, apply func(context.Context) error, touched func(phase.State) []driver.Entry) error {
	before, inUse, err := s.stateIfInUse(ctx)
	if err != nil {
		return err
	}
	withIntent := inUse && !s.isFilling(before)
	if withIntent {
		err = s.Hook.Change(ctx, touched(before), apply)
	} else {
		err = apply(ctx)
	}
	if err != nil {
		return err
	}
	after, inUse, err := s.stateIfInUse(ctx)
	if err != nil || !inUse || (withIntent && after.Revision == before.Revision) {
		return err
	}
	return s.Hook.Mark(ctx, touched(after))
}

func (s JobStore) stateIfInUse(ctx context.Context) (state phase.State, inUse bool, err error) {
	recent, err := s.Hook.recentSnapshot(ctx)
	if err != nil || !recent.inUse() {
		return state, false, err
	}
	state, err = s.State(ctx)
	return state, true, err
}
