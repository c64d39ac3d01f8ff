package control

import (
	"context"
	"fmt"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

// Notes returns the notes of corrections, wherever the phase keeps them.
func (c *Control) Notes(state phase.State) *repository.Notes {
	if table := c.notesInCassandra(state); table != nil && state.Rung == phase.Cassandra {
		return repository.NewNotes(table)
	}
	return repository.NewNotes(c.table.home)
}

func (c *Control) notesInCassandra(state phase.State) driver.Table {
	if places := c.standbys(state); len(places) > 0 {
		return places[0].table // it needs no quorum over all pods
	}
	return c.table.successor
}

// handOverNotes copies the notes of corrections before a step that changes where they lie. In the phase cassandra
// they lie in Cassandra, so that writes need no MySQL server. Writers themselves copy the notes that are made during the step.
func (c *Control) handOverNotes(ctx context.Context, from, to phase.State) error {
	if c.table.successor == nil {
		return nil
	}
	table := c.notesInCassandra(from)
	mysql, cassandra := repository.NewNotes(c.table.home), repository.NewNotes(table)
	probe, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	switch {
	case from.Rung < phase.Cassandra && to.Rung == phase.Cassandra:
		if err := cassandra.TakeOver(ctx, mysql); err != nil {
			return fmt.Errorf("copy the notes of corrections to Cassandra: %w", err)
		}
	case from.Rung == phase.Cassandra && to.Rung < phase.Cassandra:
		// The way back must not depend on Cassandra. If this fails, writers copy the notes once it answers.
		if _, err := table.Get(probe, stateAddress, stateField); err == nil {
			_ = mysql.TakeOver(ctx, cassandra)
		}
	case from.Rung == phase.AllReads && to.Rung < phase.AllReads:
		// Writers stop copying notes below this rung, and on a quick way back they may not have finished.
		_ = mysql.TakeOver(probe, cassandra)
	}
	return nil
}
