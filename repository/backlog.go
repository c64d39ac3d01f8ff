package repository

import (
	"context"
	"crypto/rand"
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
	backlogLag = 2 * lateness
	// roundBytes bounds the notes that are worked on together.
	roundBytes = 4 << 20
	turnTTL    = 10 * time.Second
)

// backlog holds the corrections whose user's history has yet to be scanned. A finished cell is removed, and the
// bookmark then passes it. A record is the version, and then the user and the id, each followed by the separator.
type backlog struct {
	journal  journal
	bookmark bookmark
}

func newBacklog(table driver.Table, clock *tableClock, family string) backlog {
	return backlog{journal{table, clock, family, time.Hour}, bookmark{table, family}}
}

func (b backlog) add(ctx context.Context, pending corrections) error {
	if len(pending) == 0 {
		return nil
	}
	var records [][]byte
	for userID, versions := range pending {
		for id, version := range versions {
			records = append(records, append(binary.BigEndian.AppendUint64(nil, uint64(version)), userID+separator+id+separator...))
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
		if timeOf(passed).Add(backlogLag / 4).Before(t) { // else the write took so long that the bookmark may pass it
			return nil
		}
	}
}

// nextTime dates a new cell well after the bookmark, even if the server's clock has gone back.
func (b backlog) nextTime(ctx context.Context) (time.Time, error) {
	now, err := b.journal.clock.now(ctx)
	if err != nil {
		return now, err
	}
	passed, err := b.bookmark.get(ctx)
	if err != nil {
		return now, err
	}
	if passed == "" {
		return now, b.bookmark.set(ctx, positionAt(now.Add(-backlogLag)))
	}
	if earliest := timeOf(passed).Add(backlogLag); earliest.After(now) {
		return earliest, nil
	}
	return now, nil
}

func parsePending(value []byte, into corrections) error {
	if err := checkFormat(value); err != nil {
		return err
	}
	for rest := string(value[1:]); rest != ""; {
		if len(rest) < 8 {
			return errDamagedNote
		}
		parts := strings.SplitN(rest[8:], separator, 3)
		if len(parts) < 3 || parts[0] == "" {
			return errDamagedNote
		}
		into.add(parts[0], parts[1], int64(binary.BigEndian.Uint64([]byte(rest[:8]))))
		rest = parts[2]
	}
	return nil
}

// round is the oldest part of a backlog.
type round struct {
	pending corrections
	fields  map[driver.Address][]string
	reached string // where the bookmark belongs once the round is done, or "" if it need not move
	more    bool
	damage  error
}

var errRoundIsFull = errors.New("the round is full")

// next reads up to size bytes of notes, and at least one page if there is any.
func (b backlog) next(ctx context.Context, size int) (round, error) {
	r := round{pending: corrections{}, fields: map[driver.Address][]string{}}
	now, err := b.journal.clock.now(ctx)
	if err != nil {
		return r, err
	}
	reached := positionAt(now.Add(-backlogLag))
	passed, err := b.bookmark.get(ctx)
	if err != nil || passed == "" {
		return r, err
	}
	err = b.journal.read(ctx, passed, func(cells []driver.Cell) error {
		for _, cell := range cells {
			if err := parsePending(cell.Value, r.pending); errors.Is(err, errDamagedNote) {
				r.damage = err // it goes with the round, or it would hold up every later note
			} else if err != nil {
				return err
			}
			at := b.journal.address(timeOf(cell.Field))
			r.fields[at] = append(r.fields[at], cell.Field)
			if size -= len(cell.Value); size <= 0 {
				r.more, reached = true, min(reached, cell.Field)
				return errRoundIsFull
			}
		}
		return nil
	})
	if err != nil && !r.more {
		return r, err
	}
	if reached > passed && (len(r.fields) > 0 || timeOf(reached).Sub(timeOf(passed)) > lateness) {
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
func (b backlog) drain(ctx context.Context, work func(corrections) error) (damage error) {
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

var turnsAddress = family.WorkLeases.Row("")

// inTurn runs work unless another process has the turn, which only saves effort: two at once do no harm.
// Work returns for how long nobody is to have the turn afterwards.
func (b backlog) inTurn(ctx context.Context, work func() time.Duration) error {
	table, name, token := b.journal.table, b.journal.family, append([]byte{noteFormat}, rand.Text()...)
	if mine, err := table.Swap(ctx, turnsAddress, name, nil, token, turnTTL); err != nil || !mine {
		return err
	}
	done := make(chan time.Duration)
	go func() { done <- work() }()
	for {
		select {
		case <-time.After(turnTTL / 3):
			_, _ = table.Swap(ctx, turnsAddress, name, token, token, turnTTL)
		case rest := <-done:
			next := token
			if rest < time.Second {
				next, rest = nil, 0
			}
			_, err := table.Swap(ctx, turnsAddress, name, token, next, rest)
			return err
		}
	}
}
