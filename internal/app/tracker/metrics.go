package tracker

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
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
	gauge("ready", "1 while this tracker can serve.", func() int64 { return oneIf(t.Member.Ready() == nil) })
	gauge("phase_rung", "The rung that this tracker works under, from 0 (mysql) to 5 (cassandra).", func() int64 { return int64(t.Member.State().Rung) })
	gauge("cassandra_read_percent", "The share of partitions that this tracker reads from Cassandra.", func() int64 {
		return int64(t.Member.State().Plan(t.Config.Instance).ReadPercent)
	})
	counter("events_written_total", "Events that the stores have taken, repeats included.", func() int64 { return t.pipeline.Stats().Written })
	counter("write_failures_total", "Write attempts that failed and were retried.", func() int64 { return t.pipeline.Stats().FailedAttempts })
	gauge("pending_bytes", "Memory of the events that wait for the stores.", func() int64 { return t.pipeline.Stats().PendingBytes })
	gauge("write_stalled_seconds", "How long events have waited since the stores last took one; 0 below 5 s.", func() int64 {
		return int64(t.pipeline.Stats().Stalled.Seconds())
	})
	gauge("problems", "Problems that this tracker reports in the status, such as a stopped partition.", func() int64 { return int64(len(t.activity().Problems)) })
	if t.kafka != nil {
		gauge("kafka_lag", "Records that wait in this tracker's partitions.", func() int64 { return t.kafka.Status().Lag })
		counter("dead_letters_total", "Records that this tracker sent to the dead-letter topic.", func() int64 { return t.kafka.Status().DeadLetters })
		registry.MustRegister(&partitionMetrics{status: t.kafka.Status})
	}
	registry.MustRegister(buildInfo(), evidenceMetrics{storeNames(t.Sides), t.Member.State}, &controlMetrics{read: t.readControl})
	return registry
}

func buildInfo() prometheus.Collector {
	labels := prometheus.Labels{"version": Version(), "goversion": runtime.Version()}
	options := prometheus.GaugeOpts{Name: "crossfade_build_info", Help: "Always 1; the labels name the build.", ConstLabels: labels}
	return prometheus.NewGaugeFunc(options, func() float64 { return 1 })
}

func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// scrapedGauge is a gauge whose series are made anew for each scrape, so that those of a job or partition go when it does.
type scrapedGauge struct{ desc *prometheus.Desc }

func newScrapedGauge(name, help string, labels ...string) scrapedGauge {
	return scrapedGauge{prometheus.NewDesc(name, help, labels, nil)}
}

func (g scrapedGauge) at(value int64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, float64(value), labels...)
}

func describeGauges(descs chan<- *prometheus.Desc, gauges ...scrapedGauge) {
	for _, g := range gauges {
		descs <- g.desc
	}
}
