package site

import (
	"testing"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

func TestRetireKeepsTheThrottle(t *testing.T) {
	inPods(t, phase.Cassandra, onePod, func(t *testing.T, f *podFleet) {
		want := job.Throttle{Rate: 5, Paused: true}
		f.throttle(want)
		must(t, f.operator.Control.Retire(t.Context(), control.Change{}))
		f.controlLost.Store(true)
		if got, err := job.LoadThrottle(t.Context(), f.operator.Control.Table()); err != nil || got != want {
			t.Errorf("%v: %v", got, err)
		}
	})
}
