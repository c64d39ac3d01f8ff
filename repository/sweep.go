package repository

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"
)

// NotesAddress is where the notes of unsettled corrections lie. A note's field is the time it was made, the user,
// 0xFF and the id. Its value is a format byte and the version.
var NotesAddress = Address{Family: "unsettled"}

var turnAddress = Address{Family: "sweep"}

const (
	noteFormat    = 1
	noteSeparator = "\xff" // never part of UTF-8

	pollEvery = time.Second
	// pollOverlap covers slow writes of notes and differences between clocks. Sweep finds what it misses.
	pollOverlap = 15 * time.Second
	sweepEvery  = 10 * time.Minute
)

// note tells the other writers about corrections whose first version may still arrive at any of them.
func (r *Repository) note(ctx context.Context, unsettled corrections) error {
	var cells []Cell
	now := noteTime(time.Now())
	for userID, versions := range unsettled {
		for id, version := range versions {
			cells = append(cells, Cell{now + userID + noteSeparator + id, binary.BigEndian.AppendUint64([]byte{noteFormat}, uint64(version))})
		}
	}
	if len(cells) == 0 {
		return nil
	}
	return r.notes.Set(ctx, NotesAddress, cells, r.Schema().Retention)
}

func noteTime(t time.Time) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(t.UnixMicro())))
}

// Maintain finishes corrections that arrived before their event, until ctx ends. It reports failures and goes on.
func (r *Repository) Maintain(ctx context.Context, report func(error)) {
	repeat := func(pause time.Duration, work func() error) {
		for ctx.Err() == nil {
			wait := pause
			if err := work(); err != nil && ctx.Err() == nil {
				report(fmt.Errorf("settle corrections: %w", err))
				wait = pollEvery
			}
			select {
			case <-ctx.Done():
			case <-time.After(wait):
			}
		}
	}
	var loops sync.WaitGroup
	swept := false
	loops.Go(func() {
		repeat(sweepEvery, func() error {
			// Settling reads a history for each note, so after its first sweep a process takes turns with the others.
			turn, err := r.notes.Swap(ctx, turnAddress, "turn", nil, []byte{noteFormat}, sweepEvery)
			if err == nil {
				err = r.sweep(ctx, turn || !swept)
			}
			swept = swept || err == nil
			return err
		})
	})
	since, seen := time.Now(), map[string]bool{}
	repeat(pollEvery, func() error {
		start, met := time.Now(), map[string]bool{}
		err := r.sweepNotes(ctx, noteTime(since.Add(-pollOverlap)), func(field string) bool {
			met[field] = true
			return !seen[field]
		}, r.settleNotes)
		if err == nil {
			since, seen = start, met
		}
		return err
	})
	loops.Wait()
}

// Sweep settles every noted correction whose earlier versions have arrived, and watches for those of the rest.
func (r *Repository) Sweep(ctx context.Context) error { return r.sweep(ctx, true) }

func (r *Repository) sweep(ctx context.Context, settle bool) error {
	r.corrected.sweeping.Lock()
	defer r.corrected.sweeping.Unlock()
	err := r.sweepNotes(ctx, "", func(string) bool { return true }, func(ctx context.Context, notes []note) error {
		if !settle {
			return nil
		}
		return r.settleNotes(ctx, notes)
	})
	if err == nil {
		r.corrected.age()
	}
	return err
}

// sweepNotes watches for the events of the wanted notes, and then passes those on.
func (r *Repository) sweepNotes(ctx context.Context, after string, wanted func(field string) bool, then func(context.Context, []note) error) error {
	return EachCellPage(ctx, r.notes, NotesAddress, after, 1000, func(cells []Cell) error {
		var notes []note
		for _, cell := range cells {
			if !wanted(cell.Field) {
				continue
			}
			parsed, err := parseNote(cell)
			if errors.Is(err, errDamagedNote) { // it would hold up every later note, for ever
				err = errors.Join(err, r.notes.Remove(ctx, NotesAddress, cell.Field))
			}
			if err != nil {
				return err
			}
			r.corrected.add(parsed.userID, parsed.id)
			notes = append(notes, parsed)
		}
		return then(ctx, notes)
	})
}

type note struct {
	field, userID, id string
	version           int64
}

var errDamagedNote = errors.New("a note of a correction is damaged: `verifier run --repair` settles the correction")

func parseNote(cell Cell) (note, error) {
	if cell.Value[0] > noteFormat {
		return note{}, fmt.Errorf("%w: a note of a correction, so upgrade Crossfade", ErrNewerFormat)
	}
	if len(cell.Field) > 8 && len(cell.Value) == 9 {
		if userID, id, ok := strings.Cut(cell.Field[8:], noteSeparator); ok {
			return note{cell.Field, userID, id, int64(binary.BigEndian.Uint64(cell.Value[1:]))}, nil
		}
	}
	return note{}, errDamagedNote
}

func (r *Repository) settleNotes(ctx context.Context, notes []note) error {
	noted := corrections{}
	for _, n := range notes {
		noted.add(n.userID, n.id, n.version)
	}
	unsettled, err := r.settle(ctx, noted, math.MaxInt)
	if err != nil {
		return err
	}
	var done []string
	for _, n := range notes {
		if _, open := unsettled[n.userID][n.id]; !open {
			done = append(done, n.field)
		}
	}
	if len(done) == 0 {
		return nil
	}
	return r.notes.Remove(ctx, NotesAddress, done...)
}
