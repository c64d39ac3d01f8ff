// Package corrections hides the versions of an event that a later version replaces.
//
// A store cannot find an event by its id, and a correction may have another time or other indexed values than the
// version it replaces. So a Writer searches the user's history, and stores a marker beside each replaced row.
// The Notes, which all writers share, cover what one write cannot do: a register of corrected events hides a first
// version that arrives late, and a backlog lists the histories that must still be searched in full.
package corrections

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// Notes is what all writers of a store know of its corrections. It lies in a Table.
type Notes struct {
	table     notesTable
	corrected *register // the events corrected within its TTL; the verifier finds a first version that comes later
	foreign   *register // the corrected events of users' own tables, whose rows may change at any time
	// An urgent correction has probably left an earlier version visible. A routine one has only if the id was reused.
	urgent, routine backlog
	// shared, if set, is another table's list of corrected events, which is written and asked as well.
	shared *register
}

// NewNotes returns the notes that lie in table. It reads nothing yet.
func NewNotes(table driver.Table) *Notes {
	t := notesTable{table, &tableClock{table: table}}
	return &Notes{
		table:     t,
		corrected: newRegister(journal{t, family.Corrected, 24 * time.Hour}, family.CorrectedIDs, maxDirectLookups),
		foreign:   newRegister(journal{t, family.CorrectedRows, 0}, family.CorrectedRowIDs, 0),
		urgent:    newBacklog(t, family.UrgentBacklog),
		routine:   newBacklog(t, family.RoutineBacklog),
	}
}

// Locator returns the notes that are in use now, and those that other writers may have used until lately, or nil.
type Locator func() (current, former *Notes)

// Current returns the notes that are in use now. Call it at each use: they may move while a slow write is under way.
func (l Locator) Current() *Notes {
	current, _ := l()
	return current
}

// Fixed locates notes that stay in one table.
func Fixed(table driver.Table) Locator {
	notes := NewNotes(table)
	return func() (current, former *Notes) { return notes, nil }
}

// Placement says how far the notes have moved from an old table to a new one.
type Placement struct {
	InNew bool
	// Shared is set while some writers may use the old table alone, and others the new one alone.
	Shared bool
	// TakeOver is set while the other table may hold notes that must be brought over.
	TakeOver bool
	// MirroredAt is when Mirror last added past notes to the new table, which must then be read from its start again.
	MirroredAt time.Time
}

// Moving locates notes that move between two tables. If one of the tables is nil, they stay in the other.
func Moving(oldTable, newTable driver.Table, where func() Placement) Locator {
	if newTable == nil {
		return Fixed(oldTable)
	}
	var oldNotes *Notes
	if oldTable != nil {
		oldNotes = NewNotes(oldTable)
	}
	var mu sync.Mutex
	var mirroredAt time.Time
	newNotes := NewNotes(newTable)
	return func() (current, former *Notes) {
		placement := where()
		mu.Lock()
		defer mu.Unlock()
		if placement.MirroredAt.After(mirroredAt) {
			mirroredAt = placement.MirroredAt
			newNotes = NewNotes(newTable)
		}
		if oldNotes == nil {
			return newNotes, nil
		}
		current, other := oldNotes, newNotes
		if placement.InNew {
			current, other = newNotes, oldNotes
		}
		if placement.Shared {
			current = current.sharedWith(other)
		}
		if placement.TakeOver {
			return current, other
		}
		return current, nil
	}
}

// sharedWith returns notes that also list corrected events in other, and ask it too. Their writers then see the
// corrections of those who use either table alone, and are seen by both.
func (n *Notes) sharedWith(other *Notes) *Notes {
	both := *n
	both.shared = other.corrected
	return &both
}

func (n *Notes) addCorrected(ctx context.Context, hashes []eventHash) error {
	if err := n.corrected.add(ctx, hashes, original); err != nil || n.shared == nil {
		return err
	}
	return n.shared.add(ctx, hashes, copied)
}

// splitCorrected separates the rows of events that were corrected before asOf from the others.
func (n *Notes) splitCorrected(ctx context.Context, rows []*driver.Row, asOf time.Time) (corrected, others []*driver.Row, err error) {
	corrected, err = n.corrected.among(ctx, rows, asOf)
	others = without(rows, corrected)
	if err != nil || n.shared == nil {
		return corrected, others, err
	}
	more, err := n.shared.among(ctx, others, asOf)
	return append(corrected, more...), without(others, more), err
}

// TakeOver adds what the notes in another table have gained since the last call, and moves their unfinished work here.
// It may be cut short and repeated.
func (n *Notes) TakeOver(ctx context.Context, from *Notes) error {
	if err := n.corrected.takeOver(ctx, from.corrected); err != nil {
		return err
	}
	return errors.Join(
		n.foreign.takeOver(ctx, from.foreign),
		from.urgent.drain(ctx, func(pending byUser) error { return n.urgent.add(ctx, pending) }),
		from.routine.drain(ctx, func(pending byUser) error { return n.routine.add(ctx, pending) }),
		n.convertOldNotes(ctx, from.table),
	)
}

// Mirror adds the corrected events that another replica of the same table lists. It may be cut short and repeated.
// Notes that were opened before do not see them.
func (n *Notes) Mirror(ctx context.Context, from *Notes) error {
	return errors.Join(n.corrected.mirror(ctx, from.corrected), n.foreign.mirror(ctx, from.foreign))
}
