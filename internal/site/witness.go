package site

import (
	"context"
	"fmt"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// witnessField holds, in the keyspace, a recent copy of the control state. Nothing waits for it to be written. It shows
// a process that has just started, and so remembers nothing, that the control server was restored from a backup.
const witnessField = "witness"

func (s *Site) loadWitness(ctx context.Context) (*control.Document[phase.State], error) {
	return control.Load[phase.State](ctx, s.witnesses, stampAddress, witnessField)
}

// witness returns the chore that keeps the copy recent.
func (s *Session) witness() func(context.Context, phase.State) error {
	var seen int64
	return func(ctx context.Context, state phase.State) error {
		if state.Flags == seen || s.tables[composite.New] == nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		d, err := s.loadWitness(ctx)
		if err == nil && d.Value.Flags < state.Flags {
			_, err = d.Swap(ctx, state)
		} else if err == nil {
			seen = state.Flags
		}
		if err != nil && state.Rung > phase.DualWrite { // below that, Cassandra may well be down
			return fmt.Errorf("copy the control state to Cassandra: %w", err)
		}
		return nil
	}
}

// ahead returns the witness if it is newer than the control state, which is read after it.
func (s *Site) ahead(ctx context.Context) (witness phase.State, isAhead bool, err error) {
	d, err := s.loadWitness(ctx)
	if err != nil {
		return witness, false, err
	}
	state, err := s.Control.State(ctx)
	return d.Value, err == nil && d.Value.Site == state.Site && d.Value.Flags > state.Flags, err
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
