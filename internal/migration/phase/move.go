package phase

import (
	"slices"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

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
			// Each old table may be held up by a cause of its own.
			known := slices.ContainsFunc(blockers, func(b Blocker) bool { return b == blocker || (b.Gate == blocker.Gate && b.Gate != GateTables) })
			overridden := slices.Contains(move.Override, blocker.Gate) && slices.Contains(Overridable, blocker.Gate)
			if !known && !overridden {
				blockers = append(blockers, blocker)
			}
		}
		path = append(path, next)
		at = next
	}
	if i := slices.IndexFunc(blockers, func(b Blocker) bool { return b.Gate == GateDebt }); i >= 0 {
		debt := blockers[i] // goes last: trackers pay it by themselves, so any other gate gives better advice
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
		if slices.Contains(move.Override, blocker.Gate) && !slices.Contains(gates, blocker.Gate) {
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
	from, to := s.Position, path[0]
	s.TablesWaived = slices.Contains(s.Overridden(move, facts), GateTables)
	for _, side := range []composite.Side{composite.Old, composite.New} {
		if from.Rung.Writes(side) && !to.Rung.Writes(side) {
			s.reset(side)
		} else if from.addsReads(to, side) {
			s.Evidence(side).Waived = !s.Evidence(side).Complete()
		}
	}
	s.Position = to
	s.Since = now
	s.Generation++
	return s, nil
}

// addsReads reports whether the step to the next position relies more on a store for reads, so that the store must be complete.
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
