package alert

import (
	_ "embed"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

//go:embed openapi.json
var openAPI []byte

const maxBodyBytes = 4 << 10

// API returns the routes for alerts, baselines and outliers.
func (s *Service) API() httpapi.Part {
	const baseline = "/v1/baselines/{name}/{key}"
	return httpapi.Part{OpenAPI: openAPI, Routes: []httpapi.Route{
		{Method: http.MethodGet, Path: "/v1/alerts", Summary: "List firing and recent alerts", Needs: httpapi.MayRead, Handle: httpapi.Answer(s.getAlerts)},
		{Method: http.MethodGet, Path: "/v1/alerts/{rule}/test/{key}", Summary: "Try a rule on a series' history", Needs: httpapi.MayRead, Handle: httpapi.Answer(s.getTrial)},
		{Method: http.MethodGet, Path: baseline, Summary: "Read a series' baseline", Needs: httpapi.MayRead, Handle: httpapi.Answer(s.getBaseline)},
		{Method: http.MethodPut, Path: baseline, Summary: "Set a series' baseline by hand", Needs: httpapi.MayOperate, Handle: httpapi.Answer(s.putBaseline)},
		{Method: http.MethodDelete, Path: baseline, Summary: "Remove a baseline that was set by hand", Needs: httpapi.MayOperate, Handle: s.deleteBaseline},
		{Method: http.MethodGet, Path: "/v1/outliers", Summary: "List the series that are furthest out of bounds", Needs: httpapi.MayRead, Handle: httpapi.Answer(s.getOutliers)},
	}}
}

func (s *Service) getAlerts(r *http.Request) (List, error) {
	f := Filter{Limit: 100}
	err := httpapi.Parameters{
		"rollup": httpapi.Text(&f.Rollup), "rule": httpapi.Text(&f.Rule), "key": httpapi.Text(&f.Key), "state": httpapi.Text(&f.State),
		"limit": httpapi.Whole(&f.Limit),
	}.Read(r)
	if err != nil {
		return List{}, err
	}
	return s.List(r.Context(), f)
}

func (s *Service) getTrial(r *http.Request) (Trial, error) {
	var from, to time.Time
	if err := (httpapi.Parameters{"from": httpapi.Time(&from), "to": httpapi.Time(&to)}).Read(r); err != nil {
		return Trial{}, err
	}
	return s.Try(r.Context(), r.PathValue("rule"), r.PathValue("key"), from, to)
}

func (s *Service) getOutliers(r *http.Request) (Ranking, error) {
	rollup := ""
	limit := 20
	if err := (httpapi.Parameters{"rollup": httpapi.Text(&rollup), "limit": httpapi.Whole(&limit)}).Read(r); err != nil {
		return Ranking{}, err
	}
	return s.Outliers(r.Context(), rollup, limit)
}

// readMeasure reads the measure of a baseline's route, and further parameters.
func readMeasure(r *http.Request, further httpapi.Parameters) (m Measure, err error) {
	m.Rollup = r.PathValue("name")
	further["stat"] = httpapi.Text(&m.Stat)
	further["step"] = func(value string) error { return m.Step.UnmarshalText([]byte(value)) }
	err = further.Read(r)
	return m, err
}

func (s *Service) getBaseline(r *http.Request) (Baseline, error) {
	at := s.now()
	m, err := readMeasure(r, httpapi.Parameters{"at": httpapi.Time(&at)})
	if err != nil {
		return Baseline{}, err
	}
	return s.Baseline(r.Context(), m, r.PathValue("key"), at)
}

func (s *Service) putBaseline(r *http.Request) (Baseline, error) {
	m, err := readMeasure(r, httpapi.Parameters{})
	if err != nil {
		return Baseline{}, err
	}
	var b bounds
	if json.UnmarshalRead(http.MaxBytesReader(nil, r.Body, maxBodyBytes), &b, json.RejectUnknownMembers(true)) != nil || b.Low == nil || b.High == nil {
		return Baseline{}, invalid(`the body must be a JSON object with two numbers and no more, such as {"low":0.2,"high":0.6}`)
	}
	return s.SetBaseline(r.Context(), m, r.PathValue("key"), *b.Low, *b.High)
}

func (s *Service) deleteBaseline(w http.ResponseWriter, r *http.Request) error {
	m, err := readMeasure(r, httpapi.Parameters{})
	if err == nil {
		err = s.DeleteBaseline(r.Context(), m, r.PathValue("key"))
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
