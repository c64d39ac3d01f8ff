package rollup

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
)

// writeUnmarked stores events that leave no mark.
func (s *testSite) writeUnmarked(batch ...events.Event) {
	s.Helper()
	must(s, repository.New(s.store, s.table, s.schema).Write(s.Context(), batch))
}

func TestRowsThatAPodBringsBackAreCounted(t *testing.T) {
	s := newSite(t)
	s.rung = phase.Cassandra
	s.pods = []phase.Pod{{Name: "east", Stage: phase.Serving, Since: s.start}, {Name: "west", Stage: phase.Serving, Since: s.start}}
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	move := func(stage phase.PodStage) (rows int64) {
		s.pods[1].Stage, s.pods[1].Since = stage, time.Now().UTC()
		return s.drain().Rows.Load()
	}
	if move(phase.Away) > 0 || move(phase.CatchingUp) > 0 {
		t.Fatal("a build began before the pod had caught up")
	}
	hinted := time.Now()
	s.writeUnmarked(click("2", s.start, "a", "2"))
	s.expectProblem("pod west")
	if s.ask("a", Query{}).Until.After(hinted) {
		t.Fatal("the rollup claims to be fresh")
	}
	move(phase.Serving)
	s.expect("a", day, "2 3 1 2 1.5")
	s.expectFresh("a", hinted)
	s.expectProblem("")
	if s.drain().Rows.Load() > 0 {
		t.Error("it was built once more")
	}

	s.pods = s.pods[:1]
	if s.drain().Rows.Load() == 0 {
		t.Error("it was not built again without the pod that was dropped")
	}
}

func TestARestoredControlTableIsNoticed(t *testing.T) {
	s := newSite(t)
	s.tables.SecondMySQL = openEmbedded(t).Table()
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	s.drain()
	backup, err := s.table.Get(t.Context(), catalogAddress, "catalog")
	must(t, err)
	s.writeUnmarked(click("2", s.start, "a", "2")) // its marks are lost with the table
	must(t, checkRestore(t.Context(), s.table, s.tables.SecondMySQL, true))
	s.overwrite(catalogAddress, "catalog", func([]byte) []byte { return backup })

	must(t, checkRestore(t.Context(), s.table, s.tables.SecondMySQL, false))
	s.expectError(ErrBuilding)
	s.expectProblem("restored from a backup")
	s.drain()
	s.expect("a", day, "2 3 1 2 1.5")
	s.drain()
	s.expectProblem("")
}

func TestAnUnfinishedMoveIsGivenUpOnceRetireIsSilent(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	to := openEmbedded(t).Table()
	must(t, StateTransfer{}.Prepare(t.Context(), s.table, to))
	s.table = to
	s.tables.MySQL = nil
	w := s.workerOn(s)
	must(t, w.Drain(t.Context()))
	s.expectError(errMoveUnfinished)
	must(t, to.Remove(t.Context(), moveAddress, moveField))
	must(t, w.Drain(t.Context()))
	s.expect("a", day, "1 1 1 1 1")
}

func TestAMoveIsNotTakenForARestore(t *testing.T) {
	s := newSite(t)
	s.tables.SecondMySQL = openEmbedded(t).Table()
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	must(t, checkRestore(t.Context(), s.table, s.tables.SecondMySQL, true))
	from, to := s.table, openEmbedded(t).Table()
	must(t, StateTransfer{}.Prepare(t.Context(), from, to))
	s.table = to // as a tracker sees it a moment before it adopts the retired state
	must(t, checkRestore(t.Context(), s.table, s.tables.SecondMySQL, false))
	must(t, StateTransfer{}.Complete(t.Context(), from, to))
	s.expect("a", day, "1 1 1 1 1")
}

// mayStop is a site whose tracker can stop being ready.
type mayStop struct {
	*testSite
	stopped atomic.Bool
	upkeeps atomic.Int64 // only upkeep asks for the state here
}

func (m *mayStop) Ready() error {
	if m.stopped.Load() {
		return phase.ErrNoLease
	}
	return nil
}

func (m *mayStop) State() phase.State {
	m.upkeeps.Add(1)
	return m.testSite.State()
}

func TestOneReadyTrackerDoesTheUpkeep(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	lead := func(ctx context.Context, site Site) {
		if err := s.workerOn(site).lead(ctx, func(err error) { t.Error(err) }); err != nil {
			t.Error(err)
		}
	}
	first, second := &mayStop{testSite: s}, &mayStop{testSite: s}
	running.Go(func() { lead(ctx, first) })
	testenv.Await(t, "the first to lead", func() bool { return first.upkeeps.Load() > 0 })
	brief, stop := context.WithTimeout(ctx, 30*time.Second) // it returns at once, unless it wrongly gets the lease
	defer stop()
	lead(brief, second)
	if second.upkeeps.Load() > 0 {
		t.Fatal("both did the upkeep")
	}
	first.stopped.Store(true)
	running.Wait()
	running.Go(func() { lead(ctx, second) })
	testenv.Await(t, "the second to take over", func() bool { return second.upkeeps.Load() > 0 })
}
