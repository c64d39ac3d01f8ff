package site

import (
	"testing"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

func TestRetireKeepsTheThrottle(t *testing.T) {
	inPods(t, phase.Cassandra, onePod, func(t *testing.T, f *podFleet) {
		want := reconcile.Throttle{Rate: 5, Paused: true}
		f.throttle(want)
		must(t, f.operator.Control.Retire(t.Context(), control.Change{}))
		f.controlLost.Store(true)
		if got, err := reconcile.LoadThrottle(t.Context(), f.operator.Control); err != nil || got.Value != want {
			t.Errorf("%v: %v", got.Value, err)
		}
	})
}
