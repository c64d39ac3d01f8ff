package tracker

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/crossfade/crossfade/internal/base/scrape"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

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

// storeMetrics counts the calls to the stores. Its series are looked up beforehand, so a call allocates nothing.
type storeMetrics struct {
	reads, writes        [2]callMetrics
	compared, mismatched prometheus.Counter
}

type callMetrics struct {
	duration prometheus.Observer
	errors   prometheus.Counter
}

// watchStores adds the calls that a monitor sees to a registry. It also returns just those metrics, for the
// console to gather every few seconds: gathering the whole registry would ask the control store.
func watchStores(registry prometheus.Registerer, monitor *control.Monitor, stores map[composite.Side]string) prometheus.Gatherer {
	calls := prometheus.NewRegistry()
	register := promauto.With(calls)
	labels := []string{"store", "op"}
	durations := register.NewHistogramVec(prometheus.HistogramOpts{
		Name: "crossfade_store_duration_seconds", Help: "Time that a store took to read a page or write a batch, failed calls included.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 2, 17),
	}, labels)
	failures := register.NewCounterVec(prometheus.CounterOpts{Name: "crossfade_store_errors_total", Help: "Calls to a store that failed."}, labels)
	m := &storeMetrics{
		compared:   register.NewCounter(prometheus.CounterOpts{Name: "crossfade_shadow_reads_total", Help: "Reads compared between the stores."}),
		mismatched: register.NewCounter(prometheus.CounterOpts{Name: "crossfade_shadow_mismatches_total", Help: "Compared reads that differed."}),
	}
	for side, store := range stores {
		m.reads[side] = callMetrics{durations.WithLabelValues(store, "read"), failures.WithLabelValues(store, "read")}
		m.writes[side] = callMetrics{durations.WithLabelValues(store, "write"), failures.WithLabelValues(store, "write")}
	}
	monitor.Forward(m)
	registry.MustRegister(calls, scrape.Collector(func(metrics chan<- prometheus.Metric) {
		health := monitor.Health()
		for side, store := range stores {
			metrics <- failingGauge.If(health.Of(side).Failure != "", store)
		}
	}, failingGauge))
	return calls
}

func (c callMetrics) add(took time.Duration, err error) {
	c.duration.Observe(took.Seconds())
	if err != nil {
		c.errors.Inc()
	}
}

func (m *storeMetrics) Wrote(side composite.Side, took time.Duration, err error) {
	m.writes[side].add(took, err)
}

func (m *storeMetrics) Read(side composite.Side, took time.Duration, err error) {
	m.reads[side].add(took, err)
}

func (m *storeMetrics) Compared(mismatch *composite.Mismatch) {
	m.compared.Inc()
	if mismatch != nil {
		m.mismatched.Inc()
	}
}

var (
	failingGauge     = scrape.NewGauge("crossfade_store_failing", "1 while the store does nothing but fail this tracker's reads, writes or probes.", "store")
	backfilledGauge  = scrape.NewGauge("crossfade_store_backfilled", "1 if the store has been given all that it missed.", "store")
	verdictGauge     = scrape.NewGauge("crossfade_store_verdict", "1 for the verdict that holds on the store: equal, differs or none.", "store", "verdict")
	verifiedGauge    = scrape.NewGauge("crossfade_store_verified_timestamp_seconds", "When the store was last found equal, while that verdict holds.", "store")
	quarantinedGauge = scrape.NewGauge("crossfade_quarantined_rows", "Rows that the last backfill or verification could not take.")
)

// evidenceMetrics shows what the jobs have proved, from the state that came with the last renewal of the lease.
func evidenceMetrics(stores map[composite.Side]string, newest func() phase.State) prometheus.Collector {
	return scrape.Collector(func(metrics chan<- prometheus.Metric) {
		state := newest()
		metrics <- quarantinedGauge.At(float64(state.Quarantine.Rows))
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
	}, backfilledGauge, verdictGauge, verifiedGauge, quarantinedGauge)
}
