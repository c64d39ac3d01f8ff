package rollup

import (
	"context"
	_ "embed"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/httpapi"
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
	room := make(chan struct{}, maxRequests)
	return httpapi.Part{OpenAPI: openAPI, Routes: []httpapi.Route{
		route(room, "/v1/rollups", "List the rollups", r.serveList),
		route(room, "/v1/rollups/{name}", "List a rollup's keys", r.serveKeys),
		route(room, "/v1/rollups/{name}/{key}", "Read a rollup's buckets", r.serveBuckets),
	}}
}

func route[T any](room chan struct{}, path, summary string, answer func(context.Context, *http.Request) (T, error)) httpapi.Route {
	inTurn := func(request *http.Request) (body T, err error) {
		ctx, cancel := context.WithTimeout(request.Context(), requestTimeout)
		defer cancel()
		select {
		case room <- struct{}{}:
			defer func() { <-room }()
			return answer(ctx, request)
		case <-ctx.Done():
			return body, ctx.Err()
		}
	}
	return httpapi.Route{Method: http.MethodGet, Path: path, Summary: summary, Needs: httpapi.MayRead, Handle: func(w http.ResponseWriter, request *http.Request) error {
		body, err := inTurn(request)
		switch {
		case errors.Is(err, ErrUnknown):
			return httpapi.Problemf(http.StatusNotFound, "%v", err)
		case errors.Is(err, ErrBuilding):
			return httpapi.Problemf(http.StatusConflict, "%v", err)
		case err == nil:
			httpapi.SendJSON(w, http.StatusOK, body)
		}
		return err
	}}
}

// parameters holds the reader of each query parameter that a route takes.
type parameters map[string]func(value string) error

func (known parameters) read(request *http.Request) error {
	values, err := url.ParseQuery(request.URL.RawQuery)
	if err != nil {
		return httpapi.Problemf(http.StatusBadRequest, "the query string: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch set := known[name]; {
		case set == nil:
			return httpapi.Problemf(http.StatusBadRequest, "parameter %.64q: is unknown; the parameters are %v", name, slices.Sorted(maps.Keys(known)))
		case len(values[name]) > 1:
			err = errors.New("is given more than once")
		default:
			err = set(values[name][0])
		}
		if err != nil {
			return httpapi.Problemf(http.StatusBadRequest, "parameter %q: %v", name, err)
		}
	}
	return nil
}

func (r *Reader) serveList(ctx context.Context, request *http.Request) (ListReport, error) {
	if err := (parameters{}).read(request); err != nil {
		return ListReport{}, err
	}
	infos, fresh, err := r.List(ctx)
	return ReportList(infos, fresh), err
}

func (r *Reader) serveKeys(ctx context.Context, request *http.Request) (KeysReport, error) {
	cursor, limit := "", repository.DefaultLimit
	err := parameters{
		"cursor": func(value string) error { cursor = value; return nil },
		"limit": func(value string) (err error) {
			if limit, err = strconv.Atoi(value); err != nil {
				return errors.New("must be a whole number")
			}
			return nil
		},
	}.read(request)
	if err != nil {
		return KeysReport{}, err
	}
	keys, err := r.Keys(ctx, request.PathValue("name"), cursor, limit)
	return keys.Report(), err
}

func (r *Reader) serveBuckets(ctx context.Context, request *http.Request) (Report, error) {
	var q Query
	err := parameters{
		"from": func(value string) (err error) { q.From, err = httpapi.ParseTime(value); return err },
		"to":   func(value string) (err error) { q.To, err = httpapi.ParseTime(value); return err },
		"step": func(value string) (err error) { q.Step, err = ParseStep(value); return err },
	}.read(request)
	if err != nil {
		return Report{}, err
	}
	answer, err := runQuery(ctx, r.view, request.PathValue("name"), request.PathValue("key"), q)
	return answer.Report(), err
}

// ParseStep reads a duration as the config has them, or a number of seconds.
func ParseStep(text string) (time.Duration, error) {
	if _, err := strconv.ParseUint(text, 10, 64); err == nil {
		text += "s"
	}
	var step config.Duration
	if err := step.UnmarshalText([]byte(text)); err != nil || step == 0 || time.Duration(step) > 3660*24*time.Hour {
		return 0, errors.New("must be a duration such as 5m, 6h or 7d, or a number of seconds, above zero and up to 3660d")
	}
	return time.Duration(step), nil
}
