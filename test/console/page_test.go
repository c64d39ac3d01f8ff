package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
)

func TestChartsOpenFilledAndThePageSaysWhenItIsStale(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	testenv.Await(t, "a sample with a latency", func() bool {
		s.post(`{"user_id":"u-1"}`)
		_, samples := s.expect(http.StatusOK, http.MethodGet, "/v1/console/samples", "", "")
		return strings.Contains(samples, "write_p99_ms")
	})
	b := open(t, s.url())
	b.sees("#freshness", "Live")
	if !eval[bool](b, `document.querySelector("#latency time-chart").spec.series[1].values.some((ms) => ms > 0)`) {
		t.Error("the first chart lacks what happened before the page opened")
	}
	const background = "getComputedStyle(document.body).backgroundColor"
	b.scheme("light")
	light := eval[string](b, background)
	b.scheme("dark")
	b.awaitTrue(background+" !== %s", light)

	b.expectErrors("net::ERR_")
	s.stop()
	b.sees("#stale", "This page is stale", "The tracker does not answer")
	b.sees(".hero", "Running on MySQL alone")
	b.fits("stale")
	b.isLegible()
	s.serve()
	b.sees("#freshness", "Live")
	b.awaitTrue(`document.querySelector("#stale").innerText === ""`)

	// An answer never comes, and a minute passes.
	eval[bool](b, `(fetch = () => new Promise(() => (Date.now = () => new Date().getTime() + 60_000)), true)`)
	b.sees("#stale", "This page is stale", "slow to answer")
}

func TestTokens(t *testing.T) {
	t.Parallel()
	operate, read, write := strings.Repeat("o", 32), strings.Repeat("r", 32), strings.Repeat("w", 32)
	s := standIns(t, fmt.Sprintf("http: {tokens: {operate: [%s], read: [%s], write: [%s]}}", operate, read, write))
	s.expect(http.StatusOK, http.MethodPost, "/v1/events", write, `{"user_id":"u-1","type":"private"}`)
	for path, right := range map[string]string{
		"overview": operate, "samples": operate, "history": operate,
		"indexes": read, "copies?user=u-1": read, "mismatches": read, "dead-letters": read, "quarantine": read,
	} {
		for _, token := range []string{operate, read, write} {
			code := http.StatusForbidden
			if token == right {
				code = http.StatusOK
			}
			s.expect(code, http.MethodGet, "/v1/console/"+path, token, "")
		}
		s.expect(http.StatusUnauthorized, http.MethodGet, "/v1/console/"+path, "", "")
	}
	for token, code := range map[string]int{"": http.StatusUnauthorized, read: http.StatusForbidden, write: http.StatusForbidden} {
		s.expect(code, http.MethodPost, "/v1/console/moves", token, `{"phase":"dual-write","from":{"rung":0}}`)
	}
	s.standsAt(phase.At(phase.MySQL))
	release := s.straggle(control.Activity{HotUsers: []string{`"u-1" (90% of events)`}})
	if _, answer := s.expect(http.StatusOK, http.MethodGet, "/v1/console/overview", operate, ""); strings.Contains(answer, "u-1") || !strings.Contains(answer, "hot_users") {
		t.Errorf("the operate token should learn of a hot user, and not who it is: %s", answer)
	}
	release()

	b := open(t, s.url(), "status of 401", "status of 403")
	b.sees("main", "Enter a token", "http.tokens.operate")
	b.press("wrong" + kb.Enter)
	b.sees("main", "does not know that token")
	b.fits("token")
	b.isLegible()
	b.press(operate + kb.Enter)
	b.click("#next")
	b.confirmMove("dual-write")

	b.visit("events?value=u-1")
	b.sees("main", "lacks the read right")
	b.press(read + kb.Enter)
	b.sees("#results", "private")
	b.visit("")
	b.sees(".hero", "dual-write")
	b.click("#freshness button")
	b.sees("main", "Enter a token")
	b.awaitTrue("sessionStorage.length + localStorage.length === 0")
}

func TestPolicy(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	header, _ := s.expect(http.StatusOK, http.MethodGet, "/", "", "")
	policy := header.Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none';") || !strings.Contains(policy, "frame-ancestors 'none'") ||
		!strings.Contains(policy, "require-trusted-types-for 'script'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}
	s.expect(http.StatusOK, http.MethodGet, "/console/uplot/LICENSE", "", "")
	for _, path := range []string{"/console/lib/none.js", "/console/%2E%2E/console.go", "/console/lib/..%2F..%2Fopenapi.json", "/console/lib/"} {
		s.expect(http.StatusNotFound, http.MethodGet, path, "", "")
	}
}
