package httpapi

import (
	"errors"
	"strings"
	"testing"
)

var tokens = &Tokens{Write: []string{"secret-w", "secret-rw"}, Read: []string{"secret-r", "secret-rw"}, Operate: []string{"secret-o"}, Monitor: []string{"secret-m"}}

func TestEachRightOpensOnlyItsRoutes(t *testing.T) {
	s := newTracker(t, Options{Tokens: tokens})
	stored := 0
	for header, want := range map[string]struct{ write, read, monitor int }{
		"Bearer secret-w":   {200, 403, 403},
		"Bearer secret-r":   {403, 200, 403},
		"Bearer secret-o":   {403, 403, 200},
		"Bearer secret-m":   {403, 403, 200},
		"bearer  secret-rw": {200, 200, 403},
		"":                  {401, 401, 401},
		"Bearer":            {401, 401, 401},
		"Bearer secret-":    {401, 401, 401},
		"Bearer secret-ww":  {401, 401, 401},
		"Bearer SECRET-W":   {401, 401, 401},
		"Basic secret-w":    {401, 401, 401},
		"secret-w":          {401, 401, 401},
	} {
		for request, status := range map[string]int{
			"POST /v1/events": want.write, "GET /v1/users/u/events": want.read, "GET /v1/lookup/page/a": want.read, "GET /metrics": want.monitor,
			"GET /healthz": 200, "GET /readyz": 200, "GET /openapi.json": 200,
		} {
			got := s.expect(status, request, strings.NewReader(event), "Authorization", header)
			if challenged := strings.HasPrefix(got.header.Get("WWW-Authenticate"), "Bearer"); challenged != (status != 200) {
				t.Errorf("%s with %q: %d with headers %v", request, header, status, got.header)
			}
			if strings.Contains(got.body, "secret") {
				t.Errorf("%s with %q shows a token: %s", request, header, got.body)
			}
		}
		if want.write == 200 {
			stored++
		}
	}
	if got := decoded[page](s, s.get(200, "/v1/users/u/events", "Authorization", "Bearer secret-r")); len(got.Events) != stored {
		t.Errorf("%d events are stored, but %d POSTs were allowed", len(got.Events), stored)
	}
	s.get(401, "/v1/users/u/events?access_token=secret-r")
	s.get(401, "/v1/lookup/no_such_index/a")
}

func TestNoTokensListedAdmitsNobody(t *testing.T) {
	newTracker(t, Options{Tokens: &Tokens{}}).get(401, "/metrics", "Authorization", "Bearer ")
}

func TestOnlyOperatorsLearnWhyItIsNotReady(t *testing.T) {
	s := newTracker(t, Options{Tokens: tokens, Ready: func() error { return errors.New("db7 is down") }})
	for _, header := range []string{"", "Bearer wrong", "Bearer secret-rw"} {
		if got := s.get(503, "/readyz", "Authorization", header); strings.Contains(got.body, "db7") {
			t.Errorf("%q was told %s", header, got.body)
		}
	}
	s.contains(s.get(503, "/readyz", "Authorization", "Bearer secret-o"), "db7 is down")
}
