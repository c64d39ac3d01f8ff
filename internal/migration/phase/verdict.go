package phase

import (
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// Reference returns the store whose histories say what every store should hold.
func (s State) Reference() composite.Side {
	_, hasCassandra := s.Layout.find(Keyspace)
	if s.Rung == Cassandra || (hasCassandra && !s.MySQL.HasAllEvents()) {
		return composite.New
	}
	return composite.Old
}

// RecordVerdict returns the state after a verification that read everything. Wrong says, by composite.Side, which
// stores it left wrong, and asOf is when it began to read.
func (s State) RecordVerdict(w FencingToken, wrong [2]bool, asOf time.Time) (State, error) {
	// A store that was found wrong meanwhile may be wrong in a part that this verification had already passed.
	current := w.Doubts == s.Doubts
	source, target := s.Evidence(w.Source), s.Evidence(w.Target)
	if !current && wrong == [2]bool{} && (source.Differs || target.Differs) {
		return s, Refuse(GateVerify, "verifier run --repair", "a store was found to differ while this verification ran, perhaps in a part that it had passed")
	}
	s.recordPod(w, wrong, asOf)
	alone := w.Source == w.Target
	switch {
	case !current || wrong[w.Source]:
	case source.Damaged || (alone && source.Complete()):
		*source = Evidence{Backfilled: source.Backfilled, Verified: asOf}
	case alone:
		source.Differs = false
	}
	coversEveryPod := w.Target == composite.Old || len(s.UnverifiedPods()) == 0
	if current && !alone && !wrong[w.Target] && w.AfterBackfill && coversEveryPod {
		*target = Evidence{Backfilled: target.Backfilled, Verified: asOf}
	}
	for side, isWrong := range wrong {
		if isWrong {
			s.withdraw(composite.Side(side), w.Source)
		}
	}
	return s, s.Honours(w)
}

// RecordMismatch returns the state after a read found that the stores differ, and the stores that it costs their
// completeness. Suspected says which stores the rows themselves speak against. If none, the Reference is right.
func (s State) RecordMismatch(suspected [2]bool) (_ State, withdrawn []composite.Side) {
	reference, wrong := s.Reference(), suspected
	if suspected == [2]bool{} {
		wrong[1-reference] = true
	}
	for _, side := range []composite.Side{composite.Old, composite.New} {
		if !wrong[side] || !s.Evidence(side).Complete() {
			continue
		}
		if side == composite.New {
			s.unverifyPods()
		}
		s.withdraw(side, reference)
		withdrawn = append(withdrawn, side)
	}
	return s, withdrawn
}

// withdraw takes the completeness from a store that was found wrong. The reference stays the reference, since the
// other store is not known to have all that it has.
func (s *State) withdraw(side, reference composite.Side) {
	evidence := s.Evidence(side)
	*evidence = Evidence{Backfilled: evidence.Backfilled, Differs: true, Damaged: side == reference && evidence.HasAllEvents()}
	s.Doubts++
}

// Verdict describes a verification for the history. It names the source only if that is wrong.
func Verdict(w FencingToken, wrong [2]bool) string {
	sides := []composite.Side{w.Target}
	if wrong[w.Source] && w.Source != w.Target {
		sides = []composite.Side{w.Source, w.Target}
	}
	var parts []string
	for _, side := range sides {
		subject, verdict := StoreName(side), "equal"
		if w.Pod != "" && side == composite.New {
			subject += " in " + w.Pod
		}
		if wrong[side] {
			verdict = "differs"
		}
		parts = append(parts, "verified "+subject+": "+verdict)
	}
	return strings.Join(parts, "; ")
}
