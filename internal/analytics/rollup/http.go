package rollup

import (
	"context"
	_ "embed"
	"errors"
	"net/http"
	"time"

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
	slots := make(chan struct{}, maxRequests)
	return httpapi.Part{OpenAPI: openAPI, Routes: []httpapi.Route{
		route(slots, "/v1/rollups", "List the rollups", r.serveList),
		route(slots, "/v1/rollups/{name}", "List a rollup's keys", r.serveKeys),
		route(slots, "/v1/rollups/{name}/{key}", "Read a rollup's buckets", r.serveBuckets),
	}}
}

func route[T any](slots chan struct{}, path, summary string, answer func(context.Context, *http.Request) (T, error)) httpapi.Route {
	limited := func(request *http.Request) (body T, err error) {
		ctx, cancel := context.WithTimeout(request.Context(), requestTimeout)
		defer cancel()
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			body, err = answer(ctx, request)
			return body, explained(err)
		case <-ctx.Done():
			return body, ctx.Err()
		}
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

func (r *Reader) serveList(ctx context.Context, request *http.Request) (ListReport, error) {
	if err := (httpapi.Parameters{}).Read(request); err != nil {
		return ListReport{}, err
	}
	infos, fresh, err := r.List(ctx)
	return ListReport{infos, fresh.Report()}, err
}

func (r *Reader) serveKeys(ctx context.Context, request *http.Request) (KeysReport, error) {
	var cursor string
	limit := repository.DefaultLimit
	if err := (httpapi.Parameters{"cursor": httpapi.Cursor(&cursor), "limit": httpapi.Whole(&limit)}).Read(request); err != nil {
		return KeysReport{}, err
	}
	keys, err := r.Keys(ctx, request.PathValue("name"), cursor, limit)
	return KeysReport{keys, keys.Fresh.Report()}, err
}

func (r *Reader) serveBuckets(ctx context.Context, request *http.Request) (Report, error) {
	var q Query
	err := httpapi.Parameters{
		"from": httpapi.Time(&q.From),
		"to":   httpapi.Time(&q.To),
		"step": func(value string) (err error) { q.Step, err = ParseStep(value); return err },
	}.Read(request)
	if err != nil {
		return Report{}, err
	}
	answer, err := runQuery(ctx, r.view, request.PathValue("name"), request.PathValue("key"), q)
	return Report{answer, answer.Fresh.Report()}, err
}

// FreshReport is Freshness as the HTTP API and the command line print it.
type FreshReport struct {
	FreshUntil       time.Time `json:"fresh_until"`
	RecentFreshUntil time.Time `json:"recent_fresh_until"`
	LagSeconds       float64   `json:"lag_seconds"`
}

// Report returns the printed form.
func (f Freshness) Report() FreshReport {
	return FreshReport{f.Until, f.RecentUntil, float64(time.Since(f.Until).Milliseconds()) / 1000}
}

// ListReport is the printed form of what List returns.
type ListReport struct {
	Rollups []Info `json:"rollups"`
	FreshReport
}

// KeysReport is the printed form of a KeyPage.
type KeysReport struct {
	KeyPage
	FreshReport
}

// Report is the printed form of an Answer.
type Report struct {
	Answer
	FreshReport
}
