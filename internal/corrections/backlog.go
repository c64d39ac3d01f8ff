package corrections

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// backlogLag is how far a backlog's bookmark stays behind the clock, so that no new cell lands before it.
	backlogLag = 2 * maxDelay
	// roundBytes bounds the notes that are worked on together.
	roundBytes = 4 << 20
)

// backlog holds the corrections whose user's history has yet to be scanned. A finished cell is removed, and the
// bookmark then moves past it. A record is the version, and then the user and the id, each followed by the separator.
type backlog struct {
	journal  journal
	bookmark bookmark
}

func newBacklog(table notesTable, f family.Family) backlog {
	return backlog{journal{table, f, time.Hour}, bookmark{table, f.Name}}
}

func (b backlog) add(ctx context.Context, pending byUser) error {
	if len(pending) == 0 {
		return nil
	}
	var records [][]byte
	for userID, versions := range pending {
		for id, version := range versions {
			records = append(records, appendPending(nil, userID, id, version))
		}
	}
	for {
		t, err := b.nextTime(ctx)
		if err == nil {
			err = b.journal.append(ctx, t, []byte{noteFormat}, records, 0)
		}
		var passed string
		if err == nil {
			passed, err = b.bookmark.get(ctx)
		}
		if err != nil {
			return fmt.Errorf("note corrections: %w", err)
		}
		// If the write was so slow that the bookmark has come close, a reader may have missed it. It is then repeated.
		if driver.TimeOf(passed).Add(backlogLag / 4).Before(t) {
			return nil
		}
	}
}

// nextTime dates a new cell well after the bookmark, even if the server's clock has gone back.
func (b backlog) nextTime(ctx context.Context) (time.Time, error) {
	now, err := b.journal.table.clock.now(ctx)
	if err != nil {
		return now, err
	}
	passed, err := b.bookmark.get(ctx)
	if err != nil {
		return now, err
	}
	if passed == "" {
		return now, b.bookmark.set(ctx, driver.PositionAt(now.Add(-backlogLag)))
	}
	if earliest := driver.TimeOf(passed).Add(backlogLag); earliest.After(now) {
		return earliest, nil
	}
	return now, nil
}

func parsePending(value []byte, into byUser) error {
	if err := checkFormat(value); err != nil {
		return err
	}
	for rest := string(value[1:]); rest != ""; {
		if len(rest) < 8 {
			return ErrDamagedNote
		}
		parts := strings.SplitN(rest[8:], separator, 3)
		if len(parts) < 3 || parts[0] == "" {
			return ErrDamagedNote
		}
		into.add(parts[0], parts[1], int64(binary.BigEndian.Uint64([]byte(rest[:8]))))
		rest = parts[2]
	}
	return nil
}

// round is the oldest part of a backlog.
type round struct {
	pending byUser
	fields  map[driver.Address][]string
	reached string // where the bookmark belongs once the round is done, or "" if it need not move
	more    bool
	damage  error
}

var errRoundIsFull = errors.New("the round is full")

// next reads up to size bytes of notes, and at least one page if there is any.
func (b backlog) next(ctx context.Context, size int) (round, error) {
	r := round{pending: byUser{}, fields: map[driver.Address][]string{}}
	now, err := b.journal.table.clock.now(ctx)
	if err != nil {
		return r, err
	}
	reached := driver.PositionAt(now.Add(-backlogLag))
	passed, err := b.bookmark.get(ctx)
	if err != nil || passed == "" {
		return r, err
	}
	err = b.journal.read(ctx, passed, func(cells []driver.Cell) error {
		for _, cell := range cells {
			if err := parsePending(cell.Value, r.pending); errors.Is(err, ErrDamagedNote) {
				r.damage = err // the cell is removed with the round, so that it does not block later notes
			} else if err != nil {
				return err
			}
			at := b.journal.address(driver.TimeOf(cell.Field))
			r.fields[at] = append(r.fields[at], cell.Field)
			size -= len(cell.Value)
			if size <= 0 {
				r.more = true
				reached = min(reached, cell.Field)
				return errRoundIsFull
			}
		}
		return nil
	})
	if err != nil && !r.more {
		return r, err
	}
	if reached > passed && (len(r.fields) > 0 || driver.TimeOf(reached).Sub(driver.TimeOf(passed)) > maxDelay) {
		r.reached = reached
	}
	return r, nil
}

func (b backlog) finish(ctx context.Context, r round) error {
	for at, fields := range r.fields {
		if err := b.journal.table.Remove(ctx, at, fields...); err != nil {
			return err
		}
	}
	if r.reached == "" {
		return nil
	}
	return b.bookmark.set(ctx, r.reached)
}

// isEmpty also moves the bookmark on while there is nothing to do.
func (b backlog) isEmpty(ctx context.Context) (bool, error) {
	r, err := b.next(ctx, 1)
	if err != nil || len(r.fields) > 0 {
		return false, err
	}
	return true, b.finish(ctx, r)
}

// drain passes the notes to work, a round at a time. Those of a round that fails stay where they are.
func (b backlog) drain(ctx context.Context, work func(byUser) error) (damage error) {
	for {
		r, err := b.next(ctx, roundBytes)
		if err == nil && len(r.pending) > 0 {
			err = work(r.pending)
		}
		if err == nil {
			err = b.finish(ctx, r)
		}
		if r.damage != nil {
			damage = r.damage
		}
		if err != nil || !r.more {
			return errors.Join(damage, err)
		}
	}
}

// oldNotesAddress is where release 0.1.0 keeps its notes of unsettled corrections. A note's field is the time it was
// made, the user, 0xFF and the id. Its value is a format byte and the version.
var oldNotesAddress = family.FormatOneNotes.Row("")

// convertOldNotes moves a table's notes of release 0.1.0 to n. A bookmark lets later calls skip the removed ones.
func (n *Notes) convertOldNotes(ctx context.Context, table driver.Table) (damage error) {
	mark := bookmark{table, oldNotesAddress.Family}
	after, err := mark.get(ctx)
	if err != nil {
		return err
	}
	now, err := n.table.clock.now(ctx)
	if err != nil {
		return err
	}
	settled := driver.PositionAt(now.Add(-maxDelay))
	met := false
	err = driver.EachCellPage(ctx, table, oldNotesAddress, after, 1000, func(cells []driver.Cell) error {
		met = true
		noted, fields := byUser{}, make([]string, len(cells))
		for i, cell := range cells {
			fields[i] = cell.Field
			if err := parseOldNote(cell, noted); errors.Is(err, ErrDamagedNote) {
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
		if err := table.Remove(ctx, oldNotesAddress, fields...); err != nil {
			return err
		}
		return mark.set(ctx, min(fields[len(fields)-1], settled))
	})
	if err == nil && (met || now.Sub(driver.TimeOf(after)) > 4*maxDelay) {
		err = mark.set(ctx, settled)
	}
	return errors.Join(damage, err)
}

func parseOldNote(cell driver.Cell, into byUser) error {
	if err := checkFormat(cell.Value); err != nil {
		return err
	}
	if len(cell.Field) > 8 && len(cell.Value) == 9 {
		if userID, id, ok := strings.Cut(cell.Field[8:], separator); ok {
			into.add(userID, id, int64(binary.BigEndian.Uint64(cell.Value[1:])))
			return nil
		}
	}
	return ErrDamagedNote
}
