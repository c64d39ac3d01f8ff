package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
)

func TestQueries(t *testing.T) {
	s := newTracker(t, Options{})
	s.post(200, `
		{"id":"a","user_id":"u","time":"2027-01-02T10:00:00Z","page":"p","n":9007199254740993}
		{"id":"b","user_id":"u","time":"2027-01-02T11:00:00Z","page":"p","type":"click"}
		{"id":"c","user_id":"u","time":"2027-01-02T12:00:00Z","page":"p"}
		{"id":"c","user_id":"u","time":"2027-01-02T12:00:00Z","page":"p","event_version":2}`)
	for _, path := range []string{"/v1/users/u/events?", "/v1/lookup/page/p?"} {
		for query, want := range map[string]string{
			"":                                   "c b a",
			"cursor=&versions=latest&":           "c b a",
			"versions=all":                       "c c b a",
			"type=click":                         "b",
			"from=2027-01-02T11:00:00Z":          "c b",
			"to=2027-01-02+11:00":                "a",
			"from=2027-01-02T13:00:00+02:00":     "c b",
			"from=2027-01-02%2013:00:00%2B02:00": "c b",
			"from=2027-01-02+13:00:00+0200":      "c b",
			"to=0001-01-01":                      "",
		} {
			if got := s.ids(path + query); got != want {
				t.Errorf("%s%s gave %q, want %q", path, query, got, want)
			}
		}
		last := s.get(200, path+"limit=2&cursor="+decoded[page](s, s.get(200, path+"limit=2")).Next)
		const want = `{"events":[{"id":"a","user_id":"u","time":"2027-01-02T10:00:00Z","type":"event","event_version":1,` +
			`"attributes":{"n":9007199254740993,"page":"p"}}]}` + "\n"
		if last.body != want || last.header.Get("Crossfade-Store") != "embedded" {
			t.Errorf("last page: %v", last)
		}
	}
	s.contains(s.get(200, "/v1/users/nobody/events"), `{"events":[]}`)
}

func TestBadQueries(t *testing.T) {
	s := newTracker(t, Options{})
	for _, query := range []string{
		"limt=1", "limit=0", "limit=10001", "limit=x", "limit=1&limit=2", "limit=1;type=a", "type=%zz", "type=",
		"from=yesterday", "to=", "versions=2", "cursor=x", "from=2027-01-02&to=2027-01-01",
	} {
		name, _, _ := strings.Cut(query, "=")
		s.contains(s.get(400, "/v1/users/u/events?"+query), name)
	}
	s.get(400, "/v1/users//events")
	s.contains(s.get(404, "/v1/lookup/nope/x"), "page")
	s.contains(s.get(409, "/v1/lookup/new/x"), "migrator backfill")
}

func TestAnyIDCanBeRead(t *testing.T) {
	s := newTracker(t, Options{})
	for i, id := range []string{"/", "//", "a/b", "a%2Fb", ".", "..", "../x", "100%", "a b+c", "?#", "böb/é", "auth0|1/2", "events"} {
		s.post(200, fmt.Sprintf(`{"id":"%d","user_id":%q,"page":%[2]q}`, i, id))
		least := strings.NewReplacer("%", "%25", "/", "%2F", " ", "%20", "?", "%3F", "#", "%23").Replace(id)
		for _, escaped := range []string{url.PathEscape(id), least, strings.ReplaceAll(least, ".", "%2e")} {
			for _, path := range []string{"/v1/users/" + escaped + "/events", "/v1/lookup/page/" + escaped} {
				if got := s.ids(path); got != fmt.Sprint(i) {
					t.Errorf("%s gave %q, want %d", path, got, i)
				}
			}
		}
	}
}

type fixedReader struct {
	Reader
	page repository.Page
	err  error
}

func (r fixedReader) History(context.Context, string, repository.Query) (repository.Page, error) {
	return r.page, r.err
}

func TestFailedReadIs503(t *testing.T) {
	s := newTracker(t, Options{Reader: fixedReader{err: errors.New("server east is down")}})
	if got := s.get(503, "/v1/users/u/events"); strings.Contains(got.body, "east") {
		t.Errorf("the store's error is shown: %s", got.body)
	}
}

func BenchmarkHistory(b *testing.B) {
	e := events.Event{ID: "e-1", UserID: "u", Time: time.Now(), Type: "click", Version: 1, Attributes: events.StoredAttributes(`{"cost":0.35}`)}
	handler := New(Options{Reader: fixedReader{page: repository.Page{Events: slices.Repeat([]events.Event{e}, 100)}}})
	request := httptest.NewRequestWithContext(b.Context(), "GET", "/v1/users/u/events?limit=100", nil)
	b.ReportAllocs()
	for b.Loop() {
		handler.ServeHTTP(&httptest.ResponseRecorder{}, request)
	}
}
