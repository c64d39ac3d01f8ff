package rollup

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

func (s *testSite) get(path string) (int, string) {
	response := httptest.NewRecorder()
	api := httpapi.New(httpapi.Options{Reader: s.repo, Writer: s.repo, Parts: []httpapi.Part{s.reader.API()}})
	api.ServeHTTP(response, httptest.NewRequestWithContext(s.Context(), http.MethodGet, "http://localhost"+path, nil))
	return response.Code, response.Body.String()
}

func TestRoutes(t *testing.T) {
	s := newSite(t)
	if code, body := s.get("/v1/rollups/spend/a"); code != http.StatusConflict {
		t.Errorf("before the build: %d %s", code, body)
	}
	s.write(click("1", s.start, "a/b", "0.1"), click("2", s.start, "a/b", "9007199254740993"))
	s.drain()
	ago := func(d time.Duration) string { return fmt.Sprint(time.Now().Add(-d).Unix()) }
	const series = "/v1/rollups/spend/a%2Fb?"
	for _, test := range []struct {
		path string
		code int
		want string
	}{
		{"/v1/rollups", 200, `{"step":"6h","step_seconds":21600,"retention":"365d","retention_seconds":31536000},{"step":"1d","step_seconds":86400}],"state":"built"}],"fresh_until":"`},
		{"/v1/rollups/spend", 200, `{"keys":[{"key":"a/b","last":"` + s.start.Format(time.RFC3339)},
		{series + "step=24h", 200, `{"buckets":[{"time":"` + s.start.Format(time.RFC3339) + `","count":2,"sum":9007199254740993.1,"min":0.1,"max":9007199254740993,"avg":4503599627370496.55}]`},
		{"/v1/rollups/spend/nobody", 200, `{"buckets":[],`},
		{series, 200, `"step":"5m"`},
		{series + "from=" + ago(time.Hour), 200, `"step":"1m"`},
		{series + "from=" + ago(7*day), 200, `"step":"1h"`},
		{series + "from=" + ago(365*day), 200, `"step":"1d"`},
		{series + "from=" + ago(30*day) + "&to=" + ago(30*day-time.Hour), 200, `"step":"1h"`},
		{series + "from=" + ago(30*day) + "&to=" + ago(29*day) + "&step=60", 200, `"kept_from":"`},
		{series + "from=0001-01-01&to=9999-12-31", 200, `"count":2`},
		{series + "step=3660d", 200, `"count":2`},
		{series + "step=15m", 200, `"step":"15m","step_seconds":900,"tier":"5m"`},
		{series + "step=90s", 400, "whole multiple of one of the tiers, [1m 5m 1h 6h 1d]"},
		{series + "step=1ms", 400, "whole multiple"},
		{series + "step=0", 400, "above zero"},
		{series + "step=1m&from=" + ago(30*day), 400, "over the limit of 25000"},
		{series + "from=2020-01-02&to=2020-01-01", 400, "from is later than to"},
		{series + "from=yesterday", 400, `parameter \"from\"`},
		{series + "step=1h&step=1h", 400, "more than once"},
		{series + "form=1", 400, "from, step, to"},
		{"/v1/rollups/spend/", 400, "the key is empty"},
		{"/v1/rollups/spend?limit=0", 400, "limit must be"},
		{"/v1/rollups/spend?cursor=*", 400, "cursor"},
		{"/v1/rollups/other/a", 404, "the rollups are [spend]"},
	} {
		if code, body := s.get(test.path); code != test.code || !strings.Contains(body, test.want) || !json.Valid([]byte(body)) {
			t.Errorf("%s: got %d %s, want %d with %s", test.path, code, body, test.code, test.want)
		}
	}
}

func TestEveryListedKeyCanBeRead(t *testing.T) {
	s := newSite(t)
	keys := []string{"a", "b", "é", strings.Repeat("x", 255), strings.Repeat("é", 400), strings.Repeat("é", 401)}
	for i, key := range keys {
		s.write(click(fmt.Sprint(i), s.start, key, "1"))
	}
	s.drain()
	var listed []string
	for cursor := ""; len(listed) == 0 || cursor != ""; {
		var page KeyPage
		_, body := s.get("/v1/rollups/spend?limit=2&cursor=" + cursor)
		must(t, json.Unmarshal([]byte(body), &page))
		for _, series := range page.Series {
			listed = append(listed, series.Key)
		}
		cursor = page.Next
	}
	if len(listed) != len(keys) {
		t.Fatalf("listed %q", listed)
	}
	for _, key := range slices.Concat(keys, listed) {
		if _, body := s.get("/v1/rollups/spend/" + url.PathEscape(key) + "?step=1d"); !strings.Contains(body, `"count":1`) {
			t.Errorf("%q: %s", key, body)
		}
	}
}
