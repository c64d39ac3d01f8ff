// Package console serves the operator's page, and the routes that only it needs. It decides nothing: the status, the
// gates and the moves are those of the command line.
package console

import (
	"context"
	_ "embed"
	"errors"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

// answerTimeout bounds the work behind one answer, other than a move.
const answerTimeout = 15 * time.Second

//go:embed openapi.json
var openAPI []byte

// Console is one tracker's console. Any tracker's shows the whole site.
type Console struct {
	site      *site.Site
	kafka     *kafka.Client
	metrics   prometheus.Gatherer
	gathering singleflight.Group
	samples   samples
}

// New returns the console of an open site. The client is nil without Kafka. The metrics, which must hold the
// stores' latencies, are gathered every few seconds.
func New(s *site.Site, client *kafka.Client, metrics prometheus.Gatherer) *Console {
	return &Console{site: s, kafka: client, metrics: metrics}
}

// Part returns the console's routes. Whatever may quote an event needs the read right.
func (c *Console) Part() httpapi.Part {
	get := func(path, summary string, needs httpapi.Right, handle httpapi.HandlerFunc) httpapi.Route {
		return httpapi.Route{Method: http.MethodGet, Path: path, Summary: summary, Needs: needs, Handle: handle}
	}
	return httpapi.Part{OpenAPI: openAPI, Routes: []httpapi.Route{
		get("/", "Open the console", httpapi.Anyone, servePage),
		get("/console/{folder}/{file}", "Read a file of the console", httpapi.Anyone, serveAsset),
		get("/v1/console/overview", "Read where the site stands", httpapi.MayOperate, forOperators(c.overview)),
		get("/v1/console/samples", "Read the recent rates and latencies", httpapi.MayOperate, forOperators(c.recentSamples)),
		get("/v1/console/history", "Read the history of changes", httpapi.MayOperate, forOperators(c.history)),
		{Method: http.MethodPost, Path: "/v1/console/moves", Summary: "Move the site, or rehearse a move", Needs: httpapi.MayOperate, Handle: forOperators(c.move)},
		get("/v1/console/indexes", "List the indexes", httpapi.MayRead, answer(c.indexes)),
		get("/v1/console/copies", "Read a user's rows in each store", httpapi.MayRead, httpapi.AnswerEvents(answerTimeout, c.copies)),
		get("/v1/console/mismatches", "Read what shadow reads found to differ", httpapi.MayRead, answer(c.mismatches)),
		get("/v1/console/dead-letters", "Read the newest dead letters", httpapi.MayRead, answer(c.deadLetters)),
		get("/v1/console/quarantine", "Read the quarantined rows", httpapi.MayRead, answer(c.quarantine)),
	}}
}

// answer serves what a function returns within answerTimeout.
func answer[T any](find func(context.Context, *http.Request) (T, error)) httpapi.HandlerFunc {
	return httpapi.Answer(func(r *http.Request) (T, error) {
		ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
		defer cancel()
		return find(ctx, r)
	})
}

// share lets the requests that ask for one key at the same time wait for one answer, which none of them can cancel.
func share[T any](ctx context.Context, group *singleflight.Group, key string, find func(context.Context) (T, error)) (T, error) {
	value, err, _ := group.Do(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
		defer cancel()
		return find(ctx)
	})
	return value.(T), err
}

// forOperators is answer, but tells why a server failed, which other callers must look up in the log.
func forOperators[T any](find func(context.Context, *http.Request) (T, error)) httpapi.HandlerFunc {
	handle := answer(find)
	return func(w http.ResponseWriter, r *http.Request) error {
		err := handle(w, r)
		if _, told := errors.AsType[*httpapi.Problem](err); err == nil || told || r.Context().Err() != nil {
			return err
		}
		return httpapi.Problemf(http.StatusServiceUnavailable, "%v", err)
	}
}
