package corrections

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/crossfade/crossfade/repository/driver"
)

// IsErased reports whether a user's events were erased after a Unix microsecond. Later notes are of later events.
type IsErased func(userID string, noted int64) bool

// Forget removes the unfinished corrections of erased users, and counts them. The other notes hold only hashes.
func (n *Notes) Forget(ctx context.Context, erased IsErased) (removed int64, err error) {
	for _, b := range []backlog{n.urgent, n.routine} {
		count, err := b.forget(ctx, erased)
		if removed += count; err != nil {
			return removed, err
		}
	}
	err = driver.EachCell(ctx, n.table, oldNotesAddress, "", func(cell driver.Cell) error {
		noted := byUser{}
		_ = parseOldNote(cell, noted) // a damaged note names nobody
		for userID := range noted {
			if erased(userID, driver.TimeOf(cell.Field).UnixMicro()) {
				removed++
				return n.table.Remove(ctx, oldNotesAddress, cell.Field)
			}
		}
		return nil
	})
	return removed, err
}

func (b backlog) forget(ctx context.Context, erased IsErased) (removed int64, err error) {
	if empty, err := b.isEmpty(ctx); err != nil || empty {
		return 0, err
	}
	passed, err := b.bookmark.get(ctx)
	if err != nil {
		return 0, err
	}
	err = b.journal.read(ctx, passed, func(cells []driver.Cell) error {
		for _, cell := range cells {
			count, err := b.forgetIn(ctx, cell, erased)
			if removed += count; err != nil {
				return err
			}
		}
		return nil
	})
	return removed, err
}

func (b backlog) forgetIn(ctx context.Context, cell driver.Cell, erased IsErased) (removed int64, _ error) {
	pending, noted := byUser{}, driver.TimeOf(cell.Field)
	if err := parsePending(cell.Value, pending); err != nil && !errors.Is(err, ErrDamagedNote) {
		return 0, err
	}
	rest := []byte{noteFormat}
	for userID, versions := range pending {
		if erased(userID, noted.UnixMicro()) {
			removed += int64(len(versions))
			continue
		}
		for id, version := range versions {
			rest = appendPending(rest, userID, id, version)
		}
	}
	if removed == 0 {
		return 0, nil
	}
	table, at := b.journal.table, b.journal.address(noted)
	if len(rest) > 1 {
		if err := table.Set(ctx, at, []driver.Cell{{Field: cell.Field, Value: rest}}, 0); err != nil {
			return 0, err
		}
		// If a reader has finished the cell meanwhile, nobody would remove it again.
		if passed, err := b.bookmark.get(ctx); err != nil || passed < cell.Field {
			return removed, err
		}
	}
	return removed, table.Remove(ctx, at, cell.Field)
}

func appendPending(b []byte, userID, id string, version int64) []byte {
	return append(binary.BigEndian.AppendUint64(b, uint64(version)), userID+separator+id+separator...)
}
