package tracker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

const (
	// controlFreshFor keeps frequent scrapes from loading the control store.
	controlFreshFor = 2 * time.Second
	// A scrape waits for scrapePatience. A reading that takes longer goes on, and serves the next scrape.
	scrapePatience = 500 * time.Millisecond
	controlTimeout = 5 * time.Second
)

var (
	jobLabels = []string{"name", "stage"} // Prometheus has its own use for "job"

	readableGauge     = newScrapedGauge("crossfade_control_readable", "1 if the debt and the jobs could be read. Otherwise their series are left out.")
	debtGauge         = newScrapedGauge("crossfade_debt_events", "About how many events the whole site owes Cassandra.")
	jobRangesGauge    = newScrapedGauge("crossfade_job_ranges", "Ranges in the present stage of an unfinished job.", jobLabels...)
	jobDoneGauge      = newScrapedGauge("crossfade_job_ranges_done", "Ranges of that stage that are done.", jobLabels...)
	jobScannedGauge   = newScrapedGauge("crossfade_job_rows_scanned", "Rows that the stage has scanned.", jobLabels...)
	jobEstimatedGauge = newScrapedGauge("crossfade_job_rows_estimated", "The stores' guess at the rows to scan, or 0.", jobLabels...)
	jobWorkersGauge   = newScrapedGauge("crossfade_job_workers", "Processes at work on the job.", jobLabels...)
)

// controlReading is what the metrics need from the control store.
type controlReading struct {
	debt int64
	jobs []reconcile.Progress
	err  error
	at   time.Time
}

func (t *tracker) readControl(ctx context.Context) (r controlReading) {
	if r.err = t.Member.Leased(); r.err != nil {
		return r
	}
	if r.debt, r.err = t.Control.Debt(ctx); r.err == nil {
		r.jobs, r.err = reconcile.Unfinished(ctx, t.Control, t.Member.State())
	}
	return r
}

// controlMetrics are the only ones that ask a store, and do not let it hold up a scrape.
type controlMetrics struct {
	read    func(context.Context) controlReading
	reading singleflight.Group
	last    atomic.Pointer[controlReading]
}

func (m *controlMetrics) latest() *controlReading {
	if last := m.last.Load(); last != nil && time.Since(last.at) < controlFreshFor {
		return last
	}
	done := m.reading.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
		defer cancel()
		reading := m.read(ctx)
		reading.at = time.Now()
		m.last.Store(&reading)
		return nil, nil
	})
	select {
	case <-done:
	case <-time.After(scrapePatience):
	}
	return m.last.Load()
}

func (*controlMetrics) Describe(descs chan<- *prometheus.Desc) {
	describeGauges(descs, readableGauge, debtGauge, jobRangesGauge, jobDoneGauge, jobScannedGauge, jobEstimatedGauge, jobWorkersGauge)
}

func (m *controlMetrics) Collect(metrics chan<- prometheus.Metric) {
	reading := m.latest()
	readable := reading != nil && reading.err == nil
	if metrics <- readableGauge.at(oneIf(readable)); !readable {
		return
	}
	metrics <- debtGauge.at(reading.debt)
	for _, job := range reading.jobs {
		metrics <- jobRangesGauge.at(int64(job.Spans), job.Job, job.Stage)
		metrics <- jobDoneGauge.at(int64(job.SpansDone), job.Job, job.Stage)
		metrics <- jobScannedGauge.at(job.Scanned, job.Job, job.Stage)
		metrics <- jobEstimatedGauge.at(job.Estimate, job.Job, job.Stage)
		metrics <- jobWorkersGauge.at(int64(job.Workers), job.Job, job.Stage)
	}
}
