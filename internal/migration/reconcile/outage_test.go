package reconcile_test

import (
	"context"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/repotest"
)

// A worker may wait long for another's range. That time must not count against its retries once it takes the range.
func TestAShortOutageAfterALongWaitIsRetried(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.seed(3 * seededRows)
		s.RetryFor = 10 * time.Second
		ctx, stop := context.WithTimeout(s.ctx, 20*time.Second)
		defer stop()
		waitForOther := s.startBackfill(ctx, s.worker(s.mysql.Table()))
		time.AfterFunc(19*time.Second, func() { s.cassandra.Set(repotest.Down) })
		time.AfterFunc(26*time.Second, func() { s.cassandra.Set(repotest.Healthy) })
		_, err := s.Backfill(s.ctx, composite.New, false)
		if waitForOther() == nil || err != nil {
			t.Error(err)
		}
	})
}

// stalled is a payer that gets nowhere.
type stalled struct{ debt.Copier }

func (stalled) CopyKeys(ctx context.Context, _ []events.Key) (int64, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

// Once MySQL has been read without evidence, Cassandra is the source, and what that is owed looks extra in MySQL.
func TestPruneKeepsWhatCassandraIsOwed(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(1)
		s.backfill(composite.New)
		s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
		must(t, s.move(phase.At(phase.Cassandra)))
		_, err := s.Control.Move(s.ctx, control.Request{Move: phase.Move{To: phase.At(phase.DualWrite), Override: phase.Overridable}, Reason: "Cassandra is down"})
		must(t, err)

		acknowledged := repotest.Event("u", "acknowledged", time.Hour, `{}`)
		s.cassandra.Set(repotest.Down)
		must(t, s.tracker("a").Write(s.ctx, []events.Event{acknowledged}))
		s.cassandra.Set(repotest.Healthy)
		ctx, stop := context.WithCancel(s.ctx)
		waitForSlowPayer := inBackground(func() error {
			_, err := debt.Pay(ctx, s.Control.Table(), stalled{})
			return err
		})
		verdict, err := s.Verify(s.ctx, prune)
		stop()
		t.Log(verdict, err, waitForSlowPayer())
		s.expect(s.mysql, "", "u", acknowledged, list[0])
	})
}

func TestOneHungCallIsRetried(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.seed(1)
		s.RetryFor = time.Minute - time.Nanosecond // the default; on a real clock a timeout is always a little late
		s.cassandra.Set(repotest.Hung)
		time.AfterFunc(5*time.Second, func() { s.cassandra.Set(repotest.Healthy) })
		s.backfill(composite.New)
	})
}
