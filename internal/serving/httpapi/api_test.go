package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
)

const event = `{"user_id":"u"}`

// tracker is the API on a real socket and, unless the options say otherwise, on a real store.
type tracker struct {
	*testing.T
	*api
	server *httptest.Server
}

func newTracker(t *testing.T, options Options) tracker {
	store, err := embedded.Open(filepath.Join(t.TempDir(), "events.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	repo := repository.New(store, store.Table(), driver.Schema{
		Indexes: []driver.Index{{Name: "page", Field: "page"}, {Name: "new", Field: "new", Building: true}},
	})
	if options.Reader == nil {
		options.Reader = repo
	}
	if options.Writer == nil {
		options.Writer = repo
	}
	a := newAPI(options)
	server := httptest.NewServer(a.router())
	t.Cleanup(server.Close)
	return tracker{t, a, server}
}

type answer struct {
	header http.Header
	body   string
}

// expect sends a request such as "GET /" and checks the status, and that an error is a problem. Headers come in pairs.
func (t tracker) expect(status int, request string, body io.Reader, headers ...string) answer {
	t.Helper()
	method, target, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(t.Context(), method, t.server.URL, body)
	if err != nil {
		t.Fatal(err)
	}
	r.URL.Opaque = target // sent as written
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	response, err := t.server.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		t.Fatalf("%s %v: %d %.500s, %v; want %d", request, headers, response.StatusCode, text, err, status)
	}
	got := answer{response.Header, string(text)}
	if status >= 400 {
		if p := decoded[Problem](t, got); got.header.Get("Content-Type") != problemType || p.Status != status || p.Detail == "" {
			t.Fatalf("%s: not a problem: %v %s", request, got.header, text)
		}
	}
	if wantsRetry := status == 429 || status == 503; wantsRetry != (got.header.Get("Retry-After") != "") {
		t.Errorf("%s: %d with headers %v", request, status, got.header)
	}
	return got
}

func (t tracker) get(status int, target string, headers ...string) answer {
	t.Helper()
	return t.expect(status, "GET "+target, nil, headers...)
}

func (t tracker) post(status int, body string, headers ...string) answer {
	t.Helper()
	headers = append([]string{"Content-Type", "application/x-www-form-urlencoded"}, headers...) // as curl does
	return t.expect(status, "POST /v1/events", strings.NewReader(body), headers...)
}

func (t tracker) contains(got answer, want string) {
	t.Helper()
	if !strings.Contains(got.body, want) {
		t.Errorf("got %s; want %s in it", got.body, want)
	}
}

func decoded[T any](t tracker, got answer) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(got.body), &value); err != nil {
		t.Fatalf("%s: %v", got.body, err)
	}
	return value
}

type page struct {
	Events []events.Event `json:"events"`
	Next   string         `json:"next"`
}

func (t tracker) ids(target string) string {
	t.Helper()
	var ids []string
	for _, e := range decoded[page](t, t.get(200, target)).Events {
		ids = append(ids, e.ID)
	}
	return strings.Join(ids, " ")
}

type writerFunc func(context.Context, []events.Event) error

func (f writerFunc) Write(ctx context.Context, batch []events.Event) error { return f(ctx, batch) }

func TestSmallRoutes(t *testing.T) {
	s := newTracker(t, Options{})
	s.get(200, "/healthz")
	s.get(200, "/readyz")
	s.expect(200, "HEAD /v1/users/u/events", nil)
	s.get(404, "/v1/users/a/b/events")
	if allow := s.get(405, "/v1/events").header.Get("Allow"); allow != "POST" {
		t.Errorf("Allow: %s", allow)
	}
	s.post(200, event+event+"{}")
	metrics := s.get(200, "/metrics")
	s.contains(metrics, `crossfade_http_requests_total{code="200",route="/v1/users/{user_id}/events"} 1`)
	s.contains(metrics, `crossfade_http_requests_total{code="404",route="none"} 1`)
	s.contains(metrics, `crossfade_http_events_total{result="accepted"} 2`)
	s.contains(metrics, `crossfade_http_events_total{result="rejected"} 1`)

	s = newTracker(t, Options{Ready: func() error { return errors.New("no lease") }})
	s.contains(s.get(503, "/readyz"), "no lease")
	s.get(200, "/healthz")
}

func TestOtherSitesAreKeptOut(t *testing.T) {
	s := newTracker(t, Options{Hosts: []string{"events.example.com"}})
	s.post(403, event, "Sec-Fetch-Site", "cross-site")
	s.post(403, event, "Sec-Fetch-Site", "same-site")
	s.post(403, event, "Origin", "https://other.example")
	for _, host := range []string{"other.example", "other.example:8080", "localhost.other.example", "127.0.0.1.other.example"} {
		s.contains(s.get(403, "/v1/users/u/events", "Host", host, "X-Forwarded-Host", "localhost"), "http.hosts")
		s.post(403, event, "Host", host, "Sec-Fetch-Site", "same-origin")
	}
	if ids := s.ids("/v1/users/u/events"); ids != "" {
		t.Errorf("a refused request stored %s", ids)
	}
	for _, host := range []string{"localhost", "LOCALHOST.:80", "[::1]:8080", "127.0.0.2", "Events.Example.com:443"} {
		s.post(200, event, "Host", host, "Origin", "http://"+host)
	}

	onNetwork := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)})
	recorder := httptest.NewRecorder()
	s.server.Config.Handler.ServeHTTP(recorder, httptest.NewRequestWithContext(onNetwork, "GET", "http://any.example/healthz", nil))
	if recorder.Code != 200 {
		t.Errorf("beyond loopback any name should do, but got %d", recorder.Code)
	}
}

func TestServeDrains(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	watched := &watchedListener{listener, make(chan struct{})}
	served := make(chan error, 1)
	s := newTracker(t, Options{Writer: writerFunc(func(ctx context.Context, _ []events.Event) error {
		stop()
		<-watched.closed
		if len(served) > 0 {
			return errors.New("Serve returned with a request under way")
		}
		return ctx.Err()
	})})
	go func() { served <- Serve(ctx, watched, s.server.Config.Handler, s.api.Log) }()
	s.server.URL = fmt.Sprintf("http://%s", listener.Addr())
	s.post(200, event)
	if err := <-served; err != nil {
		t.Error(err)
	}
	if err := Serve(t.Context(), listener, http.NotFoundHandler(), s.api.Log); !errors.Is(err, net.ErrClosed) {
		t.Errorf("on a closed listener: %v", err)
	}
}

type watchedListener struct {
	net.Listener
	closed chan struct{}
}

func (l *watchedListener) Close() error {
	defer close(l.closed)
	return l.Listener.Close()
}
