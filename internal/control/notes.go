package control

import (
	"context"
	"fmt"

	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
)

// handOverNotes copies the notes of corrections before a step that changes where they lie: in the phase cassandra
// they are kept there, so that writes need no MySQL server. Writers gather those that are made during the step.
func (c *Control) handOverNotes(ctx context.Context, from, to phase.State) error {
	if c.table.successor == nil || (from.Rung == phase.Cassandra) == (to.Rung == phase.Cassandra) {
		return nil
	}
	table := c.table.successor
	if places := c.standbys(from); len(places) > 0 {
		table = places[0].Table // it needs no quorum over all pods
	}
	mysql, cassandra := repository.NewNotes(c.table.home), repository.NewNotes(table)
	if to.Rung == phase.Cassandra {
		if err := cassandra.TakeOver(ctx, mysql); err != nil {
			return fmt.Errorf("copy the notes of corrections to Cassandra: %w", err)
		}
		return nil
	}
	// The way back must not depend on Cassandra. Writers make up for a failure here once it answers.
	probe, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	if _, err := table.Get(probe, stateAddress, stateField); err == nil {
		_ = mysql.TakeOver(ctx, cassandra)
	}
	return nil
}
