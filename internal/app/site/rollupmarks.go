package site

import (
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// markedSides returns the stores for jobs, with the abilities that reconcile asserts.
func (s *Site) markedSides() (sides [2]driver.Store) {
	if s.Own != nil {
		own := markedOwnStore{s.hooked(composite.Old, s.Own), s.Own, s.Own}
		sides[composite.Old] = own
		if len(s.OldTables) > 0 {
			sides[composite.Old] = driver.Union{OwnStore: own, Tables: s.OldTables}
		}
	}
	if store := s.Sides[composite.New]; store != nil {
		sides[composite.New] = markedStore{s.hooked(composite.New, store), s}
	}
	return sides
}

type markedStore struct {
	driver.Store
	site *Site
}

type markedOwnStore struct {
	driver.Store
	driver.TimeScanner
	driver.Purger
}

// Pod lets a job work on one pod.
func (m markedStore) Pod(name string) driver.Store {
	return m.site.hooked(composite.New, m.site.Pods.Cluster.Pod(name))
}

// PodTable lets a job work on one pod's table.
func (m markedStore) PodTable(name string) driver.Table { return m.site.Pods.Table(name) }
