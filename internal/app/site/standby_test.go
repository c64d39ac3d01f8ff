package site

import (
	"errors"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/repotest"
)

// staysReady fails the test if a tracker is not ready at any moment of a while.
func (f *podFleet) staysReady(tr podTracker) {
	f.t.Helper()
	for start := time.Now(); time.Since(start) < 3*phase.LeaseTime; time.Sleep(50 * time.Millisecond) {
		must(f.t, tr.Member.Ready())
	}
}

func TestInCassandraTrackersNeedNoControlServer(t *testing.T) {
	for _, pods := range [][]string{onePod, twoPods} {
		inPods(t, phase.Cassandra, pods, func(t *testing.T, f *podFleet) {
			running := f.tracker("east")
			f.trackersCutOff.Store(true)
			f.staysReady(running)
			started := f.tracker("east")
			first, second := f.event(), f.event()
			f.write(running, first)
			f.write(started, second)
			if got := repotest.Pages(t, started.Repository, "", "u", repository.Query{}); len(got) != 2 || started.Member.ControlProblem() == nil {
				t.Errorf("read %v; the control server's problem is %v", got, started.Member.ControlProblem())
			}
			f.trackersCutOff.Store(false)
			f.staysReady(running)
			if reports, err := f.operator.Control.Reports(t.Context()); err != nil || len(reports) != 2 {
				t.Errorf("two trackers have the leases %v: %v", reports, err)
			}
		})
	}
}

func TestBelowCassandraATrackerNeedsTheControlServer(t *testing.T) {
	inPods(t, phase.AllReads, onePod, func(t *testing.T, f *podFleet) {
		tr := f.tracker("east")
		f.trackersCutOff.Store(true)
		time.Sleep(phase.LeaseTime)
		if err := tr.Member.Ready(); !errors.Is(err, phase.ErrNoLease) {
			t.Errorf("ready: %v", err)
		}
	})
}

func TestAPodDoesNotGoOnAloneWithoutTheControlServer(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		tr := f.tracker("east")
		f.trackersCutOff.Store(true)
		f.down.Store("west", true)
		time.Sleep(phase.LeaseTime)
		if err := tr.Member.Ready(); !errors.Is(err, phase.ErrNoLease) {
			t.Errorf("ready: %v", err)
		}
	})
}

func TestTheWayBackWaitsForATrackerThatHasOnlyCassandra(t *testing.T) {
	for _, pods := range [][]string{onePod, twoPods} {
		inPods(t, phase.Cassandra, pods, func(t *testing.T, f *podFleet) {
			tr := f.tracker(pods[len(pods)-1])
			f.trackersCutOff.Store(true)
			f.staysReady(tr)
			acknowledged := make(chan []events.Event)
			go func() {
				var list []events.Event
				for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(200 * time.Millisecond) {
					if event := f.event(); tr.Repository.Write(t.Context(), []events.Event{event}) == nil {
						list = append(list, event)
					}
				}
				acknowledged <- list
			}()
			time.Sleep(time.Second)
			must(t, f.move(phase.AllReads))
			f.operator.mustComplete(t, composite.Old)
			f.operator.mustComplete(t, composite.Old)
			must(t, f.move(phase.DualWrite))
			f.expect(f.mysql, <-acknowledged...)
		})
	}
}

func TestATrackerThatHasOnlyCassandraFollowsARetirement(t *testing.T) {
	inPods(t, phase.Cassandra, onePod, func(t *testing.T, f *podFleet) {
		tr := f.tracker("east")
		f.trackersCutOff.Store(true)
		f.staysReady(tr)
		must(t, f.operator.Control.Retire(t.Context(), control.Change{}))
		f.staysReady(tr)
		if !tr.Member.State().Retired || tr.Member.ControlProblem() != nil {
			t.Errorf("retired: %t; problem: %v", tr.Member.State().Retired, tr.Member.ControlProblem())
		}
	})
}
