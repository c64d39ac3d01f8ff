// Package httpapi serves the tracker's HTTP API, which openapi.json describes.
package httpapi

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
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
	// Tokens, if not nil, closes the API to those who have none. If it is nil, anyone may do anything but erase.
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
	postPool    *memoryPool
	readPools   readPools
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
		postPool:   newMemoryPool(maxBytesInFlight),
		readPools:  readPools{small: newMemoryPool(smallReadsBytes), large: newMemoryPool(largeReadsBytes)},
		decoders:   sync.Pool{New: func() any { return events.NewDecoder(options.Fields) }},
		logFailure: rate.Sometimes{Interval: 10 * time.Second},
	}
}

func (a *api) routes() []Route {
	scrape := promhttp.HandlerFor(a.Registry, promhttp.HandlerOpts{})
	description := sync.OnceValue(func() []byte { return describe(a.Parts) })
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
		{http.MethodGet, "/openapi.json", "Read the description of this API", Anyone, func(w http.ResponseWriter, _ *http.Request) error {
			send(w, http.StatusOK, jsonType, description())
			return nil
		}},
	}
	for _, part := range a.Parts {
		for _, route := range part.Routes {
			route.Handle = a.withReadPools(a.withTokenName(route))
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
			if !a.caller(r, MayMonitor).allowed {
				return Problemf(http.StatusServiceUnavailable, "not ready; a token with the monitor right is told why")
			}
			return Problemf(http.StatusServiceUnavailable, "not ready: %v", err)
		}
	}
	return healthy(w, r)
}

// Part is a feature's share of the API. Its routes get the same guard, tokens, errors and metrics as all others.
type Part struct {
	Routes []Route
	// OpenAPI is a JSON object whose paths and components are added to /openapi.json.
	OpenAPI []byte
}

// Route is one operation. In Path, "{name}" matches one segment, which the request's PathValue then returns.
type Route struct {
	Method, Path, Summary string
	Needs                 Right
	Handle                HandlerFunc
}

// HandlerFunc either answers, or returns an error without having written anything.
type HandlerFunc func(http.ResponseWriter, *http.Request) error

//go:embed openapi.json
var openAPI []byte

type members = map[string]jsontext.Value

type description struct {
	Rest       members            `json:",embed"`
	Paths      members            `json:"paths"`
	Components map[string]members `json:"components"`
}

// describe joins the descriptions of the parts. It panics on one that is not valid JSON, since they are compiled in.
func describe(parts []Part) []byte {
	parse := func(text []byte) (d description) {
		if err := json.Unmarshal(text, &d); err != nil {
			panic(fmt.Errorf("OpenAPI description: %w", err))
		}
		return d
	}
	whole := parse(openAPI)
	for _, part := range parts {
		added := parse(part.OpenAPI)
		maps.Copy(whole.Paths, added.Paths)
		for kind, components := range added.Components {
			maps.Copy(whole.Components[kind], components)
		}
	}
	body, _ := json.Marshal(whole, json.Deterministic(true), jsontext.WithIndent("  ")) // what was parsed from JSON can be marshalled
	return body
}
