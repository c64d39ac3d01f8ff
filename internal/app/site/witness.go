package site

import (
	"context"
	"fmt"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// witness returns the chore that keeps a recent backup of the control state in the keyspace. It shows a process that
// has just started, and so remembers nothing, that the control server was restored from an older backup. In the phase
// cassandra it also lets one start without the control server.
func (s *Session) witness() func(context.Context, phase.State) error {
	var saved int64
	return func(ctx context.Context, state phase.State) error {
		if state.Revision == saved || s.tables[composite.New] == nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		err := control.Standby{Table: s.witnesses}.BackUp(ctx, state)
		if err == nil {
			saved = state.Revision
		} else if state.Rung > phase.DualWrite { // below that, Cassandra may well be down
			return fmt.Errorf("copy the control state to Cassandra: %w", err)
		}
		return nil
	}
}

// ahead returns the witness if it is newer than the control state, which is read after it.
func (s *Site) ahead(ctx context.Context) (witness phase.State, isAhead bool, err error) {
	d, err := control.Standby{Table: s.witnesses}.Backup(ctx)
	if err != nil {
		return witness, false, err
	}
	state, err := s.Control.State(ctx)
	return d.Value, err == nil && d.Value.Site == state.Site && d.Value.Generation > state.Generation, err
}

func (s *Site) checkWitness(ctx context.Context) error {
	witness, isAhead, err := s.ahead(ctx)
	if isAhead {
		return phase.Refuse(phase.GateConfig, "migrator init", "the control state is older than the one that the fleet had in %s: was it restored from a backup?", witness.Position)
	}
	return err
}

// recoverState replaces a control state that has gone back in time.
func (s *Site) recoverState(ctx context.Context) (changes []string, err error) {
	witness, isAhead, err := s.ahead(ctx)
	if !isAhead {
		return nil, err
	}
	action := fmt.Sprintf("recovered the control state of %s from its copy in Cassandra; MySQL may have lost events since its backup", witness.Position)
	_, err = s.Control.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		return state.Recover(witness), control.Change{Action: action}, nil
	})
	return []string{action}, err
}
