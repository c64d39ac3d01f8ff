package retention

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/embedded"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// slowStore counts its purges, each of which takes ten minutes.
type slowStore struct{ purges atomic.Int64 }

func (s *slowStore) Purge(ctx context.Context, _ time.Time) (int64, error) {
	s.purges.Add(1)
	return 0, periodic.Sleep(ctx, 10*time.Minute)
}

func retaining(retention time.Duration) (state phase.State) {
	state.Layout.Retention = retention
	return state
}

func newPurger(t *testing.T, store *slowStore, newest phase.State) Purger {
	file, err := embedded.Open(filepath.Join(t.TempDir(), "control"))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return Purger{Store: store, Table: file.Table(), State: func() phase.State { return newest }, Log: slog.New(slog.DiscardHandler)}
}

func TestTheWholeSitePurgesOnceAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, state := &slowStore{}, retaining(time.Hour)
		purger := newPurger(t, store, state)
		tracker := periodic.Task{
			Interval: time.Minute, Report: func(err error) { t.Error(err) },
			Do: func(ctx context.Context) error { return purger.Purge(ctx, state) },
		}
		ctx, cancel := context.WithTimeout(t.Context(), 125*time.Minute)
		defer cancel()
		periodic.Run(ctx, tracker, tracker, tracker)
		if purges := store.purges.Load(); purges != 3 {
			t.Errorf("three trackers began %d purges in just over two hours", purges)
		}
	})
}

func TestAPurgeStopsWhenTheRetentionChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, start := &slowStore{}, time.Now()
		testenv.Must(t, newPurger(t, store, retaining(2*time.Hour)).Purge(t.Context(), retaining(time.Hour)))
		if took := time.Since(start); store.purges.Load() != 1 || took > time.Second {
			t.Errorf("%d purges went on for %s", store.purges.Load(), took)
		}
	})
}
