// Package httpapi serves the tracker's HTTP API, which openapi.json describes.
package httpapi

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"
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
	// Queued says that written events become readable later, so POST answers 202 and not 200.
	Queued bool
	// SizeCheck, if not nil, gives each POST a test that rejects the valid events which Writer could never take.
	SizeCheck func(context.Context) func(*events.Event) error
	Fields    events.Fields
	// Hosts lists the names, beside localhost, that a request arriving on loopback may be addressed to.
	Hosts []string
	// Tokens, if not nil, closes the API to those who have none.
	Tokens *Tokens
	// Ready returns why the tracker should get no traffic, which /readyz shows to those who may operate it.
	Ready func() error
	// Registry is served at /metrics, and gains the crossfade_http_* metrics.
	Registry *prometheus.Registry
	Log      *slog.Logger
}

type api struct {
	Options
	grants      []grant
	metrics     metrics
	crossOrigin http.CrossOriginProtection
	room        *semaphore.Weighted // bytes that POSTs may still hold
	readRoom    *semaphore.Weighted // and that reads may
	decoders    sync.Pool
	logFailure  rate.Sometimes
}

// New returns the API's handler.
func New(options Options) http.Handler { return newAPI(options).router() }

func newAPI(options Options) *api {
	options.Registry = cmp.Or(options.Registry, prometheus.NewRegistry())
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	return &api{
		Options:    options,
		grants:     options.Tokens.grants(),
		metrics:    newMetrics(options.Registry),
		room:       semaphore.NewWeighted(maxBytesInFlight),
		readRoom:   semaphore.NewWeighted(maxReadBytes),
		decoders:   sync.Pool{New: func() any { return events.NewDecoder(options.Fields) }},
		logFailure: rate.Sometimes{Interval: 10 * time.Second},
	}
}

// handlerFunc either answers, or returns an error without having written anything.
type handlerFunc func(http.ResponseWriter, *http.Request) error

type route struct {
	method, path, summary string
	needs                 right
	handle                handlerFunc
}

func (a *api) routes() []route {
	scrape := promhttp.HandlerFor(a.Registry, promhttp.HandlerOpts{})
	return []route{
		{http.MethodPost, "/v1/events", "Track events", mayWrite, a.post},
		{http.MethodGet, "/v1/users/{user_id}/events", "Read a user's history", mayRead, a.history},
		{http.MethodGet, "/v1/lookup/{index}/{value}", "Look events up by an indexed value", mayRead, a.lookup},
		{http.MethodGet, "/healthz", "Check that the process is alive", anyone, healthy},
		{http.MethodGet, "/readyz", "Check that the tracker can serve", anyone, a.ready},
		{http.MethodGet, "/metrics", "Read Prometheus metrics", mayOperate, func(w http.ResponseWriter, r *http.Request) error {
			scrape.ServeHTTP(w, r)
			return nil
		}},
		{http.MethodGet, "/openapi.json", "Read the description of this API", anyone, describe},
		{http.MethodGet, "/", "List the routes", anyone, a.index},
	}
}

func healthy(w http.ResponseWriter, _ *http.Request) error {
	send(w, http.StatusOK, plainText, []byte("ok\n"))
	return nil
}

func (a *api) ready(w http.ResponseWriter, r *http.Request) error {
	if a.Ready != nil {
		if err := a.Ready(); err != nil {
			if _, allowed := a.caller(r, mayOperate); !allowed {
				return problemf(http.StatusServiceUnavailable, "not ready; a token with the operate right is told why")
			}
			return problemf(http.StatusServiceUnavailable, "not ready: %v", err)
		}
	}
	return healthy(w, r)
}

//go:embed openapi.json
var openAPI []byte

func describe(w http.ResponseWriter, _ *http.Request) error {
	send(w, http.StatusOK, jsonType, openAPI)
	return nil
}

func (a *api) index(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", plainText)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "Crossfade tracker\n\n")
	for _, route := range a.routes() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", route.method, route.path, route.summary)
	}
	_ = table.Flush()
	return nil
}
