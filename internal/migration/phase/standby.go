package phase

import "time"

// AllowsStandby reports whether a tracker that cannot reach the control server may keep its lease in Cassandra.
func (s State) AllowsStandby() bool { return s.Rung == Cassandra && !s.Retired }

// CountsStandby reports whether the barrier must count such leases. On the way back it must until the reverse backfill
// is done: that may begin only once no tracker can acknowledge a write that MySQL does not get.
func (s State) CountsStandby() bool {
	return s.AllowsStandby() || (s.Rung == AllReads && !s.MySQL.IsBackfilled())
}

// Supersedes reports whether s is a later state than other. Generation come first, as they survive a restore of the control server.
func (s State) Supersedes(other State) bool {
	if s.Generation != other.Generation {
		return s.Generation > other.Generation
	}
	return s.Revision > other.Revision
}

// RenewStandby takes in a heartbeat that began at start, wrote the lease in Cassandra, and only then read the backup
// of the state there. It reports whether the lease holds.
//
// The barrier does the same in the opposite order: it backs its state up, and then reads those leases. So either it
// sees this lease, or this tracker sees its state.
func (t *LeaseState) RenewStandby(backup State, start, now time.Time) bool {
	state := t.state
	if backup.Supersedes(state) {
		state = backup
	}
	if state.Generation != t.state.Generation {
		t.Resign() // the barrier may not have seen this lease, so attempts under the older flags must not count
	}
	return state.AllowsStandby() && t.Renew(state, start, now) == nil
}
