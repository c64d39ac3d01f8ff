package phase

import (
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// FencingToken is given to a job when it starts. Its result counts only if the state still honours the token then.
type FencingToken struct {
	Epoch  int64          `json:"epoch"`
	Source composite.Side `json:"source"`
	Target composite.Side `json:"target"`
	// AfterBackfill is set for a verification that began after the target's backfill. No other makes it complete.
	AfterBackfill bool `json:"after_backfill,omitempty"`
	// VerifyEpoch is State.VerifyEpoch when a verification began.
	VerifyEpoch int64 `json:"doubts,omitempty"`
	Comparison
	// Losses is State.Losses when a comparison of two pods began.
	Losses int64 `json:"losses,omitempty"`
}

// StartBackfill allows a copy to the target once every tracker writes there, so that each event is either copied
// or written by its tracker.
func (s State) StartBackfill(target composite.Side, reports []Report) (FencingToken, error) {
	switch {
	case s.Retired || !s.has(Keyspace):
		return FencingToken{}, Refuse(GatePhase, "migrator status", "this site has one store, so there is nothing to copy")
	case s.Rung == MySQL && target == composite.New:
		return FencingToken{}, Refuse(GatePhase, At(DualWrite).Command(), "trackers do not write to Cassandra yet, so a copy would miss new events")
	case s.Rung == Cassandra:
		return FencingToken{}, Refuse(GatePhase, "migrator status", "trackers no longer write to MySQL; `migrator backfill --reverse` starts the way back")
	}
	return s.newToken(1-target, target, reports)
}

// StartVerify allows a comparison of the store whose completeness is in question with the other one.
// Where only one store is written, its lookups and corrections are checked against its own histories.
func (s State) StartVerify(reports []Report) (FencingToken, error) {
	source := s.Reference()
	target := 1 - source
	switch {
	case s.Rung == Cassandra || !s.has(Keyspace) || (s.Rung == MySQL && s.MySQL.Damaged):
		target = source
	case s.Rung == MySQL:
		return FencingToken{}, Refuse(GatePhase, At(DualWrite).Command(), "trackers do not write to Cassandra yet, so there is nothing to compare")
	}
	token, err := s.newToken(source, target, reports)
	token.AfterBackfill = s.Evidence(target).IsBackfilled()
	token.VerifyEpoch = s.VerifyEpoch
	return token, err
}

// StartIndexing allows the indexes that are not built yet to be built, in each store from its own histories.
func (s State) StartIndexing(reports []Report) (FencingToken, error) {
	return s.newToken(composite.Old, composite.Old, reports)
}

func (s State) newToken(source, target composite.Side, reports []Report) (FencingToken, error) {
	for _, part := range s.Parts() {
		if part.Stage != Announced {
			continue
		}
		if lacking := part.LackedBy(reports); len(lacking) > 0 {
			return FencingToken{}, Refuse(GateRollout, restartTrackers, "%s must be restarted with the config that has %s", strings.Join(lacking, ", "), part)
		}
		return FencingToken{}, Refuse(GateTrackers, "migrator status", "%s is not in use yet", part)
	}
	return FencingToken{Epoch: s.Epoch, Source: source, Target: target}, s.RequireSettled(reports)
}

// Honours refuses a token from an earlier epoch, or for a pod that was lost since.
func (s State) Honours(token FencingToken) error {
	if token.Epoch != s.Epoch {
		return Refuse(GatePhase, "migrator status", "the phase or the config changed while this job ran, which voids its work")
	}
	return s.honoursPods(token)
}

// RecordBackfill returns the state after a whole backfill.
func (s State) RecordBackfill(token FencingToken, now time.Time) (State, error) {
	if evidence := s.Evidence(token.Target); !evidence.IsBackfilled() {
		evidence.Backfilled = now
	}
	return s, s.Honours(token)
}

// RecordIndexes returns the state after every store that is written has had its new indexes built.
func (s State) RecordIndexes(token FencingToken) (State, error) {
	s.Layout.Parts = slices.Clone(s.Layout.Parts)
	for i, part := range s.Layout.Parts {
		if part.Kind == Index && part.Stage == Required {
			s.Layout.Parts[i].Stage = Ready
		}
	}
	return s, s.Honours(token)
}

// Reference returns the store that a verification takes as right: its histories say what every store should hold.
func (s State) Reference() composite.Side {
	if s.Rung == Cassandra || (s.has(Keyspace) && !s.MySQL.HasAllEvents()) {
		return composite.New
	}
	return composite.Old
}

// RecordVerdict returns the state after a verification that read everything. Wrong says, by composite.Side, which
// stores it left wrong, and asOf is when it began to read.
func (s State) RecordVerdict(token FencingToken, wrong [2]bool, asOf time.Time) (State, error) {
	// A store that was found wrong meanwhile may be wrong in a part that this verification had already passed.
	current := token.VerifyEpoch == s.VerifyEpoch
	source, target := s.Evidence(token.Source), s.Evidence(token.Target)
	if !current && wrong == [2]bool{} && (source.Differs || target.Differs) {
		return s, Refuse(GateVerify, "verifier run --repair", "a store was found to differ while this verification ran, perhaps in a part that it had passed")
	}
	if token.Copies {
		return s.recordCopies(token, wrong[composite.New])
	}
	s.recordPod(token, wrong, asOf)
	alone := token.Source == token.Target
	switch {
	case !current || wrong[token.Source]:
	case source.Damaged || (alone && source.Complete()):
		*source = Evidence{Backfilled: source.Backfilled, Verified: asOf}
	case alone:
		source.Differs = false
	}
	coversEveryPod := token.Target == composite.Old || len(s.UnverifiedPods()) == 0
	if current && !alone && !wrong[token.Target] && token.AfterBackfill && coversEveryPod {
		*target = Evidence{Backfilled: target.Backfilled, Verified: asOf}
	}
	for side, isWrong := range wrong {
		if isWrong {
			s.withdraw(composite.Side(side), token.Source)
		}
	}
	return s, s.Honours(token)
}

// RecordMismatch returns the state after a read found that the stores differ, and the stores that are no longer
// complete. Suspected says which stores the rows themselves show to be wrong. If none, the Reference is taken as right.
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

// withdraw marks a store that was found wrong as not complete. If it is the reference it stays that, since the other
// store may lack some of its events.
func (s *State) withdraw(side, reference composite.Side) {
	evidence := s.Evidence(side)
	*evidence = Evidence{Backfilled: evidence.Backfilled, Differs: true, Damaged: side == reference && evidence.HasAllEvents()}
	s.VerifyEpoch++
}

// Verdict describes a verification for the history. It names the source only if that is wrong.
func Verdict(token FencingToken, wrong [2]bool) string {
	sides := []composite.Side{token.Target}
	if wrong[token.Source] && token.Source != token.Target {
		sides = []composite.Side{token.Source, token.Target}
	}
	var parts []string
	for _, side := range sides {
		subject, verdict := StoreName(side), "equal"
		if token.Pod != "" && side == composite.New {
			subject += " in " + token.Pod
		}
		if wrong[side] {
			verdict = "differs"
		}
		parts = append(parts, "verified "+subject+": "+verdict)
	}
	return strings.Join(parts, "; ")
}
