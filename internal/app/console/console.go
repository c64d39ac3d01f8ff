// Package console serves the operator's page, and the routes that only it needs. It decides nothing: the status, the
// gates and the moves are those of the command line.
package console

import (
	"context"
	"embed"
	"errors"
	"net/http"
	"path"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

// answerTimeout bounds the work behind one answer, other than a move.
const answerTimeout = 15 * time.Second

//go:embed openapi.json
var openAPI []byte

// Console is one tracker's console. It shows the whole site.
type Console struct {
	site      *site.Site
	kafka     *kafka.Client
	monitor   *control.Monitor
	gathering singleflight.Group
	samples   samples
}

// New returns the console of an open site. The client is nil without Kafka.
func New(s *site.Site, client *kafka.Client, monitor *control.Monitor) *Console {
	return &Console{site: s, kafka: client, monitor: monitor}
}

// Part returns the console's routes. A route that may quote an event needs the read right.
func (c *Console) Part() httpapi.Part {
	get := func(route, summary string, needs httpapi.Right, handle httpapi.HandlerFunc) httpapi.Route {
		return httpapi.Route{Method: http.MethodGet, Path: route, Summary: summary, Needs: needs, Handle: handle}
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

// share gives concurrent requests for one key a single answer. None of them can cancel the work.
func share[T any](ctx context.Context, group *singleflight.Group, key string, find func(context.Context) (T, error)) (T, error) {
	value, err, _ := group.Do(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
		defer cancel()
		return find(ctx)
	})
	return value.(T), err
}

// forOperators is like answer, but puts the cause of a server's failure in the response. Other routes only log it.
func forOperators[T any](find func(context.Context, *http.Request) (T, error)) httpapi.HandlerFunc {
	handle := answer(find)
	return func(w http.ResponseWriter, r *http.Request) error {
		err := handle(w, r)
		if _, isProblem := errors.AsType[*httpapi.Problem](err); err == nil || isProblem || r.Context().Err() != nil {
			return err
		}
		return httpapi.Problemf(http.StatusServiceUnavailable, "%v", err)
	}
}

//go:embed web
var web embed.FS

// policy lets the page talk to this tracker alone, and makes the browser refuse to parse any string as HTML.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes replaces the machine's MIME table, which may give a script a type that browsers refuse.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
	"":      "text/plain; charset=utf-8",
}

func servePage(w http.ResponseWriter, _ *http.Request) error { return serveFile(w, "index.html") }

func serveAsset(w http.ResponseWriter, r *http.Request) error {
	return serveFile(w, r.PathValue("folder")+"/"+r.PathValue("file"))
}

func serveFile(w http.ResponseWriter, name string) error {
	content, err := web.ReadFile("web/" + name)
	if err != nil {
		return httpapi.Problemf(http.StatusNotFound, "the console has no such file")
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Frame-Options", "DENY")
	header.Set("Referrer-Policy", "no-referrer")
	_, _ = w.Write(content) // a client that has gone needs no answer
	return nil
}
