package rollup

import (
	"context"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestRemovedEntriesAreMarked(t *testing.T) {
	for name, wrap := range map[string]func(*testSite, *Hook) driver.ReadWriter{
		"tracker": func(s *testSite, hook *Hook) driver.ReadWriter { return Hooked{ReadWriter: s.store, Hook: hook} },
		"job": func(s *testSite, hook *Hook) driver.ReadWriter {
			return JobStore{
				Store: s.store, Hook: hook, Side: composite.Old,
				State:  func(context.Context) (phase.State, error) { return s.State(), nil },
				Schema: func(phase.State) driver.Schema { return s.schema },
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			gone := click("gone", s.start, "c", "100")
			s.write(gone, click("kept", s.start.Add(time.Hour), "c", "1"))
			s.drain()
			s.expect("c", day, "2 101 1 100 50.5")

			removal := driver.Batch{Remove: s.schema.Place(nil, new(driver.NewRow(&gone)))}
			must(t, wrap(s, &Hook{Table: s.Table, Generation: s.announced.Load}).Put(t.Context(), removal))
			s.drain()
			s.expect("c", day, "1 1 1 1 1")
		})
	}
}

func TestErasedEntriesAreMarked(t *testing.T) {
	s := newSite(t)
	gone := click("gone", s.start, "c", "100")
	s.write(gone, click("kept", s.start.Add(time.Hour), "c", "1"))
	s.drain()

	var extents []driver.Extent
	for _, entry := range s.schema.Place(nil, new(driver.NewRow(&gone))) {
		extents = append(extents, driver.EventExtent(entry.Partition, entry.Key))
	}
	store := JobStore{
		Store: s.store, Hook: &Hook{Table: s.Table, Generation: s.announced.Load}, Side: composite.Old,
		State: func(context.Context) (phase.State, error) { return s.State(), nil },
	}
	must(t, store.Erase(t.Context(), extents))
	s.drain()
	s.expect("c", day, "1 1 1 1 1")
}
