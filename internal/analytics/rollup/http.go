package rollup

import (
	"context"
	_ "embed"
	"errors"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/internal/serving/httpapi"
	"github.com/crossfade/crossfade/repository"
)

//go:embed openapi.json
var openAPI []byte

const (
	requestTimeout = 10 * time.Second
	// maxRequests bounds the memory of the answers that are being made. Other requests wait.
	maxRequests = 16
)

// API returns the routes that read rollups.
func (r *Reader) API() httpapi.Part {
	slots := semaphore.NewWeighted(maxRequests)
	return httpapi.Part{OpenAPI: openAPI, Routes: []httpapi.Route{
		route(slots, "/v1/rollups", "List the rollups", r.serveList),
		route(slots, "/v1/rollups/{name}", "List a rollup's keys", r.serveKeys),
		route(slots, "/v1/rollups/{name}/{key}", "Read a rollup's buckets", r.serveBuckets),
	}}
}

func route[T any](slots *semaphore.Weighted, path, summary string, answer func(context.Context, *http.Request) (T, error)) httpapi.Route {
	limited := func(request *http.Request) (body T, err error) {
		ctx, cancel := context.WithTimeout(request.Context(), requestTimeout)
		defer cancel()
		if err := slots.Acquire(ctx, 1); err != nil {
			return body, err
		}
		defer slots.Release(1)
		body, err = answer(ctx, request)
		return body, explained(err)
	}
	return httpapi.Route{Method: http.MethodGet, Path: path, Summary: summary, Needs: httpapi.MayRead, Handle: httpapi.Answer(limited)}
}

// explained shows the caller why a rollup cannot be read, and leaves any other error as it is.
func explained(err error) error {
	switch {
	case errors.Is(err, ErrUnknown):
		return httpapi.Problemf(http.StatusNotFound, "%v", err)
	case errors.Is(err, ErrBuilding):
		return httpapi.Problemf(http.StatusConflict, "%v", err)
	case errors.Is(err, ErrFaulty):
		return httpapi.Problemf(http.StatusServiceUnavailable, "%v", err)
	}
	return err
}

func (r *Reader) serveList(ctx context.Context, request *http.Request) (List, error) {
	if err := (httpapi.Parameters{}).Read(request); err != nil {
		return List{}, err
	}
	return r.List(ctx)
}

func (r *Reader) serveKeys(ctx context.Context, request *http.Request) (KeyPage, error) {
	var cursor string
	limit := repository.DefaultLimit
	if err := (httpapi.Parameters{"cursor": httpapi.Cursor(&cursor), "limit": httpapi.Whole(&limit)}).Read(request); err != nil {
		return KeyPage{}, err
	}
	return r.Keys(ctx, request.PathValue("name"), cursor, limit)
}

func (r *Reader) serveBuckets(ctx context.Context, request *http.Request) (Answer, error) {
	var q Query
	err := httpapi.Parameters{
		"from": httpapi.Time(&q.From),
		"to":   httpapi.Time(&q.To),
		"step": q.SetStep,
	}.Read(request)
	if err != nil {
		return Answer{}, err
	}
	return runQuery(ctx, r.view, request.PathValue("name"), request.PathValue("key"), q)
}
