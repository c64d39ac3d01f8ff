package httpapi

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

type metrics struct {
	requests           *prometheus.CounterVec
	durations          *prometheus.HistogramVec
	accepted, rejected prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) metrics {
	register := promauto.With(registry)
	posted := register.NewCounterVec(prometheus.CounterOpts{
		Name: "crossfade_http_events_total", Help: "Posted events that were accepted or rejected.",
	}, []string{"result"})
	return metrics{
		requests: register.NewCounterVec(prometheus.CounterOpts{
			Name: "crossfade_http_requests_total", Help: "Requests answered.",
		}, []string{"route", "code"}),
		durations: register.NewHistogramVec(prometheus.HistogramOpts{
			Name: "crossfade_http_request_duration_seconds", Help: "Time taken to answer a request.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 17),
		}, []string{"route"}),
		accepted: posted.WithLabelValues("accepted"),
		rejected: posted.WithLabelValues("rejected"),
	}
}

func (m metrics) measure(route string, next http.HandlerFunc) http.Handler {
	labels := prometheus.Labels{"route": route}
	counted := promhttp.InstrumentHandlerCounter(m.requests.MustCurryWith(labels), next)
	return promhttp.InstrumentHandlerDuration(m.durations.MustCurryWith(labels), counted)
}
