package erasures

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
	"github.com/crossfade/crossfade/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const receiptID = "fe70a1b2c3d45e6f7a8b"

var tokens = &httpapi.Tokens{
	Write: []string{"w", "others"}, Read: []string{"r", "others"}, Operate: []string{"o", "others"}, Monitor: []string{"m", "others"},
	Erase: map[string][]string{"desk": {"old", "e"}, "shop": {"s"}},
}

// tracker is the routes on an eraser that notes what it is asked. test/console and test/openapi use real ones.
type tracker struct {
	t       *testing.T
	handler http.Handler
	log     bytes.Buffer
	answer  func(context.Context) (eraser.Receipt, error)

	mu    sync.Mutex
	asked []string
}

func newTracker(t *testing.T, tokens *httpapi.Tokens) *tracker {
	s := &tracker{t: t, answer: func(context.Context) (eraser.Receipt, error) { return eraser.Receipt{ID: receiptID}, nil }}
	s.handler = httpapi.New(httpapi.Options{Parts: []httpapi.Part{API(s)}, Tokens: tokens, Log: slog.New(slog.NewTextHandler(&s.log, nil))})
	return s
}

func (s *tracker) Submit(ctx context.Context, r eraser.Request) (eraser.Receipt, error) {
	s.mu.Lock()
	for user, err := range r.Users {
		testenv.Must(s.t, err)
		s.asked = append(s.asked, fmt.Sprintf("%s by %s: dry run %t, suppress %t, reason %q", user, r.Actor, r.DryRun, r.Suppress, r.Reason))
	}
	s.mu.Unlock()
	return s.answer(ctx)
}

func (*tracker) Get(context.Context, string) (eraser.Receipt, error) { return eraser.Receipt{}, nil }

func (*tracker) List(context.Context, string, int) ([]eraser.Receipt, string, error) {
	return nil, "", nil
}

// expect sends a request such as "DELETE /v1/users/u", with a body after a second space. Headers come in pairs.
func (s *tracker) expect(status int, request, token string, headers ...string) *httptest.ResponseRecorder {
	s.t.Helper()
	parts := append(strings.SplitN(request, " ", 3), "")
	r := httptest.NewRequestWithContext(s.t.Context(), parts[0], parts[1], strings.NewReader(parts[2]))
	r.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	got := httptest.NewRecorder()
	s.handler.ServeHTTP(got, r)
	if got.Code != status {
		s.t.Errorf("%s with token %q: got %d %s, want %d", request, token, got.Code, got.Body, status)
	}
	return got
}

func (s *tracker) wasAsked(want ...string) {
	s.t.Helper()
	if got := strings.Join(s.asked, "\n"); got != strings.Join(want, "\n") {
		s.t.Errorf("the eraser was asked:\n%s\nwant: %q", got, want)
	}
}

func TestRequestsReachTheEraserUnderTheTokensName(t *testing.T) {
	s := newTracker(t, tokens)
	location := s.expect(202, "DELETE /v1/users/a%2Fb%3F", "e").Header().Get("Location")
	if got, err := (&url.URL{Path: "/proxied/v1/users/a"}).Parse(location); err != nil || got.Path != "/proxied/v1/erasures/"+receiptID {
		t.Errorf("the Location %q leads to %v, %v", location, got, err)
	}
	s.expect(202, "DELETE /v1/users/u?suppress=true&dry_run=false&reason=ticket+4711", "old")
	s.expect(200, "DELETE /v1/users/u?dry_run=true", "s")
	s.wasAsked(
		`a/b? by token desk: dry run false, suppress false, reason ""`,
		`u by token desk: dry run false, suppress true, reason "ticket 4711"`,
		`u by token shop: dry run true, suppress false, reason ""`)
}

func TestAMistakeErasesNothing(t *testing.T) {
	s := newTracker(t, tokens)
	for _, rest := range []string{
		"u?dryrun=true", "u?dry-run=true", "u?DRY_RUN=true", "u?dry_run", "u?dry_run=", "u?dry_run=1", "u?dry_run=yes", "u?dry_run=true&dry_run=false",
		"u?suppress=true;dry_run=true", "u?reason=x;dry_run=true", "u?reason=x?dry_run=true", "u?reason=x%26dry_run%3Dtrue", "u?reason=x&amp;dry_run=true",
		"u?reason=%zz", "u?reason=", "u dry_run=true", `u {"dry_run":true}`, "", "%FF", strings.Repeat("u", 513),
	} {
		s.expect(400, "DELETE /v1/users/"+rest, "e")
	}
	s.expect(404, "DELETE /v1/users/a/b", "e")
	s.expect(405, "DELETE /v1/users/u/events", "e")
	s.expect(405, "GET /v1/users/u", "e")
	s.expect(405, "POST /v1/users/u", "e", "X-HTTP-Method-Override", "DELETE")
	s.wasAsked()
}

func TestOnlyAnEraseTokenMayErase(t *testing.T) {
	s := newTracker(t, tokens)
	for _, request := range []string{"DELETE /v1/users/u", "DELETE /v1/users/u?dry_run=true", "GET /v1/erasures", "GET /v1/erasures/" + receiptID} {
		for token, status := range map[string]int{"w": 403, "r": 403, "o": 403, "m": 403, "others": 403, "desk": 401, "": 401} {
			s.expect(status, request, token)
		}
	}
	for _, request := range []string{"POST /v1/events", "GET /v1/users/u/events", "GET /metrics"} {
		s.expect(403, request, "e")
	}
	s.expect(403, "DELETE /v1/users/u", "e", "Sec-Fetch-Site", "cross-site")
	s.expect(403, "DELETE /v1/users/u", "e", "Origin", "https://other.example")
	s.wasAsked()

	for _, tokens := range []*httpapi.Tokens{nil, {Operate: []string{"o"}}} {
		s := newTracker(t, tokens)
		got := s.expect(403, "DELETE /v1/users/u", "o")
		if !strings.Contains(got.Body.String(), "http.tokens.erase") || got.Header().Get("WWW-Authenticate") != "" {
			t.Errorf("with the tokens %v: %v %s", tokens, got.Header(), got.Body)
		}
		s.wasAsked()
	}
	newTracker(t, nil).expect(200, "GET /v1/erasures", "")
}

func TestAFailureSaysWhatBecameOfTheErasureAndNamesNoUser(t *testing.T) {
	const user = `ann"@example.com`
	quoting := fmt.Errorf("db7 failed on %s, %[1]q, partition 0x00%[1]x", user)
	for want, failure := range map[string]struct {
		id     string
		err    error
		status int
	}{
		"db7 failed on ***":         {"", quoting, 503},
		receiptID + " is stored":    {receiptID, quoting, 503},
		"b runs an earlier release": {"", phase.Refuse(phase.GateConfig, "upgrade it", "b runs an earlier release"), 409},
	} {
		s := newTracker(t, tokens)
		s.answer = func(context.Context) (eraser.Receipt, error) { return eraser.Receipt{ID: failure.id}, failure.err }
		got := s.expect(failure.status, "DELETE /v1/users/"+url.PathEscape(user), "e")
		told := got.Body.String() + s.log.String()
		if !strings.Contains(told, want) || (got.Header().Get("Location") == "") != (failure.id == "") {
			t.Errorf("want %q, got %v %s", want, got.Header(), told)
		}
		told += s.expect(200, "GET /metrics", "m").Body.String()
		if strings.Contains(told, "example.com") || strings.Contains(told, fmt.Sprintf("%x", user)) {
			t.Errorf("the user is named: %s", told)
		}
	}
}

func TestErasuresQueueAndAreThenRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTracker(t, tokens)
		release := make(chan struct{})
		var begun atomic.Int64
		s.answer = func(context.Context) (eraser.Receipt, error) {
			begun.Add(1)
			<-release
			return eraser.Receipt{ID: receiptID}, nil
		}
		var requests sync.WaitGroup
		erase := func() { s.expect(202, "DELETE /v1/users/u", "e") }
		for range maxErasing {
			requests.Go(erase)
		}
		synctest.Wait()
		s.expect(429, "DELETE /v1/users/u?dry_run=true", "e")
		s.expect(200, "GET /v1/erasures", "e")
		requests.Go(erase)
		synctest.Wait()
		if begun.Load() != maxErasing {
			t.Errorf("%d erasures are under way", begun.Load())
		}
		close(release)
		requests.Wait()
	})
}
