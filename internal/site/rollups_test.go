package site

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/internal/rollup"
)

func TestRollupsCountWhatOnlyAnotherPodHas(t *testing.T) {
	inPods(t, phase.Cassandra, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		east, west := f.tracker("east"), f.tracker("west")
		east.Config.Rollups = []config.Rollup{{Name: "clicks", Index: "campaign", Tiers: config.DefaultTiers()}}
		_, err := east.RecordRollups(t.Context())
		must(t, err)
		must(t, east.RollupWorker().Drain(t.Context()))

		f.cut.Store("west", true)
		event := events.Event{ID: "1", UserID: "u", Time: time.Now(), Type: "click", Version: 1, Attributes: events.StoredAttributes(`{"campaign":"new"}`)}
		must(t, west.Repository.Write(t.Context(), []events.Event{event}))
		must(t, east.RollupWorker().Drain(t.Context()))
		answer, err := east.Rollups().Buckets(t.Context(), "clicks", "new", rollup.Query{})
		if err != nil || len(answer.Buckets) != 1 {
			t.Fatalf("got %+v, %v", answer.Buckets, err)
		}
	})
}
