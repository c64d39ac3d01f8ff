package phase

import (
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// CopyComparisons returns the steps that compare only the old tables with their copies, in each pod that serves.
func (s State) CopyComparisons() (steps []Comparison) {
	for _, pod := range s.PodsIn(Serving) {
		steps = append(steps, Comparison{Pod: pod, Copies: true})
	}
	if len(steps) == 0 {
		return []Comparison{{Copies: true}}
	}
	return steps
}

func (s State) startCopyComparison(reports []Report) (FencingToken, error) {
	if s.Rung == MySQL || s.Retired || !s.has(Keyspace) {
		return FencingToken{}, Refuse(GatePhase, "migrator status", "the old tables are not copied to Cassandra in this phase")
	}
	token, err := s.newToken(composite.Old, composite.New, reports)
	token.AfterBackfill = s.Cassandra.IsBackfilled() || s.Reference() == composite.New
	token.VerifyEpoch = s.VerifyEpoch
	return token, err
}

// recordCopies is RecordVerdict for the copies alone. They are only a part of Cassandra, and so never make it complete.
func (s State) recordCopies(token FencingToken, differ bool) (State, error) {
	if differ {
		s.recordPod(token, [2]bool{composite.New: true}, time.Time{})
		s.withdraw(composite.New, s.Reference())
	}
	return s, s.Honours(token)
}
