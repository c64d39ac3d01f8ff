package phase

import (
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// FencingToken allows a job to run, and is what its result is recorded against.
type FencingToken struct {
	Epoch  int64          `json:"epoch"`
	Source composite.Side `json:"source"`
	Target composite.Side `json:"target"`
	// AfterBackfill is set for a verification that began after the target's backfill. No other makes it complete.
	AfterBackfill bool `json:"after_backfill,omitempty"`
	// Doubts is State.Doubts when a verification began.
	Doubts int64 `json:"doubts,omitempty"`
	Comparison
	// Losses is State.Losses when a comparison of two pods began.
	Losses int64 `json:"losses,omitempty"`
}

// StartBackfill allows a copy to the target once every tracker writes there, so that nothing falls between the two.
func (s State) StartBackfill(target composite.Side, reports []Report) (FencingToken, error) {
	switch _, hasCassandra := s.Layout.find(Keyspace); {
	case s.Retired || !hasCassandra:
		return FencingToken{}, Refuse(GatePhase, "migrator status", "this site has one store, so there is nothing to copy")
	case s.Rung == MySQL && target == composite.New:
		return FencingToken{}, Refuse(GatePhase, At(DualWrite).Command(), "trackers do not write to Cassandra yet, so a copy would miss new events")
	case s.Rung == Cassandra:
		return FencingToken{}, Refuse(GatePhase, "migrator status", "trackers no longer write to MySQL; `migrator backfill --reverse` starts the way back")
	}
	return s.token(1-target, target, reports)
}

// StartVerify allows a comparison of the store whose completeness is in question with the other one.
// Where only one store is written, its lookups and corrections are checked against its own histories.
func (s State) StartVerify(reports []Report) (FencingToken, error) {
	source := s.Reference()
	target := 1 - source
	switch _, hasCassandra := s.Layout.find(Keyspace); {
	case s.Rung == Cassandra || !hasCassandra || (s.Rung == MySQL && s.MySQL.Damaged):
		target = source
	case s.Rung == MySQL:
		return FencingToken{}, Refuse(GatePhase, At(DualWrite).Command(), "trackers do not write to Cassandra yet, so there is nothing to compare")
	}
	token, err := s.token(source, target, reports)
	token.AfterBackfill, token.Doubts = s.Evidence(target).IsBackfilled(), s.Doubts
	return token, err
}

// StartIndexing allows the indexes that are not built yet to be built, in each store from its own histories.
func (s State) StartIndexing(reports []Report) (FencingToken, error) {
	return s.token(composite.Old, composite.Old, reports)
}

func (s State) token(source, target composite.Side, reports []Report) (FencingToken, error) {
	for _, part := range s.Parts() {
		if lacking := part.LackedBy(reports); part.Stage == Announced && len(lacking) > 0 {
			return FencingToken{}, Refuse(GateRollout, restartTrackers, "%s must be restarted with the config that has %s", strings.Join(lacking, ", "), part)
		} else if part.Stage == Announced {
			return FencingToken{}, Refuse(GateTrackers, "migrator status", "%s is not in use yet", part)
		}
	}
	return FencingToken{Epoch: s.Epoch, Source: source, Target: target}, s.RequireSettled(reports)
}

// Honours refuses a token from an earlier epoch, or for a pod that was lost since.
func (s State) Honours(w FencingToken) error {
	if w.Epoch != s.Epoch {
		return Refuse(GatePhase, "migrator status", "the phase or the config changed while this job ran, which voids its work")
	}
	return s.honoursPods(w)
}

// RecordBackfill returns the state after a whole backfill.
func (s State) RecordBackfill(w FencingToken, now time.Time) (State, error) {
	if evidence := s.Evidence(w.Target); !evidence.IsBackfilled() {
		evidence.Backfilled = now
	}
	return s, s.Honours(w)
}

// RecordIndexes returns the state after every store that is written has had its new indexes built.
func (s State) RecordIndexes(w FencingToken) (State, error) {
	s.Layout.Parts = slices.Clone(s.Layout.Parts)
	for i, part := range s.Layout.Parts {
		if part.Kind == Index && part.Stage == Required {
			s.Layout.Parts[i].Stage = Ready
		}
	}
	return s, s.Honours(w)
}
