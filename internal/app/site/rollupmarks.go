package site

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// markedSides returns the stores for jobs, with the abilities that reconcile asserts.
func (s *Site) markedSides() (sides [2]driver.Store) {
	for side, store := range s.Sides {
		if store == nil {
			continue
		}
		marked := markedStore{s.hooked(composite.Side(side), driver.Own(store)), s}
		sides[side] = marked
		if own, ok := driver.Own(store).(driver.OwnStore); ok {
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
	site *Site
}

type markedOwnStore struct {
	markedStore
	driver.TimeScanner
	driver.Purger
}

func (s *Site) readServing(ctx context.Context, state phase.State, store driver.ReadWriter, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	serving := state.PodsIn(phase.Serving)
	if state.Authority() != composite.New || len(serving) < 2 {
		return store.Read(ctx, partition, r)
	}
	parts := make([]driver.Slice, len(serving))
	var group errgroup.Group
	for i, name := range serving {
		group.Go(func() (err error) {
			parts[i], err = s.Pods.Cluster.Pod(name).Read(ctx, partition, r)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return driver.Slice{}, err
	}
	return driver.Merge(r.Limit, parts...), nil
}
