package access

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/app/cli"
	"github.com/crossfade/crossfade/internal/testenv"
)

var httpSection = fmt.Sprintf(`
http:
  listen: 127.0.0.1:0
  tls: {cert_file: server.pem, key_file: server.key}
  tokens: {write: %s, read: %s, operate: %s}`, token("write"), token("read"), token("operate"))

type tracker struct {
	url string
	tls *tls.Config // the client's
	log *transcript
}

// serve runs a tracker until the test ends.
func (s *servers) serve(t *testing.T, config string) tracker {
	ctx, stop := context.WithCancel(context.Background())
	log, wait := s.launch(ctx, t, config, "tracker serve")
	t.Cleanup(func() {
		stop()
		if code := wait(); code != cli.ExitDone || t.Failed() {
			t.Errorf("the tracker exited with %d:\n%s", code, log)
		}
	})
	tr := tracker{tls: s.tls, log: log}
	tr.url = tr.awaitLog(t, `https://127\.0\.0\.1:\d+`)
	return tr
}

func (tr tracker) awaitLog(t *testing.T, pattern string) (match string) {
	t.Helper()
	testenv.AwaitNoError(t, func() error {
		match = regexp.MustCompile(pattern).FindString(tr.log.String())
		if match == "" {
			return fmt.Errorf("the tracker has not logged %s", pattern)
		}
		return nil
	})
	return match
}

// call sends "METHOD PATH BODY" with a right's token, and returns the status and the body.
func (tr tracker) call(t *testing.T, right, request string) (string, error) {
	parts := append(strings.SplitN(request, " ", 3), "")
	r, err := http.NewRequestWithContext(t.Context(), parts[0], tr.url+parts[1], strings.NewReader(parts[2]))
	must(t, err)
	r.Header.Set("Authorization", "Bearer "+token(right))
	response, err := (&http.Transport{TLSClientConfig: tr.tls, DisableKeepAlives: true}).RoundTrip(r)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	keepsSecrets(t, request, fmt.Sprint(response.Header, string(body)))
	return response.Status + " " + string(body), err
}

// await repeats a request until its answer has want in it.
func (tr tracker) await(t *testing.T, right, request, want string) {
	t.Helper()
	testenv.AwaitNoError(t, func() error {
		answer, err := tr.call(t, right, request)
		if err == nil && !strings.Contains(answer, want) {
			err = fmt.Errorf("%s gave %s; want %s", request, answer, want)
		}
		return err
	})
}

func TestHTTPS(t *testing.T) {
	s := &servers{dir: t.TempDir()}
	s.tls = writeCertificates(t, s.dir)
	tr := s.serve(t, strings.Replace(httpSection, "tls: {", "tls: {ca_file: ca.pem, ", 1))
	const post = `POST /v1/events {"user_id":"u","id":"e-1"}`
	tr.await(t, "wrong", post, "401 Unauthorized")
	tr.await(t, "read", post, "403 Forbidden")
	tr.await(t, "write", post, "200 OK")
	tr.await(t, "read", "GET /v1/users/u/events", `"e-1"`)
	tr.await(t, "operate", "GET /metrics", `code="401"`)

	anonymous := tracker{url: tr.url, tls: &tls.Config{RootCAs: s.tls.RootCAs}}
	if answer, err := anonymous.call(t, "write", post); err == nil {
		t.Errorf("a client without a certificate got %s", answer)
	}
	tr.awaitLog(t, "client didn't provide a certificate")
	plaintext := tracker{url: strings.Replace(tr.url, "https", "http", 1)}
	plaintext.await(t, "write", post, "HTTP request to an HTTPS server")

	s.run(t, strings.Replace(httpSection, "server.key", "client.key", 1)+"\nembedded: {path: other.db}",
		"tracker serve", cli.ExitFailed, "http: tls.cert_file and key_file: tls: private key does not match")
}
