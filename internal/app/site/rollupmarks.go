package site

import (
	"context"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// markedSides returns the stores for jobs, whose writes the rollups hear of. Each can do all that a job asks of its kind.
func (s *Site) markedSides() (sides [2]driver.Store) {
	marker := &rollup.Marker{Table: s.Control.CurrentTable}
	if s.copyTarget != nil {
		marker.Table = func() driver.Table { return s.copyTarget }
	}
	for side, store := range s.Sides {
		if store == nil {
			continue
		}
		marked := markedStore{driver.Own(store), s, composite.Side(side), marker}
		sides[side] = marked
		if own, ok := marked.Store.(driver.OwnStore); ok {
			whole := markedOwnStore{marked, own, own}
			if sides[side] = whole; len(s.OldTables) > 0 && composite.Side(side) == composite.Old {
				sides[side] = driver.Union{OwnStore: whole, Tables: s.OldTables}
			}
		}
	}
	return sides
}

type markedStore struct {
	driver.Store
	site   *Site
	side   composite.Side
	marker *rollup.Marker
}

type markedOwnStore struct {
	markedStore
	driver.TimeScanner
	driver.Purger
}

func (m markedStore) Put(ctx context.Context, batch driver.Batch) error {
	return m.change(ctx, func(ctx context.Context) error { return m.Store.Put(ctx, batch) }, func(state phase.State) []driver.Entry {
		// A backfill of our own rows repeats what was marked when they were first written.
		built, repeats := ready(state, phase.Index), m.isFilling(state)
		return slices.DeleteFunc(slices.Clone(batch.Entries), func(entry driver.Entry) bool {
			return !slices.Contains(built, entry.Partition.Index) || (repeats && !entry.Foreign())
		})
	})
}

func (m markedStore) Delete(ctx context.Context, entries []driver.Entry) error {
	return m.change(ctx, func(ctx context.Context) error { return m.Store.Delete(ctx, entries) }, func(state phase.State) []driver.Entry {
		touched, schema := slices.Clone(entries), m.site.Schema(state)
		for _, entry := range entries {
			if entry.Partition.IsHistory() && entry.WellFormed() { // some stores keep a lookup's content there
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
// nothing left to do, and so needs an intent.
func (m markedStore) change(ctx context.Context, write func(context.Context) error, touched func(phase.State) []driver.Entry) error {
	markedUnder := int64(-1)
	err := m.ifInUse(ctx, func(state phase.State) error {
		if m.isFilling(state) {
			return nil
		}
		markedUnder = state.Revision
		return m.marker.Around(ctx, touched(state), write)
	})
	if err == nil && markedUnder < 0 {
		err = write(ctx)
	}
	if err != nil {
		return err
	}
	return m.ifInUse(ctx, func(state phase.State) error {
		if state.Revision == markedUnder {
			return nil
		}
		return m.marker.Mark(ctx, touched(state))
	})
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

// newMarked returns the store for the session's own writes.
func (s *Session) newMarked(store driver.ReadWriter) *rollup.Marked {
	marker := &rollup.Marker{Table: s.Control.CurrentTable, Generation: func() int64 { return s.Member.State().Generation }, Spool: s.writableSpool}
	return &rollup.Marked{ReadWriter: store, Marker: marker}
}

// rollupWitness returns a table that would not be restored along with the control server, or nil if there is none.
func (s *Site) rollupWitness(state phase.State) driver.Table {
	if state.Retired || s.tables[composite.Old] == nil {
		return nil
	}
	if state.Rung > phase.MySQL && s.tables[composite.New] != nil {
		return s.witnesses
	}
	for _, h := range s.hostsOf(state) {
		if h.Kind == phase.Server && s.Config.MySQL != nil && h.Name != s.Config.MySQL.Control {
			return h.table
		}
	}
	return nil
}

// witnessMarks makes sure that the loss of the session's last marks would show, although no worker has met them yet.
func (s *Session) witnessMarks(ctx context.Context) {
	if !s.marked.Marker.HasMarked() || s.Member.ControlProblem() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = rollup.Witness(ctx, s.Control.CurrentTable(), s.rollupWitness(s.Member.State()), true) // the next worker does it too
}
