package alert

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/crossfade/crossfade/internal/config"
)

const sendTimeout = 10 * time.Second

// notice tells the webhook that an alert fired or ended. It is the request's body, and the same on every attempt.
type notice struct {
	ID     string    `json:"id"`
	Queued time.Time `json:"queued_at"`
	Alert  Alert     `json:"alert"`
}

func newNotice(a Alert, now time.Time) notice { return notice{a.ID + "-" + a.State, now, a} }

type webhook struct {
	config.Webhook
	client *http.Client
}

func newWebhook(c config.Webhook) (*webhook, error) {
	encryption, err := c.TLS.Client()
	if err != nil {
		return nil, fmt.Errorf("alerts.webhook: %w", err)
	}
	return &webhook{c, &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: encryption, IdleConnTimeout: time.Minute},
		Timeout:   sendTimeout,
		// A redirect would take the token, and the alert, to somewhere that the config does not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// send makes one attempt. Its error quotes nothing of the URL or the answer, since either may hold a secret.
func (w *webhook) send(ctx context.Context, n notice) error {
	body, err := json.Marshal(n)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL, bytes.NewReader(body))
	if err != nil {
		return errors.New("its URL is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", n.ID)
	if w.Token != "" {
		request.Header.Set("Authorization", "Bearer "+w.Token)
	}
	if w.Secret != "" {
		mac := hmac.New(sha256.New, []byte(w.Secret))
		mac.Write(body)
		request.Header.Set("Crossfade-Signature", "sha256="+hex.EncodeToString(mac.Sum(nil)))
	}
	response, err := w.client.Do(request)
	if err != nil {
		return errors.New(cause(err))
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	switch code := response.StatusCode; code / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("it answered %d, and redirects are not followed: put the final address in alerts.webhook.url", code)
	default:
		return fmt.Errorf("it answered %d", code)
	}
}

// cause names a failure in words of our own: those of the network quote the address.
func cause(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its host name could not be resolved"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate is not trusted, has expired or is for another name: see alerts.webhook.tls"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return "it did not answer within " + sendTimeout.String()
	}
	return "the connection ended without a valid HTTP answer"
}
