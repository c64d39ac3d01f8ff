package site

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/app/setup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

var must = testenv.Must

func TestMain(m *testing.M) { testenv.Main(m) }

// with runs work as one process, on two embedded stores in dir.
func with(t *testing.T, dir string, work func(*Site)) {
	stores, err := OpenStandIns(filepath.Join(dir, "old"), filepath.Join(dir, "new"))
	must(t, err)
	defer stores.Close()
	work(New(config.Default(), stores, slog.New(slog.DiscardHandler)))
}

func (s *Site) mustInit(t *testing.T) setup.Result {
	result, err := s.Init(t.Context())
	must(t, err)
	return result
}

func (s *Site) mustMove(t *testing.T, rung phase.Rung) {
	_, err := s.Control.Move(t.Context(), s.Request(phase.Move{To: phase.At(rung)}, ""))
	must(t, err)
}

func (s *Site) mustComplete(t *testing.T, side composite.Side) {
	_, err := s.Worker().Backfill(t.Context(), side, false)
	must(t, err)
	_, err = s.Worker().Verify(t.Context(), reconcile.VerifyOptions{})
	must(t, err)
}

func TestARestoredControlServerIsNoticedAndRecovered(t *testing.T) {
	dir, ctx, event := t.TempDir(), t.Context(), repotest.Event("u", "after the backup", 0, `{}`)
	with(t, dir, func(s *Site) {
		s.mustInit(t)
		s.mustMove(t, phase.DualWrite)
		s.mustComplete(t, composite.New)
	})
	backup, err := os.ReadFile(filepath.Join(dir, "old"))
	must(t, err)
	with(t, dir, func(s *Site) {
		s.mustInit(t)
		s.mustMove(t, phase.Cassandra)
		must(t, s.WithSession(ctx, control.RoleServe, nil, func(ctx context.Context, session *Session) error {
			must(t, session.Repository.Write(ctx, []events.Event{event}))
			ctx, stop := context.WithCancel(ctx)
			var tasks errgroup.Group
			tasks.Go(func() error { return session.RunTasks(ctx) })
			testenv.Await(t, "the state's backup", func() bool {
				_, found := s.Control.BackupState(ctx, repotest.ErrInjected)
				return found
			})
			stop()
			return tasks.Wait()
		}))
	})
	must(t, os.WriteFile(filepath.Join(dir, "old"), backup, 0o600))

	with(t, dir, func(s *Site) {
		_, err := s.Open(ctx)
		must(t, err)
		err = s.WithSession(ctx, control.RoleServe, nil, func(ctx context.Context, session *Session) error { return session.RunTasks(ctx) })
		if err == nil || !strings.Contains(err.Error(), "restored from a backup") {
			t.Fatalf("a tracker on the restored state: %v", err)
		}
		if changes := s.mustInit(t).Changes; len(changes) != 1 {
			t.Fatalf("init said %q", changes)
		}
		s.mustMove(t, phase.AllReads)
		s.mustComplete(t, composite.Old)
		s.mustMove(t, phase.MySQL)
		must(t, s.WithSession(ctx, "user", nil, func(_ context.Context, session *Session) error {
			if got := repotest.Pages(t, session.Repository, "", "u", repository.Query{}); len(got) != 1 {
				t.Errorf("back on MySQL, the history is %v", got)
			}
			return nil
		}))
	})
}

func TestMissingStateIsNeverANewSite(t *testing.T) {
	dir := t.TempDir()
	with(t, dir, func(s *Site) { s.mustInit(t) })
	must(t, os.Remove(filepath.Join(dir, "old")))
	with(t, dir, func(s *Site) {
		if _, err := s.Open(t.Context()); !errors.Is(err, driver.ErrNotInitialised) {
			t.Errorf("open: %v", err)
		}
		if _, err := s.Init(t.Context()); err == nil || !strings.Contains(err.Error(), "control state is not where this config says") {
			t.Errorf("init: %v", err)
		}
	})
}
