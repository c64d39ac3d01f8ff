package alert

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

func TestAPI(t *testing.T) {
	s := newSite(t, "  baselines: [{rollup: spend, fixed: [{key: a/b, low: 1, high: 3}]}]\n  rules: [{name: r, rollup: spend, baseline: true}]")
	s.put("a/b", 0, 6, 6, 6)
	s.put("k", -48, append(slices.Repeat([]float64{100}, 48), 106)...)
	s.put("calm", -48, slices.Repeat([]float64{100}, 49)...)
	w := s.worker()
	s.run(1, 1, w)
	must(t, w.refreshRanking(t.Context(), w.rules[0].Measure))
	handler := httpapi.New(httpapi.Options{Parts: []httpapi.Part{w.API()}, Tokens: &httpapi.Tokens{Read: []string{"reader"}, Operate: []string{"operator"}}})
	ask := func(line string, status int, wanted ...string) {
		t.Helper()
		words := append(strings.Fields(line), "")
		request, response := httptest.NewRequestWithContext(t.Context(), words[1], words[2], strings.NewReader(words[3])), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+words[0])
		handler.ServeHTTP(response, request)
		if response.Code != status || slices.ContainsFunc(wanted, func(text string) bool { return !strings.Contains(response.Body.String(), text) }) {
			t.Errorf("%s: %d %s", line, response.Code, response.Body)
		}
	}
	ask("reader GET /v1/alerts", 200, `"total":2`, `"condition":"avg per 1h is outside its baseline","firing":2`)
	ask("reader GET /v1/alerts?rollup=spend&key=k&state=firing", 200, `"total":1`, `"value":106,"low":97,"high":103`, `"step":"1h"`)
	ask("reader GET /v1/alerts?state=resolved", 200, `"alerts":[]`)
	ask("reader GET /v1/alerts?rollup=cost", 404, "the config has spend")
	ask("reader GET /v1/alerts?limit=0", 400, "limit must be")
	ask("reader GET /v1/alerts?kye=1", 400, "is unknown")
	ask("reader GET /v1/alerts?key=1&key=2", 400, "more than once")
	ask("reader GET /v1/alerts/r/test/k", 200, `"judged":`, `"breaches":1`)
	ask("reader GET /v1/alerts/r/test/k?from=0001-01-01", 400, "1 to 20000 whole buckets")
	ask("reader GET /v1/alerts/x/test/k", 404)
	ask("reader GET /v1/outliers", 200, `{"outliers":[{"rollup":"spend","stat":"avg","step":"1h","key":"a/b"`, `"score":4}`, `"score":2}]`)
	ask("reader GET /v1/outliers?limit=1", 200, `"score":4}]`)

	const path = " /v1/baselines/spend/a%2Fb"
	ask("reader GET /v1/baselines/spend/k", 200, `"source":"window","low":97,"median":100,"high":103,"window":"7d"`)
	ask("reader GET /v1/baselines/spend/k?at=2020-01-01", 200, `"source":"none","window":"7d","samples":0`)
	ask("reader GET /v1/baselines/spend/k?step=90s", 400, "multiple of 1m")
	ask("reader GET /v1/baselines/spend/k?stat=p99", 400, "stat must be")
	ask("reader PUT"+path+` {"low":5,"high":7}`, 403)
	ask("reader DELETE"+path, 403)
	for _, body := range []string{``, `{"low":5}`, `{"low":7,"high":5}`, `{"low":5,"high":1e999}`, `{"low":5,"high":7,"stat":"sum"}`} {
		ask("operator PUT"+path+" "+body, 400)
	}
	ask("operator PUT"+path+` {"low":5,"high":7}`, 200, `"source":"api","low":5,"median":6,"high":7`)
	ask("reader GET"+path, 200, `"source":"api"`)
	ask("reader GET"+path+"?stat=sum", 200, `"source":"none"`)
	s.run(2, 2, w)
	ask("operator DELETE"+path, 204)
	ask("operator DELETE"+path, 204)
	ask("reader GET"+path, 200, `"source":"config","low":1,"median":2,"high":3`)
	s.run(3, 3, w)
	s.told("a/b firing 0", "a/b resolved 0", "a/b firing 2", "k firing 0")
}

func TestOpenAPIHasEveryRoute(t *testing.T) {
	var described struct {
		Paths map[string]map[string]struct {
			Summary  string
			Security []map[string][]httpapi.Right
		}
	}
	must(t, json.Unmarshal(openAPI, &described))
	for _, route := range new(Service).API().Routes {
		operation := described.Paths[route.Path][strings.ToLower(route.Method)]
		equal(t, "the summary", operation.Summary, route.Summary)
		equal(t, "the right", operation.Security[0]["token"][0], route.Needs)
		equal(t, "whether it only reads", route.Needs == httpapi.MayRead, route.Method == http.MethodGet)
	}
}
