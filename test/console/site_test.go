// Package console tests the console in Chromium, against trackers that run in the test's own process.
package console

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/app/tracker"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
)

const usual = "instance: a\nindexes: [{name: campaign}]\nmigration: {shadow_percent: 100}\n"

// TestMain runs several tests at once even on a small machine, since they mostly wait for the page's next refresh.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6")
	testenv.Main(m)
}

var must = testenv.Must

// served is a site and its one tracker.
type served struct {
	*site.Site
	t       *testing.T
	address string
	stop    func()
}

func load(t *testing.T, text string) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "crossfade.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	return cfg
}

// configured returns a site on the stores that a config names.
func configured(t *testing.T, text string) *served {
	t.Helper()
	cfg := load(t, text)
	stores, err := site.OpenStores(cfg)
	must(t, err)
	return newSite(t, cfg, stores)
}

// standIns serves a site whose two stores are embedded ones.
func standIns(t *testing.T, settings string) *served {
	t.Helper()
	dir := t.TempDir()
	stores, err := site.OpenStandIns(filepath.Join(dir, "old.db"), filepath.Join(dir, "new.db"))
	must(t, err)
	return newSite(t, load(t, usual+settings), stores).initialise().serve()
}

func newSite(t *testing.T, cfg *config.Config, stores *site.Stores) *served {
	t.Cleanup(func() { must(t, stores.Close()) })
	return &served{Site: site.New(cfg, stores, slog.New(slog.DiscardHandler)), t: t, address: "127.0.0.1:0"}
}

func (s *served) initialise() *served {
	s.t.Helper()
	_, err := s.Init(s.t.Context())
	must(s.t, err)
	return s
}

// serve starts the tracker, at the same address if it ran before.
func (s *served) serve() *served {
	s.t.Helper()
	_, err := s.Open(s.t.Context())
	must(s.t, err)
	listener, err := new(net.ListenConfig).Listen(s.t.Context(), "tcp", s.address)
	must(s.t, err)
	s.address = listener.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- tracker.Serve(ctx, s.Site, tracker.Options{Listener: listener}) }()
	s.stop = sync.OnceFunc(func() {
		cancel()
		must(s.t, <-ended)
	})
	s.t.Cleanup(s.stop)
	s.expect(http.StatusOK, http.MethodGet, "/healthz", "", "")
	return s
}

func (s *served) url() string { return "http://" + s.address + "/" }

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testenv.Timeout}

// expect makes a request, again while the tracker is unavailable, and returns its answer.
func (s *served) expect(code int, method, path, token, body string) (header http.Header, answer string) {
	s.t.Helper()
	got := 0
	testenv.AwaitNoError(s.t, func() error {
		request, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.address+path, strings.NewReader(body))
		must(s.t, err)
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := client.Do(request)
		must(s.t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must(s.t, err)
		got, header, answer = response.StatusCode, response.Header, string(text)
		if got == http.StatusServiceUnavailable {
			return fmt.Errorf("%s is unavailable: %s", path, answer)
		}
		return nil
	})
	if got != code {
		s.t.Fatalf("%s %s gave %d, want %d: %s", method, path, got, code, answer)
	}
	return header, answer
}

func (s *served) post(format string, args ...any) {
	s.t.Helper()
	_, receipt := s.expect(http.StatusOK, http.MethodPost, "/v1/events", "", fmt.Sprintf(format, args...))
	if !strings.Contains(receipt, `"rejected":[]`) {
		s.t.Fatalf("events were rejected: %s", receipt)
	}
}

func reads(percent int) phase.Position {
	return phase.Position{Rung: phase.SomeReads, Percent: percent}
}

// move is another operator's, from the command line.
func (s *served) move(to phase.Position) {
	s.t.Helper()
	request := s.Request(phase.Move{To: to}, "by the test")
	request.AwaitDebt = testenv.Timeout
	_, err := s.Control.Move(s.t.Context(), request)
	must(s.t, err)
}

// complete backfills and verifies Cassandra.
func (s *served) complete() {
	s.t.Helper()
	_, err := s.Worker().Backfill(s.t.Context(), composite.New, false)
	must(s.t, err)
	_, err = s.Worker().Verify(s.t.Context(), reconcile.VerifyOptions{Repair: true})
	must(s.t, err)
}

// edit changes the state behind the rules' back.
func (s *served) edit(change func(*phase.State)) {
	s.t.Helper()
	_, err := s.Control.Update(s.t.Context(), func(state phase.State) (phase.State, control.Change, error) {
		change(&state)
		return state, control.Change{Action: "edited by the test"}, nil
	})
	must(s.t, err)
}

// straggle adds a tracker that stays in the present phase until it is released, and so holds a move after one step.
func (s *served) straggle(activity control.Activity) (release func()) {
	ctx, release := context.WithCancel(context.Background())
	began := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		begin := sync.OnceFunc(func() { close(began) })
		defer begin()
		err := s.WithSession(ctx, "import", func() control.Activity { return activity }, func(_ context.Context, session *site.Session) error {
			_ = session.Member.Attempt(ctx, func(context.Context, composite.Plan) error {
				begin()
				<-ctx.Done()
				return nil
			})
			return nil
		})
		if err != nil {
			s.t.Errorf("the straggler failed: %v", err)
		}
	})
	s.t.Cleanup(func() {
		release()
		running.Wait()
	})
	<-began
	return release
}

func (s *served) reaches(want phase.Position) {
	s.t.Helper()
	testenv.Await(s.t, "the site to reach "+want.String(), func() bool {
		state, err := s.Control.State(s.t.Context())
		return err == nil && state.Equal(want)
	})
}

func (s *served) standsAt(want phase.Position) {
	s.t.Helper()
	state, err := s.Control.State(s.t.Context())
	must(s.t, err)
	if !state.Equal(want) {
		s.t.Fatalf("the site stands at %s, want %s", state.Position, want)
	}
}
