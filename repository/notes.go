package repository

import (
	"context"
	"errors"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// CorrectionHorizon is how long after a correction a first version that comes again is hidden as it is written.
// The verifier finds one that comes later.
const CorrectionHorizon = 31 * 24 * time.Hour

// Notes is what all writers of a store know of its corrections. It lies in a Table.
type Notes struct {
	table     driver.Table
	corrected *register // every event that was corrected within the horizon
	foreign   *register // the corrected events of users' own tables, whose rows may change at any time
	// urgent corrections have probably left an earlier version in sight. Routine ones have only if its id was reused.
	urgent, routine backlog
	// shared, if set, is another table's list of corrected events, which is written and asked as well.
	shared *register
}

// NewNotes returns the notes that lie in table. It reads nothing yet.
func NewNotes(table driver.Table) *Notes {
	const fewEvents = 200
	clock := &tableClock{table: table}
	table = reissuing{table} // every write waits for the notes
	return &Notes{
		table:     table,
		corrected: newRegister(journal{table, clock, "corrected", 24 * time.Hour}, CorrectionHorizon, fewEvents),
		foreign:   newRegister(journal{table, clock, "corrected-rows", 0}, 0, 0),
		urgent:    newBacklog(table, clock, "urgent"),
		routine:   newBacklog(table, clock, "routine"),
	}
}

// SharedWith returns notes that also list corrected events in other, and ask it too. They are the step between two
// tables: their writers see the corrections of those who use either table alone, and are seen by both.
func (n *Notes) SharedWith(other *Notes) *Notes {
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

// splitCorrected tells the rows of events that were corrected before asOf from the others.
func (n *Notes) splitCorrected(ctx context.Context, rows []*driver.Row, asOf time.Time) (corrected, others []*driver.Row, err error) {
	corrected, others, err = n.corrected.split(ctx, rows, asOf)
	if err != nil || n.shared == nil {
		return corrected, others, err
	}
	more, others, err := n.shared.split(ctx, others, asOf)
	return append(corrected, more...), others, err
}

// TakeOver adds what the notes in another table have gained since the last call, and moves their unfinished work here.
// It may be cut short and repeated.
func (n *Notes) TakeOver(ctx context.Context, from *Notes) error {
	if err := n.corrected.takeOver(ctx, from.corrected); err != nil {
		return err
	}
	return errors.Join(
		n.foreign.takeOver(ctx, from.foreign),
		from.urgent.drain(ctx, func(pending corrections) error { return n.urgent.add(ctx, pending) }),
		from.routine.drain(ctx, func(pending corrections) error { return n.routine.add(ctx, pending) }),
		n.convertOldNotes(ctx, from.table),
	)
}

// Mirror adds the corrected events that another replica of the same table lists. It may be cut short and repeated.
// Notes that were opened before do not see them.
func (n *Notes) Mirror(ctx context.Context, from *Notes) error {
	return errors.Join(n.corrected.mirror(ctx, from.corrected), n.foreign.mirror(ctx, from.foreign))
}
