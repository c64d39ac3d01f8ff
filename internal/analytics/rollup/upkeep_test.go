package rollup

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository"
)

// slipIn stores events that leave no mark.
func (s *testSite) slipIn(batch ...events.Event) {
	s.Helper()
	must(s, repository.New(s.store, s.table, s.schema).Write(s.Context(), batch))
}

func TestRowsThatAPodBringsBackAreCounted(t *testing.T) {
	s := newSite(t)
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
	s.slipIn(click("2", s.start, "a", "2"))
	if s.expectProblem("pod west"); s.ask("a", Query{}).Fresh.Until.After(hinted) {
		t.Fatal("the rollup claims to be fresh")
	}
	move(phase.Serving)
	s.expect("a", day, "2 3 1 2 1.5")
	s.expectFresh("a", hinted)
	if s.expectProblem(""); s.drain().Rows.Load() > 0 {
		t.Error("it was built once more")
	}

	s.pods = s.pods[:1]
	if s.drain().Rows.Load() == 0 {
		t.Error("it was not built again without the pod that was dropped")
	}
}

func TestARestoredControlTableIsNoticed(t *testing.T) {
	s := newSite(t)
	s.witness = openEmbedded(t).Table()
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	s.drain()
	backup, err := s.table.Get(t.Context(), catalogAddress, "catalog")
	must(t, err)
	s.slipIn(click("2", s.start, "a", "2")) // its marks are lost with the table
	must(t, Witness(t.Context(), s.table, s.witness, true))
	s.overwrite(catalogAddress, "catalog", func([]byte) []byte { return backup })

	must(t, Witness(t.Context(), s.table, s.witness, false))
	s.expectError(ErrBuilding)
	s.expectProblem("restored from a backup")
	s.drain()
	s.expect("a", day, "2 3 1 2 1.5")
	s.drain()
	s.expectProblem("")
}

func TestAStrandedMoveIsGivenUpOnceRetireIsSilent(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	to := openEmbedded(t).Table()
	must(t, StateTransfer{}.Prepare(t.Context(), s.table, to))
	s.table = to
	w := s.workerOn(s)
	w.WithoutMySQL = true
	must(t, w.Drain(t.Context()))
	s.expectError(errStranded)
	must(t, to.Remove(t.Context(), moveAddress, moveField))
	must(t, w.Drain(t.Context()))
	s.expect("a", day, "1 1 1 1 1")
}

func TestAMoveIsNotTakenForARestore(t *testing.T) {
	s := newSite(t)
	s.witness = openEmbedded(t).Table()
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	must(t, Witness(t.Context(), s.table, s.witness, true))
	from, to := s.table, openEmbedded(t).Table()
	must(t, StateTransfer{}.Prepare(t.Context(), from, to))
	s.table = to // as a tracker sees it a moment before it adopts the retired state
	must(t, Witness(t.Context(), s.table, s.witness, false))
	must(t, StateTransfer{}.Complete(t.Context(), from, to))
	s.expect("a", day, "1 1 1 1 1")
}
