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
	term       int           // counts the breaks in the lease
	attempts   map[int64]int // under way, by State.Generation
}

// Ticket stands for one attempt.
type Ticket struct {
	flags int64
	term  int
}

// State returns the newest state that the tracker has seen.
func (t *LeaseState) State() State { return t.state }

// Generation returns what the tracker may report.
func (t *LeaseState) Generation() int64 {
	oldest := t.state.Generation
	for flags := range t.attempts {
		oldest = min(oldest, flags)
	}
	return oldest
}

// Renew takes in a heartbeat, which began at start, wrote the lease, and only then read the state.
func (t *LeaseState) Renew(state State, start, now time.Time) error {
	if t.state.Revision > 0 && (state.Site != t.state.Site || state.Revision < t.state.Revision) {
		t.Resign()
		return fmt.Errorf("the control state went from revision %d of site %s to revision %d of site %s: was it restored from a backup?",
			t.state.Revision, t.state.Site, state.Revision, state.Site)
	}
	if !t.Valid(now) {
		t.term++
	}
	t.state, t.validUntil = state, start.Add(LeaseTime-leaseMargin)
	return nil
}

// Resign ends the lease.
func (t *LeaseState) Resign() { t.validUntil = time.Time{} }

// Valid reports whether the lease holds. It asks the wall clock too, as the monotonic one stops while a machine sleeps.
func (t *LeaseState) Valid(now time.Time) bool {
	return now.Before(t.validUntil) && now.Round(0).Before(t.validUntil.Round(0))
}

// Begin starts an attempt under State.
func (t *LeaseState) Begin(now time.Time) (Ticket, error) {
	if !t.Valid(now) {
		return Ticket{}, ErrNoLease
	}
	if t.attempts == nil {
		t.attempts = map[int64]int{}
	}
	t.attempts[t.state.Generation]++
	return Ticket{t.state.Generation, t.term}, nil
}

// End finishes an attempt, and returns nil if it may be acknowledged.
func (t *LeaseState) End(ticket Ticket, now time.Time) error {
	if t.attempts[ticket.flags]--; t.attempts[ticket.flags] == 0 {
		delete(t.attempts, ticket.flags)
	}
	if ticket.term != t.term || !t.Valid(now) {
		return ErrNoLease
	}
	return nil
}
