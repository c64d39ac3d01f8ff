package tracker

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/repository/composite"
)

var storeFailingGauge = newScrapedGauge("crossfade_store_failing", "1 while the store does nothing but fail this tracker's reads, writes or probes.", "store")

// healthMetrics shows what the tracker's lease tells the status.
type healthMetrics struct {
	stores  map[composite.Side]string
	monitor *control.Monitor
}

func (healthMetrics) Describe(descs chan<- *prometheus.Desc) {
	describeGauges(descs, storeFailingGauge)
}

func (m healthMetrics) Collect(metrics chan<- prometheus.Metric) {
	health := m.monitor.Health()
	for side, store := range m.stores {
		metrics <- storeFailingGauge.at(oneIf(health.Of(side).Failure != ""), store)
	}
}
