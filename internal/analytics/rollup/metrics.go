package rollup

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	lagMetric       = prometheus.NewDesc("crossfade_rollup_lag_seconds", "Age of the site's oldest write that the rollups do not count yet.", nil, nil)
	recentLagMetric = prometheus.NewDesc("crossfade_rollup_recent_lag_seconds", "The same, for events that were under an hour old when they were written.", nil, nil)
	builtMetric     = prometheus.NewDesc("crossfade_rollup_built", "1 once a rollup is built from history.", []string{"rollup"}, nil)
	faultyMetric    = prometheus.NewDesc("crossfade_rollup_faulty_keys", "Keys of a rollup that are not right, and which the lag does not speak for.", []string{"rollup"}, nil)
	faultMetric     = prometheus.NewDesc("crossfade_rollup_key_faulty", "1 for each of the first ten of those keys.", []string{"rollup", "key"}, nil)
	rowsMetric      = prometheus.NewDesc("crossfade_rollup_rows_read_total", "Rows that this tracker has read to compute buckets.", nil, nil)
	updatesMetric   = prometheus.NewDesc("crossfade_rollup_updates_total", "Changes that this tracker has made to a series.", nil, nil)
)

// Metrics collects the metrics of a site's rollups and of one worker.
type Metrics struct {
	Reader *Reader
	Worker *Worker
}

// Describe is part of prometheus.Collector.
func (Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, metric := range []*prometheus.Desc{lagMetric, recentLagMetric, builtMetric, faultyMetric, faultMetric, rowsMetric, updatesMetric} {
		out <- metric
	}
}

// Collect leaves out what the control table does not answer quickly, so that the other metrics are still served.
func (m Metrics) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(rowsMetric, prometheus.CounterValue, float64(m.Worker.Rows.Load()))
	out <- prometheus.MustNewConstMetric(updatesMetric, prometheus.CounterValue, float64(m.Worker.Changes.Load()))
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	now := time.Now()
	list, err := m.Reader.List(ctx)
	if err != nil {
		return
	}
	out <- prometheus.MustNewConstMetric(lagMetric, prometheus.GaugeValue, max(now.Sub(list.Until).Seconds(), 0))
	out <- prometheus.MustNewConstMetric(recentLagMetric, prometheus.GaugeValue, max(now.Sub(list.RecentUntil).Seconds(), 0))
	for _, info := range list.Rollups {
		built := 0.0
		if info.Built {
			built = 1
		}
		out <- prometheus.MustNewConstMetric(builtMetric, prometheus.GaugeValue, built, info.Name)
		out <- prometheus.MustNewConstMetric(faultyMetric, prometheus.GaugeValue, float64(len(info.Faulty)), info.Name)
		for _, key := range info.Faulty[:min(len(info.Faulty), maxNamed)] {
			out <- prometheus.MustNewConstMetric(faultMetric, prometheus.GaugeValue, 1, info.Name, key)
		}
	}
}
