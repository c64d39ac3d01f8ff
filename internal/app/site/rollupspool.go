package site

import (
	"context"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

func (s *Site) hasBothStores() bool {
	return s.tables[composite.Old] != nil && s.tables[composite.New] != nil
}

// writableSpool returns where the session's marks go while the control table fails, which in the phase cassandra must
// stop no write.
func (s *Session) writableSpool() (spool driver.Table, controlFails bool) {
	if !s.Member.State().AllowsStandby() || !s.hasBothStores() {
		return nil, false
	}
	return rollup.NewSpool(s.tables[composite.New]), s.Member.ControlProblem() != nil
}

// Spool makes do with the nearest pod while another is away. What that misses is counted when the other returns.
func (s rollupSite) Spool() driver.Table {
	state := s.Member.State()
	switch {
	case state.Rung <= phase.DualWrite || s.tables[composite.New] == nil: // Cassandra may well be down then
		return nil
	case len(state.PodsIn(phase.Away)) > 0:
		return rollup.NewSpool(s.witnesses)
	}
	return rollup.NewSpool(s.tables[composite.New])
}

// readableSpool asks only the nearest pod, so that rollups still answer when another is lost. Marks are spooled in the
// phase cassandra alone, and the verification on the way back fetches any that are left.
func (s *Site) readableSpool(ctx context.Context) (driver.Table, error) {
	if !s.hasBothStores() {
		return nil, nil
	}
	state, err := s.Control.State(ctx)
	if err != nil || state.Authority() != composite.New {
		return nil, err
	}
	return rollup.NewSpool(s.witnesses), nil
}
