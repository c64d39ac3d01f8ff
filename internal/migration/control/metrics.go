package control

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/repository/composite"
)

// durationBuckets are upper bounds in seconds.
var durationBuckets = prometheus.ExponentialBuckets(0.00025, 2, 17)

// callMetrics counts one kind of call to one store, and allocates nothing for that.
type callMetrics struct {
	duration prometheus.Histogram
	errors   prometheus.Counter
	recent   []float64 // the calls since takeP99 by bucket, and last those beyond every bucket
}

func newCallMetrics() callMetrics {
	return callMetrics{
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "crossfade_store_duration_seconds", Help: "Time that a store took to read a page or write a batch, failed calls included.",
			Buckets: durationBuckets,
		}),
		errors: newCounter("crossfade_store_errors_total", "Calls to a store that failed."),
		recent: make([]float64, len(durationBuckets)+1),
	}
}

func newCounter(name, help string) prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
}

func (c callMetrics) add(took time.Duration, err error) {
	c.duration.Observe(took.Seconds())
	bucket, _ := slices.BinarySearch(durationBuckets, took.Seconds())
	c.recent[bucket]++
	if err != nil {
		c.errors.Inc()
	}
}

// takeP99 interpolates within a bucket, as Prometheus does.
func (c callMetrics) takeP99() (seconds float64) {
	defer clear(c.recent)
	var rank, lower float64
	for _, calls := range c.recent {
		rank += 0.99 * calls
	}
	if rank == 0 {
		return 0
	}
	for i, upper := range durationBuckets {
		if rank <= c.recent[i] {
			return lower + (upper-lower)*rank/c.recent[i]
		}
		rank -= c.recent[i]
		lower = upper
	}
	return lower
}

// TakeP99 returns a store's latencies since it was last called, in milliseconds. One is 0 if there was no such call.
func (m *Monitor) TakeP99(side composite.Side) (reads, writes float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return 1000 * m.readMetrics[side].takeP99(), 1000 * m.writeMetrics[side].takeP99()
}

// Register adds the monitor's metrics to a registry, given the label of each side that the site has.
func (m *Monitor) Register(registry prometheus.Registerer, stores map[composite.Side]string) {
	registry.MustRegister(m.comparedTotal, m.mismatchedTotal)
	for side, store := range stores {
		for op, calls := range map[string]callMetrics{"read": m.readMetrics[side], "write": m.writeMetrics[side]} {
			labelled := prometheus.WrapRegistererWith(prometheus.Labels{"store": store, "op": op}, registry)
			labelled.MustRegister(calls.duration, calls.errors)
		}
	}
}
