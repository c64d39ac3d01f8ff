package control_test

import (
	"testing"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestAQuickWayBackLosesNoNote(t *testing.T) {
	onSite(t, phase.Cassandra, func(t *testing.T, s *site) {
		s.move(to(phase.AllReads))
		// As a tracker notes it that has yet to follow that step.
		note := noteOfCorrection("u", "e")
		must(t, s.successor.Set(s.ctx, family.FormatOneNotes.Row(""), []driver.Cell{note}, 0))
		s.move(to(phase.DualWrite))
		if rows := rowsPutFor(t, s.home, repotest.Event("u", "e", 0, `{}`)); rows != 2 {
			t.Errorf("a late first version made %d rows, and not one with its marker", rows)
		}
	})
}
