package site

import (
	"context"
	"errors"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// standbys returns the places in Cassandra that stand in for the control server.
func (s *Site) standbys(state phase.State) []control.Standby {
	if s.tables[composite.New] == nil {
		return nil
	}
	places := []control.Standby{{Table: s.witnesses}}
	if len(state.Pods) < 2 {
		return places
	}
	for _, pod := range state.Pods {
		places = append(places, control.Standby{Pod: pod.Name, Table: s.Pods.Cluster.Pod(pod.Name).Table()})
	}
	return places
}

// standbyState returns the backup of the state, if the control server failed to answer and the phase does not need it.
func (s *Site) standbyState(ctx context.Context, failure error) (phase.State, bool) {
	if failure == nil || errors.Is(failure, driver.ErrNotInitialised) || errors.Is(failure, driver.ErrNewerFormat) {
		return phase.State{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return s.Control.StandbyState(ctx)
}
