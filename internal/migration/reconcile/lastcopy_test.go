package reconcile_test

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestARowWithNoIntactCopyKeepsTheGateShut(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		edited := repotest.Batch(s.seed(3)[0])
		edited.Entries[0].Attributes = events.StoredAttributes(`{"edited":true}`)
		must(t, s.mysql.Put(s.ctx, edited))
		if counts := s.backfill(composite.New); counts.Quarantined != 1 {
			t.Fatalf("backfill: %s", counts)
		}
		verdict, err := s.Verify(s.ctx, reconcile.VerifyOptions{Repair: true})
		must(t, err)
		if err := s.move(phase.At(phase.Cassandra)); verdict.Verdict != reconcile.Differs || !refusedBy(err, phase.GateVerify) {
			t.Fatalf("the verdict is %s, and the move: %v", verdict.Verdict, err)
		}
	})
}

func TestTheWayBackKeepsWhatOnlyMySQLHas(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(3)
		s.backfill(composite.New)
		_, err := s.Verify(s.ctx, reconcile.VerifyOptions{})
		must(t, err)
		must(t, s.move(phase.At(phase.Cassandra)))
		must(t, s.cassandra.Delete(s.ctx, repotest.Batch(list[2]).Entries)) // as a TTL does
		must(t, s.move(phase.At(phase.AllReads)))
		s.backfill(composite.Old)
		_, err = s.Verify(s.ctx, reconcile.VerifyOptions{Repair: true})
		must(t, err)
		must(t, s.move(phase.At(phase.DualWrite)))
		s.expect(s.mysql, "", "u", list...)
		s.expect(s.cassandra, "campaign", "c", list...)
	})
}

func TestAnEventThatMySQLLostIsRestored(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(3)
		s.backfill(composite.New)
		must(t, s.mysql.Delete(s.ctx, repotest.Batch(list[1]).Entries))
		verdict, err := s.Verify(s.ctx, repair)
		must(t, err)
		if err := s.move(phase.At(phase.MySQL)); verdict.Verdict != reconcile.Differs || s.state().MySQL.Complete() || !refusedBy(err, phase.GateVerify) {
			t.Fatalf("the verdict is %s, MySQL %+v, and the way back: %v", verdict.Verdict, s.state().MySQL, err)
		}
		s.verify(reconcile.VerifyOptions{Repair: true, Restore: true}, reconcile.Equal, "e1 extra in cassandra [campaign=c click=1 history]")
		must(t, s.move(phase.At(phase.MySQL)))
		s.expect(s.mysql, "", "u", list...)
		s.expect(s.mysql, "campaign", "c", list...)
	})
}

func TestAnOwedRowThatIsAlteredWithdrawsBothStores(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.seed(3)
		s.backfill(composite.New)
		s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
		owed := altered(repotest.Event("u", "owed", time.Hour, `{}`))
		must(t, s.mysql.Put(s.ctx, owed))
		must(t, debt.NewLedger(s.Control.Table()).Owe(s.ctx, owed))
		_, err := s.PayDebt(s.ctx, s.state())
		if state := s.state(); err != nil || state.MySQL.Complete() || state.Cassandra.Complete() {
			t.Fatalf("MySQL is %+v, and Cassandra %+v: %v", state.MySQL, state.Cassandra, err)
		}
	})
}
