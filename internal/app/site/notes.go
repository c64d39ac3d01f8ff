package site

import (
	"time"

	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// movingNotes keeps the notes of corrections in a store that writes need anyway, so they follow the phase.
// In Cassandra they lie in the table that needs only one pod.
func (s *Session) movingNotes() corrections.Locator {
	return corrections.Moving(s.tables[composite.Old], s.witnesses, func() corrections.Placement {
		state := s.Member.State()
		return corrections.Placement{
			InNew:      state.Rung == phase.Cassandra,
			Shared:     state.Rung == phase.AllReads, // the rungs above and below use one table each
			TakeOver:   state.Rung >= phase.AllReads && !state.Retired && s.Member.ControlProblem() == nil,
			MirroredAt: lastAdmission(state),
		}
	})
}

// lastAdmission returns when a pod last finished catching up and began to serve.
func lastAdmission(state phase.State) (last time.Time) {
	for _, pod := range state.Pods {
		if pod.Stage == phase.Serving && pod.Since.After(last) {
			last = pod.Since
		}
	}
	return last
}
