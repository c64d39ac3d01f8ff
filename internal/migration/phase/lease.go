package phase

import (
	"errors"
	"fmt"
	"time"
)

// LeaseTime is how long others must see a lease go unrenewed, by their own clock, before they remove it.
// No two clocks are ever compared, so one that is wrong or jumps breaks nothing.
const LeaseTime = 4 * time.Second

// leaseMargin allows for clocks that run at different rates.
const leaseMargin = LeaseTime / 20

// ErrNoLease is the error of an attempt that its tracker's lease did not cover from start to end.
var ErrNoLease = errors.New("this tracker has no lease")

// LeaseState is a tracker's side of its lease. It is not safe for concurrent use.
type LeaseState struct {
	state      State
	validUntil time.Time
	term       int            // counts the breaks in the lease
	attempts   map[Ticket]int // under way
}

// Ticket records under which generation, erasures and term an attempt began.
type Ticket struct {
	generation int64
	erasures   int
	term       int
}

// State returns the newest state that the tracker has seen.
func (l *LeaseState) State() State { return l.state }

// Generation returns what the tracker may report: the oldest generation under which an attempt is still running.
func (l *LeaseState) Generation() int64 {
	oldest := l.state.Generation
	for ticket := range l.attempts {
		oldest = min(oldest, ticket.generation)
	}
	return oldest
}

// Erasures returns what the tracker may report: the shortest list of erasures under which an attempt is still running.
func (l *LeaseState) Erasures() int {
	shortest := l.state.Erasures
	for ticket := range l.attempts {
		shortest = min(shortest, ticket.erasures)
	}
	return shortest
}

// Renew records a heartbeat, which began at start, wrote the lease, and only then read the state.
func (l *LeaseState) Renew(state State, start, now time.Time) error {
	if l.state.Revision > 0 && (state.Site != l.state.Site || state.Revision < l.state.Revision || state.Erasures < l.state.Erasures) {
		l.Resign()
		return fmt.Errorf("the control state went from revision %d of site %s to revision %d of site %s: was it restored from a backup?",
			l.state.Revision, l.state.Site, state.Revision, state.Site)
	}
	if !l.Valid(now) {
		l.term++
	}
	l.state = state
	l.validUntil = start.Add(LeaseTime - leaseMargin)
	return nil
}

// Resign ends the lease.
func (l *LeaseState) Resign() { l.validUntil = time.Time{} }

// Valid reports whether the lease holds. It asks the wall clock too, as the monotonic one stops while a machine sleeps.
func (l *LeaseState) Valid(now time.Time) bool {
	return now.Before(l.validUntil) && now.Round(0).Before(l.validUntil.Round(0))
}

// Begin starts an attempt under State.
func (l *LeaseState) Begin(now time.Time) (Ticket, error) {
	if !l.Valid(now) {
		return Ticket{}, ErrNoLease
	}
	if l.attempts == nil {
		l.attempts = map[Ticket]int{}
	}
	ticket := Ticket{l.state.Generation, l.state.Erasures, l.term}
	l.attempts[ticket]++
	return ticket, nil
}

// End finishes an attempt, and returns nil if it may be acknowledged.
func (l *LeaseState) End(ticket Ticket, now time.Time) error {
	l.attempts[ticket]--
	if l.attempts[ticket] == 0 {
		delete(l.attempts, ticket)
	}
	if ticket.term != l.term || !l.Valid(now) {
		return ErrNoLease
	}
	return nil
}

// AllowsStandby reports whether a tracker that cannot reach the control server may keep its lease in Cassandra.
func (s State) AllowsStandby() bool { return s.Rung == Cassandra && !s.Retired }

// CountsStandby reports whether the barrier must count such leases. On the way back it must until the reverse backfill
// is done: that may begin only once no tracker can acknowledge a write that MySQL does not get.
func (s State) CountsStandby() bool {
	return s.AllowsStandby() || (s.Rung == AllReads && !s.MySQL.IsBackfilled())
}

// RenewStandby records a heartbeat that began at start, wrote the lease in Cassandra, and only then read the backup
// of the state there. It reports whether the lease holds.
//
// The barrier does the same in the opposite order: it backs its state up, and then reads those leases. So either it
// sees this lease, or this tracker sees its state.
func (l *LeaseState) RenewStandby(backup State, start, now time.Time) bool {
	state := l.state
	if backup.Supersedes(state) {
		state = backup
	}
	if state.Generation != l.state.Generation || state.Erasures != l.Erasures() {
		l.Resign() // the barrier may not have seen this lease, so attempts under the older state must not count
	}
	return state.AllowsStandby() && l.Renew(state, start, now) == nil
}
