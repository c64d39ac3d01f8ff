//go:build linux

package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/crossfade/crossfade/internal/testenv"
)

// Tracker is one `tracker serve` process. Traffic goes to it until it is stopped or killed, even while it is frozen.
type Tracker struct {
	Name string

	site            *Site
	process         *Process
	url             string
	needsToken      bool
	frozen, leaving atomic.Bool
	thaws           atomic.Int64
	reading         atomic.Int64 // the reader's requests under way
}

var servingURL = regexp.MustCompile(`msg=serving url=(\S+) `)

// StartTracker starts a tracker with the present config, or as the flags say, and returns once it serves.
func (s *Site) StartTracker(name string, flags ...string) *Tracker {
	s.T.Helper()
	t := &Tracker{Name: name, site: s, process: s.Start("tracker serve --listen 127.0.0.1:0 --instance " + strings.Join(append([]string{name}, flags...), " "))}
	t.needsToken = s.Config.HTTP.Tokens != nil
	s.T.Cleanup(func() {
		if t.process.Ended() && !t.leaving.Load() {
			s.T.Errorf("tracker %s ended by itself", name)
		}
		if s.T.Failed() {
			s.T.Logf("the log of tracker %s:\n%s", name, t.process.stderr.String())
		}
	})
	t.process.AwaitOutput("msg=serving")
	t.url = servingURL.FindStringSubmatch(t.process.stderr.String())[1]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trackers = append(s.trackers, t)
	return t
}

// Trackers returns the trackers that have been neither stopped nor killed, oldest first. Any goroutine may call it.
func (s *Site) Trackers() []*Tracker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.trackers), func(t *Tracker) bool { return t.leaving.Load() })
}

// RestartTrackers gives each tracker the present config, one at a time.
func (s *Site) RestartTrackers() {
	s.T.Helper()
	for _, t := range s.Trackers() {
		t.Restart()
	}
}

// Restart stops the tracker, and starts another with its name and the present config.
func (t *Tracker) Restart() *Tracker {
	t.site.T.Helper()
	t.Stop()
	return t.site.StartTracker(t.Name)
}

// Stop sends SIGTERM, after which the tracker must drain and exit with 0.
func (t *Tracker) Stop() {
	t.site.T.Helper()
	t.leaving.Store(true)
	t.process.signal(syscall.SIGTERM)
	t.process.Wait().Exits(0)
}

// Kill ends the tracker with SIGKILL.
func (t *Tracker) Kill() {
	t.site.T.Helper()
	t.leaving.Store(true)
	t.process.Kill()
}

// Freeze sends SIGSTOP.
func (t *Tracker) Freeze() {
	t.site.T.Helper()
	t.frozen.Store(true)
	t.process.signal(syscall.SIGSTOP)
}

// Thaw sends SIGCONT.
func (t *Tracker) Thaw() {
	t.site.T.Helper()
	t.thaws.Add(1)
	t.process.signal(syscall.SIGCONT)
	t.frozen.Store(false)
}

// Response is a tracker's answer. Its Code is 0 if there was none, and Body then says why.
type Response struct {
	Code  int
	Store string // the header Crossfade-Store
	Body  []byte

	thawed bool // the tracker woke from a freeze during the request, and may have found its deadline past
}

func (r Response) String() string { return fmt.Sprintf("status %d: %.500s", r.Code, r.Body) }

// Without keep-alives no request meets a connection that has just been closed, so an undisturbed tracker must answer each.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testenv.Timeout}

func (t *Tracker) request(ctx context.Context, method, path string, body []byte) Response {
	thaws := t.thaws.Load()
	response := t.exchange(ctx, method, path, body)
	response.thawed = t.thaws.Load() != thaws
	return response
}

func (t *Tracker) exchange(ctx context.Context, method, path string, body []byte) Response {
	request, err := http.NewRequestWithContext(ctx, method, t.url+path, bytes.NewReader(body))
	if err != nil {
		return Response{Body: []byte(err.Error())}
	}
	if t.needsToken {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return Response{Body: []byte(err.Error())}
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return Response{Body: []byte(err.Error())}
	}
	return Response{Code: response.StatusCode, Store: response.Header.Get("Crossfade-Store"), Body: body}
}

// unavailable reports whether a response is one that a client must expect during a fault, and repeat.
func (t *Tracker) unavailable(r Response) bool {
	return r.Code == http.StatusServiceUnavailable || (r.Code == 0 && (r.thawed || t.leaving.Load()))
}

// URL returns where the tracker serves.
func (t *Tracker) URL() string { return t.url }

// Pid returns the id of its process.
func (t *Tracker) Pid() int { return t.process.Pid() }

// Get asks for a path.
func (t *Tracker) Get(path string) Response { return t.request(t.site.life, http.MethodGet, path, nil) }

// Post sends events once.
func (t *Tracker) Post(events ...Event) Response {
	return t.request(t.site.life, http.MethodPost, "/v1/events", JSONLines(events...))
}

// Erase asks once for a user's erasure. It needs Config.AllowErasing.
func (t *Tracker) Erase(user string, suppress bool) Response {
	return t.request(t.site.life, http.MethodDelete, fmt.Sprintf("/v1/users/%s?suppress=%t", url.PathEscape(user), suppress), nil)
}

// Page is one answer to a read. It has events only if its Code is 200.
type Page struct {
	Response `json:"-"`
	Events   []Event `json:"events"`
	Next     string  `json:"next"`
}

// Page reads one page of a list.
func (t *Tracker) Page(list List, limit int, cursor string) Page {
	return t.page(t.site.life, list, limit, cursor)
}

func (t *Tracker) page(ctx context.Context, list List, limit int, cursor string) Page {
	query := url.Values{"limit": {fmt.Sprint(limit)}}
	if cursor != "" {
		query.Set("cursor", cursor)
	}
	page := Page{Response: t.request(ctx, http.MethodGet, list.Path()+"?"+query.Encode(), nil)}
	if page.Code == http.StatusOK {
		if err := json.Unmarshal(page.Body, &page); err != nil {
			t.site.T.Errorf("tracker %s answered %s with %v: %s", t.Name, list.Path(), err, page.Response)
		}
	}
	return page
}

// AwaitStore waits until the tracker answers for a list from the named store.
func (t *Tracker) AwaitStore(list List, store string) {
	t.site.T.Helper()
	testenv.Await(t.site.T, fmt.Sprintf("tracker %s to read %s from %s", t.Name, list.Path(), store), func() bool { return t.Page(list, 1, "").Store == store })
}
