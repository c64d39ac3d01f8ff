package tracker

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/base/scrape"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

func (t *tracker) metrics() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gauge := func(name, help string, value func() int64) {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: "crossfade", Name: name, Help: help}, func() float64 { return float64(value()) }))
	}
	counter := func(name, help string, value func() int64) {
		registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Namespace: "crossfade", Name: name, Help: help}, func() float64 { return float64(value()) }))
	}
	gauge("ready", "1 while this tracker can serve.", func() int64 {
		if t.Member.Ready() != nil {
			return 0
		}
		return 1
	})
	gauge("phase_rung", "The rung that this tracker works under, from 0 (mysql) to 5 (cassandra).", func() int64 { return int64(t.Member.State().Rung) })
	gauge("cassandra_read_percent", "The share of partitions that this tracker reads from Cassandra.", func() int64 {
		return int64(t.Member.State().Plan(t.Config.Instance).ReadPercent)
	})
	counter("events_written_total", "Events that the stores have taken, repeats included.", func() int64 { return t.pipeline.Stats().Written })
	counter("erased_events_dropped_total", "Those of the written events that were dropped because their users are erased.", t.Dropped)
	gauge("erasure_list_hashes", "Users, and their events with later dates, on this tracker's list of erasures.", func() int64 {
		return int64(t.Control.Erasures().Current().Hashes())
	})
	counter("write_failures_total", "Write attempts that failed and were retried.", func() int64 { return t.pipeline.Stats().FailedAttempts })
	gauge("pending_bytes", "Memory of the events that wait for the stores.", func() int64 { return t.pipeline.Stats().PendingBytes })
	gauge("write_stalled_seconds", "How long events have waited since the stores last took one; 0 below 5 s.", func() int64 {
		return int64(t.pipeline.Stats().Stalled.Seconds())
	})
	gauge("problems", "Problems that this tracker reports in the status, such as a stopped partition.", func() int64 { return int64(len(t.activity().Problems)) })
	if t.kafka != nil {
		gauge("kafka_lag", "Records that wait in this tracker's partitions.", func() int64 { return t.kafka.Status().Lag })
		counter("dead_letters_dropped_total", "Invalid records that did not become dead letters, because their users are erased.", t.kafka.Dropped)
		counter("dead_letters_total", "Records that this tracker sent to the dead-letter topic.", func() int64 { return t.kafka.Status().DeadLetters })
		registry.MustRegister(partitionMetrics(t.kafka.Status))
	}
	if t.Pods.Several() {
		registry.MustRegister(t.Pods.Metrics(t.Member.State))
	}
	stores := storeNames(t.Sides)
	t.Monitor.Register(registry, stores)
	following := scrape.Recent(func(ctx context.Context) status.Following { return status.ReadFollowing(ctx, t.Site, t.Member.State()) })
	registry.MustRegister(buildInfo(), healthMetrics(stores, t.Monitor), controlMetrics(t.readControl))
	registry.MustRegister(evidenceMetrics(stores, t.Member.State, following), followingMetrics(following))
	return registry
}

func buildInfo() prometheus.Collector {
	labels := prometheus.Labels{"version": Version(), "goversion": runtime.Version()}
	options := prometheus.GaugeOpts{Name: "crossfade_build_info", Help: "Always 1; the labels name the build.", ConstLabels: labels}
	return prometheus.NewGaugeFunc(options, func() float64 { return 1 })
}

// storeNames returns the label of each side that the site has. Two embedded stores, as in the demo, go by their roles.
func storeNames(sides [2]driver.Store) map[composite.Side]string {
	names := map[composite.Side]string{}
	for side, store := range sides {
		if store != nil {
			names[composite.Side(side)] = store.Name()
		}
	}
	if len(names) == len(sides) {
		names[composite.Old], names[composite.New] = "mysql", "cassandra"
	}
	return names
}

var (
	failingGauge    = scrape.NewGauge("crossfade_store_failing", "1 while the store does nothing but fail this tracker's reads, writes or probes.", "store")
	backfilledGauge = scrape.NewGauge("crossfade_store_backfilled", "1 if the store has been given all that it missed.", "store")
	verdictGauge    = scrape.NewGauge("crossfade_store_verdict", "1 for the verdict that holds on the store: equal, differs or none.", "store", "verdict")
	verifiedGauge   = scrape.NewGauge("crossfade_store_verified_timestamp_seconds", "When the store was last found equal, while that verdict holds.", "store")
)

func healthMetrics(stores map[composite.Side]string, monitor *control.Monitor) prometheus.Collector {
	return scrape.Collector(func(metrics chan<- prometheus.Metric) {
		health := monitor.Health()
		for side, store := range stores {
			metrics <- failingGauge.If(health.Of(side).Failure != "", store)
		}
	}, failingGauge)
}

// evidenceMetrics shows what the jobs have proved, from the state that came with the last renewal of the lease.
func evidenceMetrics(stores map[composite.Side]string, newest func() phase.State, recent func() *status.Following) prometheus.Collector {
	return scrape.Collector(func(metrics chan<- prometheus.Metric) {
		state := newest()
		if following := recent(); following != nil {
			state.Cassandra = following.Qualify(state.Cassandra)
		} else { // it is not yet known whether the verdict still holds
			state.Cassandra.Verified = time.Time{}
		}
		for side, store := range stores {
			evidence := state.Evidence(side)
			equal := !evidence.Verified.IsZero()
			metrics <- backfilledGauge.If(evidence.IsBackfilled(), store)
			metrics <- verdictGauge.If(equal, store, "equal")
			metrics <- verdictGauge.If(evidence.Differs, store, "differs")
			metrics <- verdictGauge.If(!equal && !evidence.Differs, store, "none")
			if equal {
				metrics <- verifiedGauge.At(float64(evidence.Verified.Unix()), store)
			}
		}
	}, backfilledGauge, verdictGauge, verifiedGauge)
}

var (
	joinedGauge       = scrape.NewGauge("crossfade_kafka_joined", "1 while this tracker is in the consumer group.")
	partitionLagGauge = scrape.NewGauge("crossfade_kafka_partition_lag", "Records that wait in a partition.", "topic", "partition")
	stalledGauge      = scrape.NewGauge("crossfade_kafka_partition_stalled_seconds",
		"Time since a partition last moved while records wait in it, or 0 if none do.", "topic", "partition")
)

// partitionMetrics times a stall from the first scrape that saw it, which costs the consumer nothing.
func partitionMetrics(consumer func() kafka.Status) prometheus.Collector {
	type position struct {
		topic     string
		partition int32
		offset    int64
	}
	var mu sync.Mutex
	var waitingSince map[position]time.Time
	return scrape.Collector(func(metrics chan<- prometheus.Metric) {
		mu.Lock()
		defer mu.Unlock()
		group, now := consumer(), time.Now()
		metrics <- joinedGauge.If(group.Joined)
		if !group.Joined {
			return // the times are kept through a rebalance
		}
		waiting := map[position]time.Time{}
		for _, p := range group.Partitions {
			at := position{p.Topic, p.Partition, p.Offset}
			since, seen := waitingSince[at]
			if !seen || p.Lag == 0 {
				since = now
			}
			if p.Lag > 0 {
				waiting[at] = since
			}
			number := strconv.Itoa(int(p.Partition))
			metrics <- partitionLagGauge.At(float64(p.Lag), p.Topic, number)
			metrics <- stalledGauge.At(now.Sub(since).Truncate(time.Second).Seconds(), p.Topic, number)
		}
		waitingSince = waiting
	}, joinedGauge, partitionLagGauge, stalledGauge)
}

var (
	jobLabels = []string{"name", "stage"} // Prometheus has its own use for "job"

	readableGauge     = scrape.NewGauge("crossfade_control_readable", "1 if the debt, the quarantine, the jobs and the erasures could be read. Otherwise their series are left out.")
	debtGauge         = scrape.NewGauge("crossfade_debt_events", "About how many events the whole site owes Cassandra.")
	quarantinedGauge  = scrape.NewGauge("crossfade_quarantined_rows", "Rows of old tables that cannot be events, as the last job and the followers found.")
	jobRangesGauge    = scrape.NewGauge("crossfade_job_ranges", "Ranges in the present stage of an unfinished job.", jobLabels...)
	jobDoneGauge      = scrape.NewGauge("crossfade_job_ranges_done", "Ranges of that stage that are done.", jobLabels...)
	jobScannedGauge   = scrape.NewGauge("crossfade_job_rows_scanned", "Rows that the stage has scanned.", jobLabels...)
	jobEstimatedGauge = scrape.NewGauge("crossfade_job_rows_estimated", "The stores' guess at the rows to scan, or 0.", jobLabels...)
	jobWorkersGauge   = scrape.NewGauge("crossfade_job_workers", "Processes at work on the job.", jobLabels...)

	erasuresGauge   = scrape.NewGauge("crossfade_erasures_pending", "Erasures that wait for their removal, or for the sweep.", "awaits")
	erasureAgeGauge = scrape.NewGauge("crossfade_erasure_oldest_seconds", "Time since the oldest of those was requested, or 0.", "awaits")
	stuckGauge      = scrape.NewGauge("crossfade_erasure_stuck", "1 while an erasure fails, is paused, or takes far too long.")
)

// controlReading is what the metrics need from the control store.
type controlReading struct {
	debt, quarantined int64
	jobs              []job.Progress
	erasures          status.Erasures
	err               error
}

func (t *tracker) readControl(ctx context.Context) controlReading {
	if err := t.Member.Leased(); err != nil {
		return controlReading{err: err}
	}
	debt, err := t.Control.Debt(ctx)
	if err != nil {
		return controlReading{err: err}
	}
	quarantined, _, err := reconcile.CountQuarantined(ctx, t.Control, t.Member.State())
	if err != nil {
		return controlReading{err: err}
	}
	jobs, err := reconcile.Unfinished(ctx, t.Control, t.Member.State())
	if err != nil {
		return controlReading{err: err}
	}
	erasures, err := status.ReadErasures(ctx, t.Site, t.Member.State(), true)
	return controlReading{debt: debt, quarantined: quarantined, jobs: jobs, erasures: erasures, err: err}
}

func controlMetrics(read func(context.Context) controlReading) prometheus.Collector {
	recent := scrape.Recent(read)
	return scrape.Collector(func(metrics chan<- prometheus.Metric) {
		reading := recent()
		readable := reading != nil && reading.err == nil
		metrics <- readableGauge.If(readable)
		if !readable {
			return
		}
		metrics <- debtGauge.At(float64(reading.debt))
		metrics <- quarantinedGauge.At(float64(reading.quarantined))
		for _, job := range reading.jobs {
			metrics <- jobRangesGauge.At(float64(job.Spans), job.Job, job.Stage)
			metrics <- jobDoneGauge.At(float64(job.SpansDone), job.Job, job.Stage)
			metrics <- jobScannedGauge.At(float64(job.Scanned), job.Job, job.Stage)
			metrics <- jobEstimatedGauge.At(float64(job.Estimate), job.Job, job.Stage)
			metrics <- jobWorkersGauge.At(float64(job.Workers), job.Job, job.Stage)
		}
		sendErasures(metrics, reading.erasures)
	}, readableGauge, debtGauge, quarantinedGauge, jobRangesGauge, jobDoneGauge, jobScannedGauge, jobEstimatedGauge, jobWorkersGauge,
		erasuresGauge, erasureAgeGauge, stuckGauge)
}

func sendErasures(metrics chan<- prometheus.Metric, erasures status.Erasures) {
	send := func(awaits string, count int, since time.Time) {
		var age time.Duration
		if count > 0 {
			age = max(time.Since(since), 0).Truncate(time.Second)
		}
		metrics <- erasuresGauge.At(float64(count), awaits)
		metrics <- erasureAgeGauge.At(age.Seconds(), awaits)
	}
	send("removal", erasures.Owed, erasures.OwedSince)
	send("sweep", erasures.Unswept, erasures.UnsweptSince)
	metrics <- stuckGauge.If(erasures.Stuck != "")
}
