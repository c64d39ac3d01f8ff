package phase

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// Facts is what the gates need beside the state. They must be gathered after it, and the reports before the debt:
// a tracker reports a rung only once it has recorded all the debt of the one before.
type Facts struct {
	Reports []Report
	// Debt is the number of events that Cassandra is owed.
	Debt int64
	// CassandraProblem says why Cassandra cannot be relied on now. Only a move up the ladder needs it.
	CassandraProblem string
	// CassandraNext is what to do about that, if more is known than that it is down.
	CassandraNext string
	// Tables is needed only then, too.
	Tables TableFacts
}

// TableFacts says which old tables their application has changed.
type TableFacts struct {
	// Unfollowed have changed since they were last copied, and no follower keeps up with them.
	Unfollowed []string
	// Unverified have changed since the last verification began.
	Unverified []string
	// Problem says why that could not be told.
	Problem string
}

// Blockers returns what keeps a site from a rung. From AllReads on, nothing may be in an old table alone.
func (t TableFacts) Blockers(to Rung) []Blocker {
	switch {
	case t.Problem != "":
		return []Blocker{{GateTables, t.Problem, "migrator status"}}
	case to >= AllReads && len(t.Unverified) > 0:
		reason := strings.Join(t.Unverified, ", ") + " changed after the last verification began: stop the application that writes there"
		return []Blocker{{GateTables, reason, "verifier run --repair"}}
	case len(t.Unfollowed) > 0:
		return []Blocker{{GateTables, strings.Join(t.Unfollowed, ", ") + " changed since the last copy, and no follower is keeping up", "migrator backfill --follow"}}
	}
	return nil
}

// Move is a request to go to another position.
type Move struct {
	To       Position
	Override []Gate
}

// Retreat returns the move that the fleet makes by itself when Cassandra cannot be relied on. Damage in MySQL does
// not hold it up, since the alternative is to serve nothing.
func Retreat(to Rung) Move { return Move{To: At(to), Override: []Gate{GateVerify}} }

// Path returns the positions that the move passes through, or refuses it whole if a gate on the way is shut.
func (s State) Path(move Move, facts Facts) ([]Position, error) {
	var path []Position
	var blockers []Blocker
	for at := s.Position; !at.Equal(move.To); {
		next := at.toward(move.To)
		for _, blocker := range s.gates(at, next, facts) {
			known := slices.ContainsFunc(blockers, func(b Blocker) bool { return b.Gate == blocker.Gate })
			if !known && (!slices.Contains(move.Override, blocker.Gate) || !slices.Contains(Overridable, blocker.Gate)) {
				blockers = append(blockers, blocker)
			}
		}
		path, at = append(path, next), next
	}
	if i := slices.IndexFunc(blockers, func(b Blocker) bool { return b.Gate == GateDebt }); i >= 0 {
		debt := blockers[i] // trackers pay it by themselves, so any other gate says better what to do next
		blockers = append(slices.Delete(blockers, i, i+1), debt)
	}
	if len(blockers) > 0 {
		return nil, &Refusal{blockers}
	}
	return path, nil
}

func (p Position) toward(goal Position) Position {
	switch {
	case goal.Rung > p.Rung+1:
		return At(p.Rung + 1)
	case goal.Rung < p.Rung-1:
		return At(p.Rung - 1)
	default:
		return goal
	}
}

// Overridden returns the gates that the move's first step passes only because they are overridden.
func (s State) Overridden(move Move, facts Facts) (gates []Gate) {
	for _, blocker := range s.gates(s.Position, s.toward(move.To), facts) {
		if slices.Contains(move.Override, blocker.Gate) {
			gates = append(gates, blocker.Gate)
		}
	}
	return gates
}

// Between reports whether p lies strictly between two positions on the ladder.
func (p Position) Between(a, b Position) bool {
	return min(a.Rung, b.Rung) < p.Rung && p.Rung < max(a.Rung, b.Rung)
}

// NeedsCassandra reports whether any gate of the move asks about Cassandra. None on the way back does.
func (s State) NeedsCassandra(move Move) bool {
	return (move.To.Rung > s.Rung && move.To.Rung >= BothWrite) || s.addsReads(move.To, composite.New)
}

// Step returns the state after the move's first step.
func (s State) Step(move Move, facts Facts, now time.Time) (State, error) {
	path, err := s.Path(move, facts)
	if err != nil || len(path) == 0 {
		return s, err
	}
	if err := s.RequireSettled(facts.Reports); err != nil {
		return s, err
	}
	from, to, overridden := s.Position, path[0], s.Overridden(move, facts)
	for _, side := range []composite.Side{composite.Old, composite.New} {
		if evidence := s.Evidence(side); from.Rung.Writes(side) && !to.Rung.Writes(side) {
			s.void(side)
		} else if from.addsReads(to, side) {
			evidence.Waived = !evidence.Complete()
		}
	}
	s.Position, s.Since, s.TablesWaived = to, now, slices.Contains(overridden, GateTables)
	s.Generation++
	return s, nil
}

// addsReads reports whether going to the next position asks more of a store's completeness.
func (p Position) addsReads(next Position, side composite.Side) bool {
	if side == composite.Old {
		return p.Rung == AllReads && next.Rung == SomeReads
	}
	if p.Rung != SomeReads || next.Rung != SomeReads {
		return next.Rung >= SomeReads && next.Rung > p.Rung
	}
	isNew := func(name string) bool { return !slices.Contains(p.Instances, name) }
	return next.Percent > p.Percent || (len(p.Instances) > 0 && (len(next.Instances) == 0 || slices.ContainsFunc(next.Instances, isNew)))
}

func (s State) gates(from, to Position, facts Facts) (blockers []Blocker) {
	block := func(gate Gate, next, reason string, args ...any) {
		blockers = append(blockers, Blocker{gate, fmt.Sprintf(reason, args...), next})
	}
	if s.Retired {
		block(GatePhase, "migrator status", "this site runs on Cassandra alone, so there is no other phase to go to")
		return blockers
	}
	if from.Rung == MySQL {
		if _, ok := s.Layout.find(Keyspace); !ok {
			block(GateConfig, "migrator init", "this site has no Cassandra: add a cassandra section to the config")
		}
		for _, part := range s.Parts(Keyspace, DataCentre) {
			name := part.String()
			if part.Kind == Keyspace {
				name = "Cassandra"
			}
			if lacking := part.LackedBy(facts.Reports); len(lacking) > 0 {
				block(GateRollout, restartTrackers, "%s must be restarted with the config that has %s", strings.Join(lacking, ", "), name)
			}
		}
	}
	if from.addsReads(to, composite.Old) {
		blockers = append(blockers, s.incomplete(composite.Old)...)
	}
	endsReadsOfCassandra := from.Rung == SomeReads && to.Rung < SomeReads
	if (endsReadsOfCassandra && s.onlyCassandraIsRight()) || (to.Rung == MySQL && s.MySQL.Damaged) {
		block(GateVerify, "verifier run --repair", "MySQL was found damaged, so it cannot do without Cassandra's copy")
	}
	addsReads := from.addsReads(to, composite.New)
	if addsReads {
		blockers = append(blockers, s.incomplete(composite.New)...)
		if s.Quarantine.Holds() {
			block(GateQuarantine, "migrator quarantine list", "%d rows cannot be events: fix them and verify again, or accept their loss", s.Quarantine.Rows)
		}
		blockers = append(blockers, facts.Tables.Blockers(to.Rung)...)
	}
	if addsReads || (from.Rung == DualWrite && to.Rung == BothWrite) {
		if facts.CassandraProblem != "" {
			block(GateCassandra, cmp.Or(facts.CassandraNext, "bring Cassandra back"), "%s", facts.CassandraProblem)
		}
		if facts.Debt > 0 {
			block(GateDebt, "migrator backfill", "Cassandra is owed %d events, which trackers replay once it answers", facts.Debt)
		}
	}
	for _, name := range to.Instances {
		if running := instances(facts.Reports, func(Report) bool { return true }); addsReads && !slices.Contains(running, name) {
			block(GateInstances, "migrator status", "no tracker is named %q; those running are %v", name, running)
		}
	}
	return blockers
}

// incomplete returns what a store lacks before it may be read.
func (s State) incomplete(side composite.Side) (blockers []Blocker) {
	evidence, name := s.Evidence(side), StoreName(side)
	if !evidence.IsBackfilled() {
		next := "migrator backfill"
		if side == composite.Old {
			next += " --reverse"
		} else if s.Rung == MySQL {
			next = At(DualWrite).Command()
		}
		blockers = append(blockers, Blocker{GateBackfill, name + " has not been backfilled with the events that it missed", next})
	}
	if side == composite.New && !evidence.Complete() && !s.MySQL.IsBackfilled() {
		return append(blockers, Blocker{GateVerify, "MySQL lacks events, so Cassandra cannot be verified against it", "migrator backfill --reverse"})
	}
	if evidence.Differs {
		return append(blockers, Blocker{GateVerify, name + " was found to differ", "verifier run --repair"})
	}
	if !evidence.Complete() {
		return append(blockers, Blocker{GateVerify, name + " has not been verified after a backfill", "verifier run"})
	}
	return append(blockers, s.podBlockers(side)...)
}

// Retire returns the state of a site that no longer needs MySQL.
func (s State) Retire(reports []Report) (State, error) {
	if s.Retired {
		return s, nil
	}
	if s.Rung != Cassandra {
		return s, Refuse(GatePhase, At(Cassandra).Command(), "MySQL is still in use in %s", s.Position)
	}
	s.Retired = true
	return s, s.RequireSettled(reports)
}
