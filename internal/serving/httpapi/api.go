// Package httpapi serves the tracker's HTTP API, which openapi.json describes.
package httpapi

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
)

// Reader answers the two queries.
type Reader interface {
	History(ctx context.Context, userID string, q repository.Query) (repository.Page, error)
	Lookup(ctx context.Context, index, value string, q repository.Query) (repository.Page, error)
}

// Writer makes valid events durable. It may retry until ctx ends.
type Writer interface {
	Write(ctx context.Context, batch []events.Event) error
}

// Options configures the API. Only Reader and Writer are required.
type Options struct {
	Reader Reader
	Writer Writer
	// Written, if not nil, counts the events that Writer has stored. A POST goes on waiting while that rises.
	Written func() int64
	// Queued says that written events become readable later, so POST answers 202 and not 200.
	Queued bool
	// SizeCheck, if not nil, gives each POST a test that rejects the valid events which Writer could never take.
	SizeCheck func(context.Context) func(*events.Event) error
	Fields    events.Fields
	// Hosts lists the names, beside localhost, that a request arriving on loopback may be addressed to.
	Hosts []string
	// Tokens, if not nil, closes the API to those who have none.
	Tokens *Tokens
	// Ready returns why the tracker should get no traffic, which /readyz shows to those who may monitor it.
	Ready func() error
	// Registry is served at /metrics, and gains the crossfade_http_* metrics.
	Registry *prometheus.Registry
	// Parts are served beside the routes for events.
	Parts []Part
	Log   *slog.Logger
}

type api struct {
	Options
	grants      []grant
	metrics     metrics
	crossOrigin http.CrossOriginProtection
	room        *room // of POSTs
	readRooms   readRooms
	decoders    sync.Pool
	logFailure  rate.Sometimes
}

// New returns the API's handler.
func New(options Options) http.Handler { return newAPI(options).router() }

func newAPI(options Options) *api {
	options.Registry = cmp.Or(options.Registry, prometheus.NewRegistry())
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	if options.Written == nil {
		options.Written = func() int64 { return 0 }
	}
	return &api{
		Options:    options,
		grants:     options.Tokens.grants(),
		metrics:    newMetrics(options.Registry),
		room:       newRoom(maxBytesInFlight),
		readRooms:  readRooms{small: newRoom(smallReadsBytes), large: newRoom(largeReadsBytes)},
		decoders:   sync.Pool{New: func() any { return events.NewDecoder(options.Fields) }},
		logFailure: rate.Sometimes{Interval: 10 * time.Second},
	}
}

func (a *api) routes() []Route {
	scrape := promhttp.HandlerFor(a.Registry, promhttp.HandlerOpts{})
	routes := []Route{
		{http.MethodPost, "/v1/events", "Track events", MayWrite, a.post},
		{http.MethodGet, "/v1/users/{user_id}/events", "Read a user's history", MayRead, a.history},
		{http.MethodGet, "/v1/lookup/{index}/{value}", "Look events up by an indexed value", MayRead, a.lookup},
		{http.MethodGet, "/healthz", "Check that the process is alive", Anyone, healthy},
		{http.MethodGet, "/readyz", "Check that the tracker can serve", Anyone, a.ready},
		{http.MethodGet, "/metrics", "Read Prometheus metrics", MayMonitor, func(w http.ResponseWriter, r *http.Request) error {
			scrape.ServeHTTP(w, r)
			return nil
		}},
		{http.MethodGet, "/openapi.json", "Read the description of this API", Anyone, describe(a.Parts)},
	}
	for _, part := range a.Parts {
		for _, route := range part.Routes {
			route.Handle = a.withReadRooms(route.Handle)
			routes = append(routes, route)
		}
	}
	return routes
}

func healthy(w http.ResponseWriter, _ *http.Request) error {
	send(w, http.StatusOK, plainText, []byte("ok\n"))
	return nil
}

func (a *api) ready(w http.ResponseWriter, r *http.Request) error {
	if a.Ready != nil {
		if err := a.Ready(); err != nil {
			if _, allowed := a.caller(r, MayMonitor); !allowed {
				return Problemf(http.StatusServiceUnavailable, "not ready; a token with the monitor right is told why")
			}
			return Problemf(http.StatusServiceUnavailable, "not ready: %v", err)
		}
	}
	return healthy(w, r)
}
