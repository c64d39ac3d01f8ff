package site

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/repository/driver"
)

// Unfiltered is the stores with the rows of erased users that they still hold. It is for erasing those, and for access
// requests. Its fields are those of Stores.
type Unfiltered struct {
	Sides     [2]driver.Store
	Own       driver.OwnStore
	OldTables driver.ForeignTables
	// Pod is nil unless the config has Cassandra.
	Pod func(name string) driver.Backend
}

// Erasures returns the list of erased users. The site must be open.
func (s *Site) Erasures() *control.Erasures { return s.Control.Erasures() }

// erased is the site's erasure.Filter.
func (s *Site) erased(ctx context.Context) (*erasure.List, error) {
	if s.copyTarget != nil {
		return s.erasedInSource(ctx)
	}
	return s.Erasures().Recent(ctx)
}

// filterStores keeps erased users' rows from all that is built on the stores.
func (s *Site) filterStores() {
	s.Unfiltered = Unfiltered{Sides: s.Sides, Own: s.Own, OldTables: s.OldTables}
	filter := erasure.Filter(s.erased)
	for side, store := range s.Sides {
		if store != nil {
			s.Sides[side] = filter.Store(store)
		}
	}
	if s.Own != nil {
		s.Own = filter.OwnStore(s.Own)
	}
	if s.OldTables != nil {
		s.OldTables = filter.Tables(s.OldTables)
	}
	s.Logs = slices.Clone(s.Logs)
	for i := range s.Logs {
		s.Logs[i].ChangeLog = filter.Log(s.Logs[i].ChangeLog)
	}
	if cluster := s.Pods.Cluster; cluster != nil {
		s.Unfiltered.Pod = cluster.Pod
		s.Pods.Cluster = filteredCluster{cluster, filter}
	}
}

type filteredCluster struct {
	pods.Cluster
	filter erasure.Filter
}

func (c filteredCluster) Pod(name string) driver.Backend {
	pod := c.Cluster.Pod(name)
	return filteredPod{c.filter.Store(pod), pod}
}

type filteredPod struct {
	driver.Store
	unfiltered driver.Backend
}

func (p filteredPod) Table() driver.Table { return p.unfiltered.Table() }

// Write stores events, but for those of erased users. It drops them before any note, debt or journal can name them.
func (s *Session) Write(ctx context.Context, batch []events.Event) error {
	ctx, kept := s.Erasures().Current().Screen(ctx, batch)
	if len(kept) > 0 {
		if err := s.Repository.Write(ctx, kept); err != nil {
			return err
		}
	}
	s.dropped.Add(int64(len(batch) - len(kept)))
	return nil
}

// Dropped counts the events that the site's sessions have not stored because their users are erased.
func (s *Site) Dropped() int64 { return s.dropped.Load() }
