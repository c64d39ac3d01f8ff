package site

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

var twoPods, threePods = []string{"east", "west"}, []string{"east", "west", "north"}

func mustSay(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func (f *podFleet) verify(options reconcile.VerifyOptions, want string) {
	f.t.Helper()
	verdict, err := f.operator.Worker().Verify(f.t.Context(), options)
	must(f.t, err)
	if got := fmt.Sprint(verdict.Verdict, verdict.Pods); got != want {
		f.t.Fatalf("the verdict is %s (%s), want %s", got, verdict, want)
	}
}

func TestALostPodBringsItsLastWritesBack(t *testing.T) {
	inPods(t, phase.Cassandra, threePods, func(t *testing.T, f *podFleet) {
		east, west := f.tracker("east"), f.tracker("west")
		sole, toEastOnly, missed := f.event(), f.event(), f.event()
		f.down.Store("north", true)
		f.write(west, toEastOnly)
		f.down.Delete("north")
		f.cut.Store("west", true)
		f.write(west, sole)
		f.down.Store("west", true)

		f.awaitStage("west", phase.Away)
		mustSay(t, west.Member.Ready(), "pod west is away")
		mustSay(t, west.Repository.Write(t.Context(), []events.Event{missed}), "pod west is away")
		f.write(east, missed)

		f.down.Clear()
		f.cut.Clear()
		f.await("west to be ready", func() bool { return west.Member.Ready() == nil })
		for _, name := range threePods {
			f.expect(f.files[name], sole, toEastOnly, missed)
		}
		f.verify(reconcile.VerifyOptions{}, "equal[{east serving equal} {north serving equal} {west serving equal}]")
	})
}

func TestCorrectionsFromBothSidesOfAnOutageAreSettled(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		east, west, event := f.tracker("east"), f.tracker("west"), f.event()
		f.write(east, event)
		f.cut.Store("west", true)
		f.write(west, repotest.Version(2, event))
		f.down.Store("west", true)
		f.write(east, repotest.Version(3, event))
		f.awaitStage("west", phase.Away)
		f.down.Clear()
		f.cut.Clear()
		f.awaitStage("west", phase.Serving)
		for _, name := range twoPods {
			f.expect(f.files[name], repotest.Version(3, event))
		}
	})
}

func TestAReturningPodLearnsWhatWasRetractedMeanwhile(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		east, west, event := f.tracker("east"), f.tracker("west"), f.event()
		f.write(west, event)
		f.down.Store("west", true)
		f.awaitStage("west", phase.Away)
		retraction := repotest.Version(2, event)
		retraction.Retracted = true
		f.write(east, retraction)
		time.Sleep(time.Minute)
		f.down.Clear()
		f.awaitStage("west", phase.Serving)
		f.await("west to be ready", func() bool { return west.Member.Ready() == nil })

		event.Time = event.Time.Add(time.Hour) // as when it is sent again with no time
		f.write(west, event)
		f.expect(f.files["west"])
	})
}

func TestOneLostPodLeavesTheFleetWhereItIs(t *testing.T) {
	inPods(t, phase.SomeReads, twoPods, func(t *testing.T, f *podFleet) {
		east, west := f.tracker("east"), f.tracker("west")
		f.cut.Store("west", true)
		sole := f.event()
		f.write(west, sole)
		f.down.Store("west", true)
		for range 40 {
			_ = west.Repository.Write(t.Context(), []events.Event{sole})
			time.Sleep(500 * time.Millisecond)
		}
		if state := f.state(); state.Rung != phase.SomeReads || state.Plan("east").ReadPercent != 100 || east.Member.Ready() != nil || west.Member.Ready() == nil {
			t.Fatalf("in %s, east's tracker says %v and west's %v", state.Position, east.Member.Ready(), west.Member.Ready())
		}

		mustSay(t, f.move(phase.Cassandra), "pod east has not been verified")
		f.verify(reconcile.VerifyOptions{Repair: true}, "equal[{east serving equal} {west away incomplete}]")
		must(t, f.move(phase.Cassandra))
		f.expect(f.files["east"], sole)
	})
}

func TestTheFleetStepsDownWhenNoTrackerHasAPod(t *testing.T) {
	inPods(t, phase.SomeReads, twoPods, func(t *testing.T, f *podFleet) {
		east, west := f.tracker("east"), f.tracker("west")
		f.down.Store("east", true)
		f.down.Store("west", true)
		f.await("the step down", func() bool { return east.Member.Ready() == nil && f.state().Rung == phase.DualWrite })
		must(t, f.operator.Control.AwaitSettled(t.Context()))
		owed := f.event()
		f.write(west, owed)

		f.down.Clear()
		f.await("the debt to be paid", func() bool { debt, err := east.Control.Debt(t.Context()); return debt == 0 && err == nil })
		f.expect(f.files["east"], owed)
	})
}

func TestInDualWriteAPodThatIsCutOffLeavesADebt(t *testing.T) {
	inPods(t, phase.DualWrite, twoPods, func(t *testing.T, f *podFleet) {
		f.tracker("east")
		f.cut.Store("west", true)
		f.awaitStage("west", phase.Away)
		west, event := f.tracker("west"), f.event()
		must(t, west.Member.Ready())
		f.write(west, event)
		time.Sleep(10 * time.Second)
		f.expect(f.files["east"], event)
	})
}

func TestTheSmallerSideOfAPartitionStopsServing(t *testing.T) {
	inPods(t, phase.Cassandra, threePods, func(t *testing.T, f *podFleet) {
		f.cut.Store("north", true)
		north := f.tracker("north")
		time.Sleep(2 * time.Second) // so that it is the first to give the others up
		f.tracker("east")
		time.Sleep(20 * time.Second)
		if serving := f.state().PodsIn(phase.Serving); !slices.Equal(serving, twoPods) || north.Member.Ready() == nil {
			t.Fatalf("%q serve, and north's tracker says %v", serving, north.Member.Ready())
		}
	})
}

func TestFailoverIsExplicit(t *testing.T) {
	inPods(t, phase.Cassandra, threePods, func(t *testing.T, f *podFleet) {
		stays, moves := f.tracker("north"), f.tracker("west", "north", "east")
		f.down.Store("west", true)
		f.down.Store("north", true)
		f.awaitStage("west", phase.Away)
		event := f.event()
		f.write(moves, event)
		f.expect(f.files["east"], event)
		if stays.Member.Ready() == nil || moves.Member.Ready() != nil {
			t.Fatalf("without failover a tracker says %v, and with it %v", stays.Member.Ready(), moves.Member.Ready())
		}
		f.down.Clear()
		f.await("the tracker to go home", func() bool { return moves.Pods.Router.Reach().Pod == "west" })
		f.expect(f.files["west"], event)
	})
}

func TestATrackerLeavesAPodThatOnlyPassesProbes(t *testing.T) {
	inPods(t, phase.SomeReads, twoPods, func(t *testing.T, f *podFleet) {
		f.tracker("east")
		west, event := f.tracker("west"), f.event()
		f.broken.Store("west", true)
		f.await("west's tracker to leave its pod", func() bool {
			return west.Repository.Write(t.Context(), []events.Event{event}) != nil && west.Member.Ready() != nil
		})
		f.broken.Clear()
		f.await("it to try again", func() bool { return west.Member.Ready() == nil })
		if state := f.state(); state.Rung != phase.SomeReads {
			t.Fatalf("the fleet went to %s", state.Position)
		}
	})
}

func TestAnOutageThatCouldNotBeRecordedCountsAfterwards(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		east, missed := f.tracker("east"), f.event()
		f.tracker("west")
		f.down.Store("west", true)
		f.write(east, missed)
		f.controlLost.Store(true)
		time.Sleep(10 * time.Second)
		f.down.Clear()
		time.Sleep(3 * time.Second)
		f.controlLost.Store(false)
		f.awaitStage("west", phase.Away)
		f.awaitStage("west", phase.Serving)
		f.expect(f.files["west"], missed)
	})
}

func TestANewPodIsCopiedWholeBeforeItServes(t *testing.T) {
	inPods(t, phase.Cassandra, []string{"east"}, func(t *testing.T, f *podFleet) {
		old, all := f.tracker("east"), make([]events.Event, 200) // too many to read one by one
		for i := range all {
			all[i] = f.event()
		}
		f.write(old, all...)
		f.names = twoPods
		f.down.Delete("west")
		_, err := f.process("west").Init(t.Context())
		mustSay(t, err, "pod west does not have this site's events")
		f.operator = f.process("east")
		f.operator.mustInit(t)
		f.tracker("east")
		west := f.tracker("west")
		time.Sleep(10 * time.Second)
		mustSay(t, west.Member.Ready(), "pod west is catching up") // as a tracker with the old config knows nothing of pods
		old.stop()
		f.await("west to be ready", func() bool { return west.Member.Ready() == nil })
		f.expect(f.files["west"], all...)
		if copied, err := f.mysql.Table().Get(t.Context(), driver.Address{Family: "jobs"}, "copy to west"); copied == nil {
			t.Errorf("the pod was not copied: %v", err)
		}
	})
}

func TestEachPodGetsItsOwnVerdict(t *testing.T) {
	inPods(t, phase.DualWrite, twoPods, func(t *testing.T, f *podFleet) {
		east := f.tracker("east")
		f.cut.Store("west", true) // too briefly to be noticed
		f.write(east, f.event())
		east.stop()
		f.cut.Clear()
		f.verify(reconcile.VerifyOptions{}, "differs[{east serving equal} {west serving differs}]")
		mustSay(t, f.move(phase.SomeReads), "found to differ")
		f.verify(reconcile.VerifyOptions{Repair: true}, "equal[{east serving equal} {west serving equal}]")
		must(t, f.move(phase.Cassandra))

		f.cut.Store("west", true)
		must(t, f.Pod("west").Put(t.Context(), f.operator.Schema(f.state()).Batch([]driver.Row{driver.NewRow(new(f.event()))})))
		f.verify(reconcile.VerifyOptions{}, "differs[{east serving differs} {west serving equal}]")
		_, err := f.operator.Worker().Verify(t.Context(), reconcile.VerifyOptions{Repair: true, Prune: true})
		mustSay(t, err, "nothing is pruned")
		f.verify(reconcile.VerifyOptions{Repair: true}, "equal[{east serving equal} {west serving equal}]")
		if rows, err := f.files["east"].Read(t.Context(), driver.History("u"), driver.Everything(9)); len(rows.Rows) != 2 {
			t.Fatalf("east has %v, %v", rows, err)
		}
	})
}

func TestTheWayBackWaitsForAPodThatMayHoldTheOnlyCopy(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		f.tracker("east")
		west, sole := f.tracker("west"), f.event()
		f.cut.Store("west", true)
		f.write(west, sole)
		f.down.Store("west", true)
		f.awaitStage("west", phase.Away)
		f.operator.mustMove(t, phase.AllReads)
		f.operator.mustComplete(t, composite.Old)
		mustSay(t, f.move(phase.DualWrite), "pod west may hold the only copy")

		f.down.Clear()
		f.cut.Clear()
		f.awaitStage("west", phase.Serving)
		mustSay(t, f.move(phase.DualWrite), "MySQL has not been verified")
		f.verify(reconcile.VerifyOptions{Repair: true}, "equal[{east serving equal} {west serving equal}]")
		must(t, f.move(phase.DualWrite))
		f.expect(f.mysql, sole)
	})
}

func TestTheControlServerIsRestoredWhileItsPodIsLost(t *testing.T) {
	inPods(t, phase.SomeReads, twoPods, func(t *testing.T, f *podFleet) {
		backup, err := os.ReadFile(filepath.Join(f.dir, "mysql"))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(f.dir, "backup"), backup, 0o600))
		east, event := f.tracker("east"), f.event()
		f.operator.mustMove(t, phase.Cassandra)
		f.write(east, event)
		time.Sleep(time.Second)
		f.down.Store("west", true)
		f.controlLost.Store(true)
		f.await("the lease to run out", func() bool { return east.Member.Ready() != nil })
		east.stop()

		f.mysql = f.open("backup")
		f.controlLost.Store(false)
		f.operator = f.process("east")
		if changes := f.operator.mustInit(t).Changes; len(changes) != 1 || !strings.Contains(changes[0], "recovered the control state of cassandra") {
			t.Fatalf("init said %q", changes)
		}
		east = f.tracker("east")
		f.awaitStage("west", phase.Away)
		if got := repotest.Pages(t, east.Repository, "", "u", repository.Query{}); !slices.Equal(got, []events.Event{event}) {
			t.Fatalf("the history is %v", got)
		}
	})
}

func TestOneBrokenLinkBetweenThreePodsTakesOneAwayForGood(t *testing.T) {
	inPods(t, phase.Cassandra, threePods, func(t *testing.T, f *podFleet) {
		east, west, fromEast, fromWest := f.tracker("east"), f.tracker("west"), f.event(), f.event()
		f.tracker("north")
		f.apart.Store("east west", true)
		f.apart.Store("west east", true)
		f.write(east, fromEast)
		f.write(west, fromWest)
		time.Sleep(time.Minute)
		if state := f.state(); len(state.PodsIn(phase.Away)) != 1 || state.Pod("north").Stage != phase.Serving || state.Losses != 1 {
			t.Fatalf("after %d losses the pods are %+v", state.Losses, state.Pods)
		}
		f.apart.Clear()
		f.await("all to serve", func() bool { return len(f.state().PodsIn(phase.Serving)) == 3 })
		for _, name := range threePods {
			f.expect(f.files[name], fromEast, fromWest)
		}
	})
}

// putAlone stores a new event in one pod, unnoticed.
func (f *podFleet) putAlone(pod string) events.Event {
	event := f.event()
	must(f.t, f.files[pod].Put(f.t.Context(), f.operator.Schema(f.state()).Batch([]driver.Row{driver.NewRow(&event)})))
	return event
}

func TestBeingEqualToAWrongPodProvesNothing(t *testing.T) {
	inPods(t, phase.Cassandra, threePods, func(t *testing.T, f *podFleet) {
		sole := f.putAlone("west")
		f.operator.mustMove(t, phase.AllReads)
		_, err := f.operator.Worker().Backfill(t.Context(), composite.Old, false)
		must(t, err)
		f.verify(reconcile.VerifyOptions{}, "differs[{east serving differs} {north serving incomplete} {west serving equal}]")
		if state := f.state(); !state.Pod("east").Differs || !state.Pod("north").Verified.IsZero() {
			t.Errorf("the pods are %+v", state.Pods)
		}
		mustSay(t, f.move(phase.DualWrite), "MySQL has not been verified")
		f.verify(reconcile.VerifyOptions{Repair: true}, "equal[{east serving equal} {north serving equal} {west serving equal}]")
		must(t, f.move(phase.DualWrite))
		f.expect(f.mysql, sole)
	})
}

func TestRowsThatAPodBringsBackAreCheckedAgainstMySQL(t *testing.T) {
	inPods(t, phase.SomeReads, twoPods, func(t *testing.T, f *podFleet) {
		f.tracker("east")
		f.down.Store("west", true)
		f.awaitStage("west", phase.Away)
		f.putAlone("west") // as if it had missed its removal
		f.verify(reconcile.VerifyOptions{}, "equal[{east serving equal} {west away incomplete}]")
		f.down.Clear()
		f.awaitStage("west", phase.Serving)
		mustSay(t, f.move(phase.Cassandra), "has not been verified since the pods changed")
	})
}

func TestAJobWithNoLeaseLeavesAPodThatIsLost(t *testing.T) {
	inPods(t, phase.SomeReads, twoPods, func(t *testing.T, f *podFleet) {
		f.tracker("east")
		job := f.process("west")
		_, err := job.Open(t.Context())
		must(t, err)
		f.cut.Store("west", true)
		f.awaitStage("west", phase.Away)
		state, err := job.Control.State(t.Context()) // as a follower does in each round
		must(t, err)
		batch := job.Schema(state).Batch([]driver.Row{driver.NewRow(new(f.event()))})
		mustSay(t, job.Worker().Stores[composite.New].Put(t.Context(), batch), "pod west is away")
	})
}
