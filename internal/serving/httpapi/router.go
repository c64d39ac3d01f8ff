package httpapi

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// router replaces http.ServeMux, under which some ids cannot be requested: it matches no segment that is "%2F",
// such as a lookup of the page "/", and it redirects one that is "." or "..".
type router struct {
	endpoints []endpoint
	unmatched http.Handler
}

type endpoint struct {
	methods  []string
	segments []string // "{name}" matches any
	handler  http.Handler
}

func (a *api) router() *router {
	t := &router{}
	t.unmatched = a.handler("none", Anyone, t.refuse)
	for _, route := range a.routes() {
		methods := []string{route.Method}
		if route.Method == http.MethodGet {
			methods = append(methods, http.MethodHead)
		}
		t.endpoints = append(t.endpoints, endpoint{methods, strings.Split(route.Path, "/"), a.handler(route.Path, route.Needs, route.Handle)})
	}
	return t
}

// handler adds what all routes share: the guard against other sites, rights, errors as problems, and metrics.
func (a *api) handler(route string, needs Right, handle HandlerFunc) http.Handler {
	return a.metrics.measure(route, func(w http.ResponseWriter, r *http.Request) {
		err := a.guard(w, r)
		if err == nil {
			err = a.authorise(w, r, needs)
		}
		if err == nil {
			err = handle(w, r)
		}
		if err != nil {
			allowAnswer(w) // the request may have waited for long
			a.problemFor(r, route, err).send(w)
		}
	})
}

func (t *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := segments(r.URL)
	for _, e := range t.endpoints {
		if e.matches(path) && slices.Contains(e.methods, r.Method) {
			for i, segment := range e.segments {
				if isWildcard(segment) {
					r.SetPathValue(segment[1:len(segment)-1], path[i])
				}
			}
			e.handler.ServeHTTP(w, r)
			return
		}
	}
	t.unmatched.ServeHTTP(w, r)
}

func (t *router) refuse(w http.ResponseWriter, r *http.Request) error {
	path := segments(r.URL)
	var methods []string
	for _, e := range t.endpoints {
		if e.matches(path) {
			methods = append(methods, e.methods...)
		}
	}
	if methods == nil {
		return Problemf(http.StatusNotFound, "no such route: GET /openapi.json lists them, and a slash inside an id or value is written %%2F")
	}
	allowed := strings.Join(methods, ", ")
	w.Header().Set("Allow", allowed)
	return Problemf(http.StatusMethodNotAllowed, "this route takes %s", allowed)
}

// segments splits the path before unescaping it.
func segments(u *url.URL) []string {
	if u.RawPath == "" { // it is set whenever a slash was escaped
		return strings.Split(u.Path, "/")
	}
	path := strings.Split(u.RawPath, "/")
	for i := range path {
		path[i], _ = url.PathUnescape(path[i]) // the server has refused bad escapes
	}
	return path
}

func (e *endpoint) matches(path []string) bool {
	return slices.EqualFunc(e.segments, path, func(want, got string) bool { return want == got || isWildcard(want) })
}

func isWildcard(segment string) bool { return strings.HasPrefix(segment, "{") }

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
