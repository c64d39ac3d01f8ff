package status

import (
	"cmp"
	"fmt"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// addStoreProblems lists the stores that do not answer or were found wrong. What the trackers have not yet noticed,
// or where none runs, comes from the probes.
func (s *Status) addStoreProblems(state phase.State, embedded bool, probes [2]error) {
	for _, side := range []composite.Side{composite.Old, composite.New} {
		name, health := phase.StoreName(side), s.Health.Of(side)
		if embedded {
			name = "The embedded store"
		}
		if probes[side] != nil {
			health.Failure = cmp.Or(health.Failure, probes[side].Error())
		}
		if health.Failure != "" {
			s.Problems = append(s.Problems, fmt.Sprintf("%s is failing: %s", name, health.Failure))
		}
		if state.Evidence(side).Differs {
			s.Problems = append(s.Problems, name+" was found to differ, so it is not complete until `verifier run --repair` passes")
		}
	}
}
