package site

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/autopilot"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
)

func TestADroppedPodComesBackAsANewOne(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		east, west := f.tracker("east"), f.tracker("west")
		sole, missed := f.event(), f.event()
		f.cut.Store("west", true)
		f.write(west, sole)
		_, err := f.operator.DropPods(t.Context(), []string{"west", "wets"}, false, "")
		mustSay(t, err, `no pod "wets"`)
		must(t, west.Member.Ready())
		for _, want := range []string{"[pod west may hold the only copy", "[]"} {
			if warnings, err := f.operator.DropPods(t.Context(), []string{"west"}, false, ""); err != nil || !strings.HasPrefix(fmt.Sprint(warnings), want) {
				t.Fatalf("the drop says %q, %v", warnings, err)
			}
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
			for periodic.Sleep(t.Context(), 100*time.Millisecond) == nil && west.Member.Ready() == nil {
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

// altered is a cluster that tells of each change to the keyspace.
type altered struct {
	pods.Cluster
	tell func()
}

func (c altered) AddPods(context.Context) error             { c.tell(); return nil }
func (c altered) DropPods(context.Context, ...string) error { c.tell(); return nil }

func TestInitAddsNoPodToTheKeyspaceOfAnotherSite(t *testing.T) {
	inPods(t, phase.DualWrite, twoPods, func(t *testing.T, f *podFleet) {
		d, err := document.Load[map[string]string](t.Context(), f.Pod("east").Table(), family.Site.Row(""), "stamp")
		must(t, err)
		_, err = d.Swap(t.Context(), map[string]string{"site": "another", "part": d.Value["part"]})
		must(t, err)
		f.names = threePods
		s := f.process("east")
		s.Pods.Cluster = altered{s.Pods.Cluster, func() { t.Error("the keyspace was altered") }}
		_, err = s.Init(t.Context())
		mustSay(t, err, "belongs to a site")
	})
}

func TestPodsThatMayHaveGoneOnAloneAreNotDroppedUnasked(t *testing.T) {
	inPods(t, phase.Cassandra, threePods, func(t *testing.T, f *podFleet) {
		must(t, f.operator.Control.Retire(t.Context(), control.Change{}))
		s, others := f.process("east"), []string{"west", "north"}
		s.tables[composite.New] = switchable{s.tables[composite.New], &f.controlLost}
		s.Pods.Cluster = altered{s.Pods.Cluster, func() { f.controlLost.Store(false) }}
		f.controlLost.Store(true)
		f.down.Store("west", true)
		_, err := s.DropPods(t.Context(), others, true, "")
		mustSay(t, err, "pod north answers")
		f.down.Store("north", true)
		_, err = s.DropPods(t.Context(), others, false, "")
		mustSay(t, err, "may have gone on taking events without east")

		warnings, err := s.DropPods(t.Context(), others, true, "")
		if err != nil || len(warnings) != 3 || !strings.Contains(warnings[0], "nodetool repair") || len(f.state().Pods) != 1 {
			t.Fatalf("the drop says %q, %v, and leaves %+v", warnings, err, f.state().Pods)
		}
	})
}
