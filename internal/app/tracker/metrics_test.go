package tracker

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/base/scrape"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

const noSeries = -1

var twoStores = map[composite.Side]string{composite.Old: "mysql", composite.New: "cassandra"}

func registryOf(collectors ...prometheus.Collector) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	return registry
}

// expectSeries scrapes once. A series is its name and its labels' values, and a histogram's value is its count.
func expectSeries(t *testing.T, registry prometheus.Gatherer, want map[string]float64) {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			series := family.GetName()
			for _, label := range m.Label {
				series += " " + label.GetValue()
			}
			got[series] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	for series, value := range want {
		if has, exists := got["crossfade_"+series]; exists == (value == noSeries) || (exists && has != value) {
			t.Errorf("want %s = %v in %v", series, value, got)
		}
	}
}

func TestStoreMetricsOutlastAChangeOfPhaseAndAllocateNothing(t *testing.T) {
	registry, monitor := registryOf(), control.NewMonitor()
	monitor.Register(registry, twoStores)
	monitor.Wrote(composite.New, time.Millisecond, errors.New("down"))
	monitor.Compared(&composite.Mismatch{})
	monitor.Reset()
	monitor.Wrote(composite.New, time.Millisecond, nil)
	monitor.Read(composite.Old, time.Millisecond, nil)
	monitor.Compared(nil)
	monitor.Owed()
	monitor.Compared(&composite.Mismatch{}) // the debt explains this one
	expectSeries(t, registry, map[string]float64{
		"store_duration_seconds write cassandra": 2, "store_duration_seconds read mysql": 1, "store_duration_seconds read cassandra": 0,
		"store_errors_total write cassandra": 1, "store_errors_total read mysql": 0, "shadow_reads_total": 2, "shadow_mismatches_total": 1,
	})
	if allocations := testing.AllocsPerRun(100, func() { monitor.Wrote(composite.Old, time.Millisecond, nil) }); allocations > 0 {
		t.Errorf("counting a write allocates %v times", allocations)
	}
}

func TestVerdictMetrics(t *testing.T) {
	var state phase.State
	following := &status.Following{}
	recent := func() *status.Following { return following }
	registry := registryOf(evidenceMetrics(twoStores, func() phase.State { return state }, recent), followingMetrics(recent))
	expectSeries(t, registry, map[string]float64{"store_backfilled cassandra": 0, "store_verdict cassandra none": 1})
	state.Cassandra = phase.Evidence{Backfilled: time.Unix(5, 0), Verified: time.Unix(7, 0)}
	expectSeries(t, registry, map[string]float64{
		"store_backfilled cassandra": 1, "store_verdict cassandra equal": 1, "store_verdict cassandra none": 0, "store_verified_timestamp_seconds cassandra": 7,
	})
	following.Uncovered = []phase.Blocker{{Reason: "east/orders changed"}}
	expectSeries(t, registry, map[string]float64{
		"old_tables_uncovered": 1, "store_verdict cassandra equal": 0, "store_verdict cassandra none": 1, "store_verified_timestamp_seconds cassandra": noSeries,
	})
	following = nil
	expectSeries(t, registry, map[string]float64{"old_tables_uncovered": noSeries, "store_verdict cassandra equal": 0})
	state.Cassandra = phase.Evidence{Differs: true}
	expectSeries(t, registry, map[string]float64{
		"store_verdict cassandra differs": 1, "store_verdict mysql differs": 0, "store_verified_timestamp_seconds cassandra": noSeries,
	})
}

func TestAScrapeDoesNotWaitForADeadStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads, dead := make(chan struct{}, 10), make(chan struct{})
		registry := registryOf(controlMetrics(func(ctx context.Context) controlReading {
			reads <- struct{}{}
			select {
			case <-dead:
				<-ctx.Done()
				return controlReading{err: ctx.Err()}
			default:
				return controlReading{debt: 40, quarantined: 3, jobs: []job.Progress{{Job: "backfill", Stage: "copy", Extent: job.Extent{Spans: 8, SpansDone: 2}}}}
			}
		}))
		for range 2 {
			expectSeries(t, registry, map[string]float64{"control_readable": 1, "debt_events": 40, "quarantined_rows": 3, "job_ranges backfill copy": 8, "job_ranges_done backfill copy": 2})
		}
		close(dead)
		time.Sleep(scrape.FreshFor)
		for range 3 {
			start := time.Now()
			expectSeries(t, registry, map[string]float64{"debt_events": 40})
			if time.Since(start) > scrape.Wait {
				t.Errorf("the scrape took %s", time.Since(start))
			}
		}
		time.Sleep(scrape.ReadTimeout - 2*scrape.Wait)
		expectSeries(t, registry, map[string]float64{"control_readable": 0, "debt_events": noSeries, "erasure_stuck": noSeries, "job_ranges backfill copy": noSeries})
		if len(reads) != 2 {
			t.Errorf("six scrapes asked the store %d times", len(reads))
		}
	})
}

func TestAPartitionIsStalledOnlyWhileRecordsWaitAtOneOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var status kafka.Status
		registry := registryOf(partitionMetrics(func() kafka.Status { return status }))
		for _, step := range []struct {
			offset, lag int64
			stalled     float64
		}{{5, 0, 0}, {5, 0, 0}, {5, 1, 0}, {5, 9, 60}, {stalled: noSeries}, {5, 9, 180}, {6, 8, 0}, {6, 8, 60}, {6, 0, 0}} {
			status = kafka.Status{Joined: step.stalled != noSeries}
			if status.Joined {
				status.Partitions = []kafka.PartitionStatus{{Topic: "events", Partition: 3, Offset: step.offset, Lag: step.lag}}
			}
			expectSeries(t, registry, map[string]float64{"kafka_partition_stalled_seconds 3 events": step.stalled})
			time.Sleep(time.Minute)
		}
	})
}

func TestErasureMetricsGiveTheAgeOfTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		erasures := status.Erasures{Summary: eraser.Summary{Owed: 2, OwedSince: time.Now().Add(-time.Hour)}, Stuck: "cassandra: refused"}
		registry := registryOf(controlMetrics(func(context.Context) controlReading { return controlReading{erasures: erasures} }))
		expectSeries(t, registry, map[string]float64{
			"erasures_pending removal": 2, "erasure_oldest_seconds removal": 3600, "erasures_pending sweep": 0, "erasure_oldest_seconds sweep": 0, "erasure_stuck": 1,
		})
	})
}
