package tracker

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// pods adds the metrics. The watching is one of the session's chores.
func (t *tracker) pods() (feature, error) {
	if t.Pods.Router == nil {
		return feature{}, nil
	}
	return feature{}, t.registry.Register(podMetrics{t.Pods, t.Member.State})
}

var (
	podServingGauge = newScrapedGauge("crossfade_pod_serving", "1 unless the pod is away, new or catching up.", "pod")
	podUpGauge      = newScrapedGauge("crossfade_pod_up", "1 if the pod answered this tracker's last probe.", "pod")
	podInUseGauge   = newScrapedGauge("crossfade_pod_in_use", "1 for the pod that this tracker reads and writes.", "pod")
	podDelayGauge   = newScrapedGauge("crossfade_replication_delay_seconds",
		"How long a write in one pod took to show in another, or for how long none has.", "from", "to")
)

type podMetrics struct {
	site.Pods
	state func() phase.State
}

func (podMetrics) Describe(descs chan<- *prometheus.Desc) {
	describeGauges(descs, podServingGauge, podUpGauge, podInUseGauge, podDelayGauge)
}

func (m podMetrics) Collect(metrics chan<- prometheus.Metric) {
	sight, inUse := m.Watcher.Sight(), m.Router.Reach().Pod
	for _, pod := range m.state().Pods {
		metrics <- podServingGauge.at(oneIf(pod.Stage == phase.Serving), pod.Name)
		metrics <- podInUseGauge.at(oneIf(pod.Name == inUse), pod.Name)
		if up, probed := sight.Up[pod.Name]; probed {
			metrics <- podUpGauge.at(oneIf(up), pod.Name)
		}
		if delay, measured := sight.Delays[pod.Name]; measured {
			metrics <- prometheus.MustNewConstMetric(podDelayGauge.desc, prometheus.GaugeValue, delay.Seconds(), sight.From, pod.Name)
		}
	}
}
