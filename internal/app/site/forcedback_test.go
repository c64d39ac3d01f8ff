package site

import (
	"errors"
	"testing"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// cutOff returns a tracker that keeps its lease in Cassandra alone.
func (f *podFleet) cutOff() podTracker {
	tr := f.tracker("east")
	f.trackersCutOff.Store(true)
	f.await("its lease on the control server to end", func() bool {
		leases, err := f.operator.Control.Leases(f.t.Context())
		return err == nil && len(leases) == 0
	})
	f.write(tr, f.event())
	return tr
}

// forceBack makes the move that is meant for a Cassandra that is lost.
func (f *podFleet) forceBack() {
	move := phase.Move{To: phase.At(phase.DualWrite), Override: []phase.Gate{phase.GateBackfill, phase.GateVerify}}
	_, err := f.operator.Control.Move(f.t.Context(), f.operator.Request(move, "a test"))
	must(f.t, err)
}

func (f *podFleet) expectNoLease(tr podTracker) {
	f.t.Helper()
	if err := tr.Repository.Write(f.t.Context(), []events.Event{f.event()}); !errors.Is(err, phase.ErrNoLease) {
		f.t.Fatalf("a write that MySQL does not get ended with %v", err)
	}
}

func TestAForcedWayBackStopsTrackersThatAreCutOff(t *testing.T) {
	inPods(t, phase.Cassandra, onePod, func(t *testing.T, f *podFleet) {
		tr := f.cutOff()
		f.forceBack()
		f.expectNoLease(tr)
	})
}

func TestAReverseBackfillAfterAForcedWayBackWaitsForTrackersThatAreCutOff(t *testing.T) {
	inPods(t, phase.Cassandra, onePod, func(t *testing.T, f *podFleet) {
		tr := f.cutOff()
		f.down.Store("east", true)
		f.forceBack()
		f.down.Delete("east")
		f.await("it to go on by the old backup", func() bool { return tr.Member.Leased() == nil })
		f.operator.mustComplete(t, composite.Old)
		f.expectNoLease(tr)
	})
}
