// Package scrape has gauges whose series are made anew for each scrape, so that those of a finished job or a dropped
// pod disappear with it.
package scrape

import "github.com/prometheus/client_golang/prometheus"

// Gauge describes one metric.
type Gauge struct{ desc *prometheus.Desc }

// NewGauge returns a gauge with the given label names.
func NewGauge(name, help string, labels ...string) Gauge {
	return Gauge{prometheus.NewDesc(name, help, labels, nil)}
}

// At returns one series, given the values of its labels.
func (g Gauge) At(value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, value, labels...)
}

// If returns a series that is 1 or 0.
func (g Gauge) If(holds bool, labels ...string) prometheus.Metric {
	if holds {
		return g.At(1, labels...)
	}
	return g.At(0, labels...)
}

// Collector calls collect for each scrape, which may send series of these gauges.
func Collector(collect func(chan<- prometheus.Metric), gauges ...Gauge) prometheus.Collector {
	return collector{collect, gauges}
}

type collector struct {
	prometheus.CollectorFunc
	gauges []Gauge
}

func (c collector) Describe(descs chan<- *prometheus.Desc) {
	for _, gauge := range c.gauges {
		descs <- gauge.desc
	}
}
