package alert

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics have no label but the rule, since keys are without number.
type metrics struct {
	firing, undelivered, behind  *prometheus.GaugeVec
	fired, judged, ignored       *prometheus.CounterVec
	delivered, failures, dropped prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) metrics {
	register, byRule := promauto.With(registry), []string{"rule"}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return register.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, byRule)
	}
	counter := func(name, help string) *prometheus.CounterVec {
		return register.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, byRule)
	}
	total := func(name, help string) prometheus.Counter {
		return register.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return metrics{
		firing:      gauge("crossfade_alerts_firing", "Series of the whole site for which the rule is firing."),
		undelivered: gauge("crossfade_alert_webhook_pending", "The rule's notices that wait for the webhook, in the whole site."),
		behind:      gauge("crossfade_alerts_behind_seconds", "How long the rule's next bucket has been due."),
		fired:       counter("crossfade_alerts_fired_total", "Alerts that this tracker raised."),
		judged:      counter("crossfade_alert_buckets_judged_total", "Buckets that this tracker judged."),
		ignored:     counter("crossfade_alert_breaches_ignored_total", "Breaches that this tracker ignored, as too many series breach the rule."),
		delivered:   total("crossfade_alert_webhook_deliveries_total", "Notices that this tracker delivered."),
		failures:    total("crossfade_alert_webhook_failures_total", "This tracker's requests to the webhook that failed."),
		dropped:     total("crossfade_alert_webhook_dropped_total", "Notices that this tracker gave up on."),
	}
}
