package alert

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/config"
)

func TestNoticesOutliveFailuresAndRestartsInOrder(t *testing.T) {
	s := newSite(t, highRule)
	s.put("k", 0, 9, 1, 9, 9, 9)
	s.answer = func(notice) int { return http.StatusBadGateway }
	w := s.worker()
	s.run(1, 3, w)
	s.told()
	if failures := metric(t, w, "crossfade_alert_webhook_failures_total"); failures < 3 || failures > 6 || !strings.Contains(s.log.String(), "it answered 502") {
		t.Errorf("%v failures, and the log:\n%s", failures, &s.log)
	}
	equal(t, "the notices that wait", metric(t, w, "crossfade_alert_webhook_pending"), 3)
	s.answer = nil
	s.run(4, 5, s.worker(), s.worker())
	s.told("k firing 0", "k resolved 0", "k firing 2")
}

func TestARefusedNoticeHoldsUpNoOtherAndIsGivenUp(t *testing.T) {
	s := newSite(t, "  rules: [{name: r, rollup: spend, stat: avg, above: 5}]")
	other := "k"
	for shardOf(other) != shardOf("bad") {
		other += "k"
	}
	s.put("bad", 0, 9)
	s.put(other, 0, 9)
	s.answer = func(n notice) int {
		return map[bool]int{true: http.StatusBadRequest, false: http.StatusOK}[n.Alert.Key == "bad"]
	}
	w := s.worker()
	s.run(1, 2, w)
	s.told(other + " firing 0")
	s.run(74, 74, w)
	equal(t, "the notices dropped", metric(t, w, "crossfade_alert_webhook_dropped_total"), 1)
	equal(t, "the notices that wait", list(t, w.Service, Filter{}).Rules[0].Undelivered, 0)
}

func TestRequestsAreSignedAndFailuresQuoteNothing(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mac := hmac.New(sha256.New, []byte("hunter2"))
		_, _ = io.Copy(mac, r.Body)
		switch {
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "/?hunter2", http.StatusTemporaryRedirect)
		case r.URL.Path == "/cut":
			panic(http.ErrAbortHandler)
		case r.Header.Get("Crossfade-Signature") != fmt.Sprintf("sha256=%x", mac.Sum(nil)) || r.Header.Get("Authorization") != "Bearer hunter2":
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trust := &config.TLS{CAFile: filepath.Join(t.TempDir(), "ca.pem")}
	must(t, os.WriteFile(trust.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	send := func(path string, trust *config.TLS, want string) {
		t.Helper()
		w, err := newWebhook(config.Webhook{URL: server.URL + path + "?hunter2", Token: "hunter2", Secret: "hunter2", TLS: trust})
		must(t, err)
		if got := fmt.Sprint(w.send(t.Context(), notice{ID: "n"})); !strings.Contains(got, want) || strings.Contains(got, "hunter2") || strings.Contains(got, "127.0.0.1") {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
	send("/", trust, "<nil>")
	send("/moved", trust, "307, and redirects are not followed")
	send("/cut", trust, "connection")
	send("/", nil, "certificate is not trusted")
}
