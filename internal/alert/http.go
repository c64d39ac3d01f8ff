package alert

import (
	_ "embed"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/crossfade/crossfade/internal/httpapi"
)

//go:embed openapi.json
var openAPI []byte

const maxBodyBytes = 4 << 10

// API returns the routes for alerts, baselines and outliers.
func (s *Service) API() httpapi.Part {
	const baseline = "/v1/baselines/{name}/{key}"
	return httpapi.Part{OpenAPI: openAPI, Routes: []httpapi.Route{
		{Method: http.MethodGet, Path: "/v1/alerts", Summary: "List firing and recent alerts", Needs: httpapi.MayRead, Handle: s.getAlerts},
		{Method: http.MethodGet, Path: "/v1/alerts/{rule}/test/{key}", Summary: "Try a rule on a series' history", Needs: httpapi.MayRead, Handle: s.getTrial},
		{Method: http.MethodGet, Path: baseline, Summary: "Read a series' baseline", Needs: httpapi.MayRead, Handle: s.getBaseline},
		{Method: http.MethodPut, Path: baseline, Summary: "Set a series' baseline by hand", Needs: httpapi.MayOperate, Handle: s.putBaseline},
		{Method: http.MethodDelete, Path: baseline, Summary: "Remove a baseline that was set by hand", Needs: httpapi.MayOperate, Handle: s.deleteBaseline},
		{Method: http.MethodGet, Path: "/v1/outliers", Summary: "List the series that are furthest out of bounds", Needs: httpapi.MayRead, Handle: s.getOutliers},
	}}
}

func (s *Service) getAlerts(w http.ResponseWriter, r *http.Request) error {
	f := Filter{Limit: 100}
	err := parameters{"rollup": text(&f.Rollup), "rule": text(&f.Rule), "key": text(&f.Key), "state": text(&f.State), "limit": whole(&f.Limit)}.read(r)
	return answer(w, err, func() (List, error) { return s.List(r.Context(), f) })
}

func (s *Service) getTrial(w http.ResponseWriter, r *http.Request) error {
	var from, to time.Time
	err := parameters{"from": instant(&from), "to": instant(&to)}.read(r)
	return answer(w, err, func() (Trial, error) { return s.Try(r.Context(), r.PathValue("rule"), r.PathValue("key"), from, to) })
}

func (s *Service) getOutliers(w http.ResponseWriter, r *http.Request) error {
	rollup, limit := "", 20
	err := parameters{"rollup": text(&rollup), "limit": whole(&limit)}.read(r)
	return answer(w, err, func() (Ranking, error) { return s.Outliers(r.Context(), rollup, limit) })
}

// readMeasure reads the measure of a baseline's route, and further parameters.
func readMeasure(r *http.Request, further parameters) (m Measure, err error) {
	m.Rollup = r.PathValue("name")
	further["stat"], further["step"] = text(&m.Stat), func(value string) error { return m.Step.UnmarshalText([]byte(value)) }
	err = further.read(r)
	return m, err
}

func (s *Service) getBaseline(w http.ResponseWriter, r *http.Request) error {
	at := s.now()
	m, err := readMeasure(r, parameters{"at": instant(&at)})
	return answer(w, err, func() (Baseline, error) { return s.Baseline(r.Context(), m, r.PathValue("key"), at) })
}

func (s *Service) putBaseline(w http.ResponseWriter, r *http.Request) error {
	m, err := readMeasure(r, parameters{})
	return answer(w, err, func() (Baseline, error) {
		var b bounds
		if json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxBodyBytes), &b, json.RejectUnknownMembers(true)) != nil || b.Low == nil || b.High == nil {
			return Baseline{}, invalid(`the body must be a JSON object with two numbers and no more, such as {"low":0.2,"high":0.6}`)
		}
		return s.SetBaseline(r.Context(), m, r.PathValue("key"), *b.Low, *b.High)
	})
}

func (s *Service) deleteBaseline(w http.ResponseWriter, r *http.Request) error {
	m, err := readMeasure(r, parameters{})
	if err == nil {
		err = s.DeleteBaseline(r.Context(), m, r.PathValue("key"))
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// answer sends a result, unless reading the request or making the result fails.
func answer[T any](w http.ResponseWriter, err error, result func() (T, error)) error {
	if err != nil {
		return err
	}
	value, err := result()
	if err == nil {
		httpapi.SendJSON(w, http.StatusOK, value)
	}
	return err
}

// parameters holds the reader of each query parameter that a route takes.
type parameters map[string]func(value string) error

func (p parameters) read(r *http.Request) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return invalid("the query is not well formed: %v", err)
	}
	for name, values := range query {
		switch {
		case p[name] == nil:
			err = errors.New("is unknown; the parameters are " + strings.Join(slices.Sorted(maps.Keys(p)), ", "))
		case len(values) > 1:
			err = errors.New("is given more than once")
		case values[0] == "":
			err = errors.New("is empty; leave it out")
		default:
			err = p[name](values[0])
		}
		if err != nil {
			return invalid("parameter %.64q: %v", name, err)
		}
	}
	return nil
}

func text(target *string) func(string) error {
	return func(value string) error {
		*target = value
		return nil
	}
}

func whole(target *int) func(string) error {
	return func(value string) (err error) {
		if *target, err = strconv.Atoi(value); err != nil {
			return errors.New("must be a whole number")
		}
		return nil
	}
}

func instant(target *time.Time) func(string) error {
	return func(value string) (err error) {
		*target, err = httpapi.ParseTime(value)
		return err
	}
}
