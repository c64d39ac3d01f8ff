package site

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestRollupsCountWhatOnlyAnotherPodHas(t *testing.T) {
	inPods(t, phase.Cassandra, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		east, west := f.tracker("east"), f.tracker("west")
		east.Config.Rollups = []config.Rollup{{Name: "clicks", Index: "campaign", Tiers: config.DefaultTiers()}}
		_, err := east.RecordRollups(t.Context())
		must(t, err)
		must(t, east.Rollup.NewWorker().Drain(t.Context()))

		f.cut.Store("west", true)
		event := events.Event{ID: "1", UserID: "u", Time: time.Now(), Type: "click", Version: 1, Attributes: events.StoredAttributes(`{"campaign":"new"}`)}
		must(t, west.Repository.Write(t.Context(), []events.Event{event}))
		must(t, east.Rollup.NewWorker().Drain(t.Context()))
		answer, err := east.Rollups().Buckets(t.Context(), "clicks", "new", rollup.Query{})
		if err != nil || len(answer.Buckets) != 1 {
			t.Fatalf("got %+v, %v", answer.Buckets, err)
		}
	})
}

// unanswered is a store whose writes happen, and then fail.
type unanswered struct{ driver.OwnStore }

var errUnanswered = errors.New("no answer")

func (u unanswered) Put(ctx context.Context, batch driver.Batch) error {
	return errors.Join(u.OwnStore.Put(ctx, batch), errUnanswered)
}

func (u unanswered) Delete(ctx context.Context, entries []driver.Entry) error {
	return errors.Join(u.OwnStore.Delete(ctx, entries), errUnanswered)
}

func TestRollupsCountChangesThatWereNeverAcknowledged(t *testing.T) {
	with(t, t.TempDir(), func(s *Site) {
		s.Config.Indexes = []config.Index{{Name: "campaign", Field: "campaign"}}
		s.Config.Rollups = []config.Rollup{{Name: "clicks", Index: "campaign", Tiers: config.DefaultTiers()}}
		s.mustInit(t)
		s.Own = unanswered{s.Own}
		s.Sides[composite.Old] = s.Own
		expect := func(failure error, buckets int) {
			t.Helper()
			if !errors.Is(failure, errUnanswered) {
				t.Fatalf("got %v", failure)
			}
			must(t, s.WithSession(t.Context(), "rollup", nil, func(ctx context.Context, session *Session) error { return session.Rollup.NewWorker().Drain(ctx) }))
			if answer, err := s.Rollups().Buckets(t.Context(), "clicks", "a", rollup.Query{}); err != nil || len(answer.Buckets) != buckets {
				t.Fatalf("got %+v and %v, want %d buckets", answer.Buckets, err, buckets)
			}
		}
		event := events.Event{ID: "1", UserID: "u", Time: time.Now().Truncate(time.Second), Type: "click", Version: 1, Attributes: events.StoredAttributes(`{"campaign":"a"}`)}
		expect(s.WithSession(t.Context(), "import", nil, func(ctx context.Context, session *Session) error {
			return session.Repository.Write(ctx, []events.Event{event})
		}), 1)

		state, err := s.Control.State(t.Context())
		must(t, err)
		repaired, batch := s.Worker().Stores[composite.Old], s.Schema(state).Batch([]driver.Row{driver.NewRow(&event)})
		expect(repaired.Delete(t.Context(), batch.Entries), 0)
		expect(repaired.Put(t.Context(), batch), 1)
	})
}
