package control

import (
	"context"
	"fmt"

	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// Notes returns the notes of corrections, wherever the phase keeps them.
func (c *Control) Notes(state phase.State) *corrections.Notes {
	if c.options.Backup != nil && state.Rung == phase.Cassandra {
		return corrections.NewNotes(c.options.Backup)
	}
	return corrections.NewNotes(c.table.home)
}

// handOverNotes copies the notes of corrections before a step that changes where they lie. In the phase cassandra
// they lie in Cassandra, so that writes need no MySQL server. Writers themselves copy the notes that are made during the step.
func (c *Control) handOverNotes(ctx context.Context, from, to phase.State) error {
	if c.table.successor == nil {
		return nil
	}
	mysql, cassandra := corrections.NewNotes(c.table.home), corrections.NewNotes(c.options.Backup)
	probe, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	switch {
	case from.Rung < phase.Cassandra && to.Rung == phase.Cassandra:
		if err := cassandra.TakeOver(ctx, mysql); err != nil {
			return fmt.Errorf("copy the notes of corrections to Cassandra: %w", err)
		}
	case from.Rung == phase.Cassandra && to.Rung < phase.Cassandra:
		// The way back must not depend on Cassandra. If this fails, writers copy the notes once it answers.
		if _, err := c.options.Backup.Get(probe, stateAddress, stateField); err == nil {
			_ = mysql.TakeOver(ctx, cassandra)
		}
	case from.Rung == phase.AllReads && to.Rung < phase.AllReads:
		// Writers stop copying notes below this rung, and on a quick way back they may not have finished.
		_ = mysql.TakeOver(probe, cassandra)
	}
	return nil
}

// NotesTransfer is the StateTransfer of the notes of corrections.
type NotesTransfer struct{}

// Families returns the families that hold the notes.
func (NotesTransfer) Families() []family.Family {
	return []family.Family{
		family.Corrected, family.CorrectedIDs, family.CorrectedRows, family.CorrectedRowIDs,
		family.UrgentBacklog, family.RoutineBacklog, family.FormatOneNotes,
	}
}

// Prepare copies the notes that Cassandra lacks.
func (NotesTransfer) Prepare(ctx context.Context, from, to driver.Table) error {
	return corrections.NewNotes(to).TakeOver(ctx, corrections.NewNotes(from))
}

// Complete copies those that were added since.
func (t NotesTransfer) Complete(ctx context.Context, from, to driver.Table) error {
	return t.Prepare(ctx, from, to)
}
