package reconcile_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

const (
	pagesPerRange = 4
	seededPages   = spansPerTable * pagesPerRange
	seededRows    = seededPages * pageRows
)

var allCopied = job.Counts{Read: seededRows, Written: seededRows}

func (s *site) startBackfill(ctx context.Context, w *reconcile.Worker) (wait func() error) {
	return inBackground(func() error {
		_, err := w.Backfill(ctx, composite.New, false)
		return err
	})
}

func TestBackfillResumesAfterCancel(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(seededRows)
		ctx, cancel := context.WithTimeout(s.ctx, 2*pageTime+pageTime/2)
		defer cancel()
		if _, err := s.Backfill(ctx, composite.New, false); !errors.Is(err, context.DeadlineExceeded) || s.state().Cassandra.IsBackfilled() {
			t.Fatal(err)
		}
		if jobs, err := reconcile.Unfinished(s.ctx, s.Control, s.state()); err != nil || len(jobs) != 1 || jobs[0].Written != seededRows/2 {
			t.Errorf("%+v: %v", jobs, err)
		}
		for range 2 {
			if counts := s.backfill(composite.New); counts != allCopied || s.mysql.pages.Load() != seededPages || !s.state().Cassandra.IsBackfilled() {
				t.Fatalf("%v in %d pages", counts, s.mysql.pages.Load())
			}
		}
		s.expect(s.cassandra, "", "u", list...)
		s.expect(s.cassandra, "campaign", "c", list...)
	})
}

// mortalTable takes no more writes once its process is dead.
type mortalTable struct {
	driver.Table
	dead atomic.Bool
}

func (m *mortalTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	if m.dead.Load() {
		return false, repotest.ErrInjected
	}
	return m.Table.Swap(ctx, at, field, old, next, ttl)
}

func TestTwoWorkersShareAJobAndOneTakesOver(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(seededRows)
		table := &mortalTable{Table: s.mysql.Table()}
		doomed, mostWorkers := s.worker(table), 0
		doomed.Parallel = 1
		s.Report = func(p job.Progress) { mostWorkers = max(mostWorkers, p.Workers) }
		ctx, kill := context.WithCancel(s.ctx)
		waitForDoomed := s.startBackfill(ctx, doomed)
		time.AfterFunc(2*pageTime+pageTime/2, func() {
			table.dead.Store(true)
			kill()
		})
		if counts := s.backfill(composite.New); counts != allCopied || mostWorkers != 2 || s.mysql.pages.Load() != seededPages || waitForDoomed() == nil {
			t.Errorf("%v by %d workers in %d pages", counts, mostWorkers, s.mysql.pages.Load())
		}
		s.expect(s.cassandra, "", "u", list...)
	})
}

func TestARangeThatAlwaysFailsIsNamedAndNeverDone(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.seed(seededRows)
		s.mysql.broken.Store("1")
		for range 2 {
			var incomplete *job.Incomplete
			_, err := s.Backfill(s.ctx, composite.New, false)
			if !errors.As(err, &incomplete) || len(incomplete.Failures) != 1 || !strings.Contains(err.Error(), "range 2 of 3 (mysql 1/events): injected fault") {
				t.Fatal(err)
			}
		}
		if s.state().Cassandra.IsBackfilled() {
			t.Fatal("the backfill counts as done")
		}
		s.mysql.broken.Store("")
		if counts := s.backfill(composite.New); counts != allCopied || s.mysql.pages.Load() != seededPages {
			t.Errorf("%v in %d pages", counts, s.mysql.pages.Load())
		}

		s.cassandra.broken.Store("1")
		if verdict, err := s.Verify(s.ctx, reconcile.VerifyOptions{}); err == nil || verdict.Verdict != reconcile.Unverified || s.state().Cassandra.Complete() {
			t.Errorf("%+v: %v", verdict, err)
		}
	})
}

func TestANewEpochVoidsAJobAndItsCheckpoints(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(seededRows)
		wait := s.startBackfill(s.ctx, s.Worker)
		time.Sleep(2*pageTime + pageTime/2)
		must(t, s.move(phase.At(phase.MySQL)))
		behindTheCursor := repotest.Event("u", "late", -time.Hour, `{}`)
		must(t, s.mysql.Put(s.ctx, repotest.Batch(behindTheCursor)))
		must(t, s.move(phase.At(phase.DualWrite)))
		if err := wait(); !refusedBy(err, phase.GatePhase) || s.state().Cassandra.IsBackfilled() {
			t.Fatal(err)
		}
		s.backfill(composite.New)
		s.expect(s.cassandra, "", "u", append(list, behindTheCursor)...)
	})
}

func TestBackfillDoesNotSpreadDamage(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(2)
		must(t, s.cassandra.Put(s.ctx, repotest.Batch(list[0])))
		must(t, s.mysql.Put(s.ctx, altered(list[0])))
		if counts := s.backfill(composite.New); counts.Read != 2 || counts.Written != 1 || counts.Quarantined != 1 {
			t.Error(counts)
		}
		s.expect(s.cassandra, "", "u", list...)
	})
}

func TestIndexBuild(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(seededRows)
		corrected := repotest.Version(2, repotest.Event("u", list[0].ID, 0, `{"device":"tablet"}`))
		must(t, repository.New(s.mysql, s.mysql.Table(), repotest.Schema).Write(s.ctx, []events.Event{corrected}))
		s.backfill(composite.New)

		s.config = indexed("click", "campaign", "device")
		_, err := s.Control.Update(s.ctx, func(state phase.State) (phase.State, control.Change, error) {
			next, _, err := state.Reconfigure(s.config, nil, time.Now())
			return next, control.Change{Action: "added an index"}, err
		})
		must(t, err)
		repo := s.tracker("a")
		if _, err := repo.Lookup(s.ctx, "device", "phone", repository.Query{}); !errors.Is(err, repository.ErrIndexNotBuilt) {
			t.Errorf("before the build: %v", err)
		}
		for _, want := range [][]string{{"device"}, nil} {
			if built, _, err := s.BuildIndexes(s.ctx); err != nil || !slices.Equal(built, want) {
				t.Fatalf("built %v, not %v: %v", built, want, err)
			}
		}
		for _, store := range []*store{s.mysql, s.cassandra} {
			s.expect(store, "device", "phone", list[1:]...)
			s.expect(store, "device", "tablet", corrected)
		}
		s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
	})
}
