package site

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/autopilot"
	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
)

func TestADroppedPodComesBackAsANewOne(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		east, west := f.tracker("east"), f.tracker("west")
		sole, missed := f.event(), f.event()
		f.cut.Store("west", true)
		f.write(west, sole)
		mustSay(t, f.operator.DropPods(t.Context(), []string{"west", "wets"}, false, ""), `no pod "wets"`)
		must(t, west.Member.Ready())
		for range 2 {
			must(t, f.operator.DropPods(t.Context(), []string{"west"}, false, ""))
		}
		mustSay(t, west.Member.Ready(), "pod west is not part of this site")
		f.write(east, missed)

		f.cut.Clear()
		f.operator.mustInit(t)
		f.awaitStage("west", phase.Serving)
		for _, name := range twoPods {
			f.expect(f.files[name], sole, missed)
		}
	})
}

func TestARunGoesOnPastALostPod(t *testing.T) {
	inPods(t, phase.SomeReads, twoPods, func(t *testing.T, f *podFleet) {
		f.tracker("east")
		west, event := f.tracker("west"), f.event()
		f.down.Store("west", true)
		go func() {
			for control.Sleep(t.Context(), 100*time.Millisecond) == nil && west.Member.Ready() == nil {
				_ = west.Repository.Write(t.Context(), []events.Event{event})
			}
		}()
		pilot := autopilot.Pilot{
			Worker: f.operator.Worker(), Request: f.operator.Request, Say: t.Logf, Steps: []int{100}, Soak: 30 * time.Second,
			Repair: true, Finish: true, Limits: autopilot.Limits{ErrorPercent: 1, ReadP99: time.Second},
		}
		must(t, pilot.Run(t.Context()))
		if state := f.state(); state.Rung != phase.Cassandra || state.Pod("west").Stage != phase.Away {
			t.Fatalf("the run ended in %s with the pods %+v", state.Position, state.Pods)
		}
	})
}
