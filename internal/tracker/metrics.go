package tracker

import (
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
	gauge("ready", "1 while this tracker has its lease.", func() int64 {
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
	counter("write_failures_total", "Write attempts that failed and were retried.", func() int64 { return t.pipeline.Stats().FailedAttempts })
	gauge("pending_bytes", "Memory of the events that wait for the stores.", func() int64 { return t.pipeline.Stats().PendingBytes })
	counter("shadow_reads_total", "Reads compared between the stores since the last change of phase.", func() int64 { return t.Monitor.Health().Compared })
	counter("shadow_mismatches_total", "Those of them that differed.", func() int64 { return t.Monitor.Health().Mismatched })
	gauge("problems", "Problems that this tracker reports in the status, such as a stopped partition.", func() int64 { return int64(len(t.activity().Problems)) })
	if t.kafka != nil {
		gauge("kafka_lag", "Records that wait in this tracker's partitions.", func() int64 { return t.kafka.Status().Lag })
		counter("dead_letters_total", "Records that this tracker sent to the dead-letter topic.", func() int64 { return t.kafka.Status().DeadLetters })
	}
	return registry
}
