package repository

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// NotesAddress is where release 0.1.0 keeps its notes of unsettled corrections. A note's field is the time it was
// made, the user, 0xFF and the id. Its value is a format byte and the version.
var NotesAddress = family.FormatOneNotes.Row("")

// convertOldNotes moves the notes at NotesAddress in a table to n. A bookmark keeps later calls off the removed ones.
func (n *Notes) convertOldNotes(ctx context.Context, table driver.Table) (damage error) {
	mark := bookmark{table, NotesAddress.Family}
	after, err := mark.get(ctx)
	if err != nil {
		return err
	}
	now, err := n.corrected.journal.clock.now(ctx)
	if err != nil {
		return err
	}
	settled := positionAt(now.Add(-lateness))
	met := false
	err = driver.EachCellPage(ctx, table, NotesAddress, after, 1000, func(cells []driver.Cell) error {
		met = true
		noted, fields := corrections{}, make([]string, len(cells))
		for i, cell := range cells {
			fields[i] = cell.Field
			if err := parseOldNote(cell, noted); errors.Is(err, errDamagedNote) {
				damage = err
			} else if err != nil {
				return err
			}
		}
		if err := n.corrected.add(ctx, noted.hashes(), original); err != nil {
			return err
		}
		if err := n.urgent.add(ctx, noted); err != nil {
			return err
		}
		if err := table.Remove(ctx, NotesAddress, fields...); err != nil {
			return err
		}
		return mark.set(ctx, min(fields[len(fields)-1], settled))
	})
	if err == nil && (met || now.Sub(timeOf(after)) > 4*lateness) {
		err = mark.set(ctx, settled)
	}
	return errors.Join(damage, err)
}

func parseOldNote(cell driver.Cell, into corrections) error {
	if err := checkFormat(cell.Value); err != nil {
		return err
	}
	if len(cell.Field) > 8 && len(cell.Value) == 9 {
		if userID, id, ok := strings.Cut(cell.Field[8:], separator); ok {
			into.add(userID, id, int64(binary.BigEndian.Uint64(cell.Value[1:])))
			return nil
		}
	}
	return errDamagedNote
}
