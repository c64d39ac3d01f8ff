package site

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestAnErasureHidesAUserFromTrackersThatHaveOnlyCassandra(t *testing.T) {
	for _, pods := range [][]string{onePod, twoPods} {
		inPods(t, phase.Cassandra, pods, func(t *testing.T, f *podFleet) {
			ctx, last := t.Context(), pods[len(pods)-1]
			running := f.tracker(last)
			f.write(running, f.event())
			f.trackersCutOff.Store(true)
			f.staysReady(running)

			erasures := f.operator.Erasures()
			list, err := erasures.Prepare(ctx)
			must(t, err)
			segment := erasure.Segment{Through: time.Now().UnixMicro(), Suppress: true, Hashes: []erasure.Hash{list.HashUser("u")}}
			length, err := erasures.Append(ctx, segment, control.Change{Action: "erased"})
			must(t, err)
			must(t, erasures.Await(ctx, length))

			for _, tr := range []podTracker{running, f.tracker(last)} {
				must(t, tr.Write(ctx, []events.Event{f.event()}))
				if got := repotest.Pages(t, tr.Repository, "", "u", repository.Query{}); len(got) != 0 || tr.Dropped() != 1 {
					t.Errorf("read %v, and dropped %d", got, tr.Dropped())
				}
			}
			for want, store := range []driver.Store{f.operator.Pods.Cluster.Pod(last), f.operator.Unfiltered.Pod(last)} {
				if slice, err := store.Read(ctx, driver.History("u"), driver.Everything(9)); err != nil || len(slice.Rows) != want {
					t.Errorf("the pod shows %d rows, not %d: %v", len(slice.Rows), want, err)
				}
			}
		})
	}
}
