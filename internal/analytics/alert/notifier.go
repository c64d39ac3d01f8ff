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
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/state/document"
)

const (
	// roundTime is how long a tracker goes on starting requests for one outbox. Its claim lasts until the last has timed out.
	roundTime = 5 * time.Second
	claimTime = roundTime + sendTimeout + 5*time.Second

	maxRetryPause = time.Minute
	giveUpAfter   = 72 * time.Hour
)

// notifier sends the notices in the shards' outboxes to the webhook.
//
// A tracker claims an outbox by moving its SendAfter ahead, in the document that holds the notices. Unlike a lease,
// the claim is thus atomic with reading them, and it ends in the swap that records what was sent.
type notifier struct {
	*Service
	webhook *webhook // nil if there is none
	metrics metrics
	log     *slog.Logger

	warnWebhook, warnDrop rate.Sometimes

	mu        sync.Mutex
	sendAfter map[string]time.Time // of each outbox that may hold notices, by its shard's field
}

func newNotifier(s *Service, m metrics, log *slog.Logger) (n *notifier, err error) {
	n = &notifier{Service: s, metrics: m, log: log, sendAfter: map[string]time.Time{}}
	n.warnWebhook.Interval, n.warnDrop.Interval = time.Minute, time.Minute
	if c := s.config.Alerts.Webhook; c != nil {
		n.webhook, err = newWebhook(*c)
	}
	return n, err
}

// schedule has a shard's outbox sent when it is due, if there is anything to send.
func (n *notifier) schedule(field string, s *shard) {
	if len(s.Outbox) == 0 || n.webhook == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sendAfter[field] = s.SendAfter
}

// takeDue removes the outboxes whose time has come from the schedule, and returns their fields.
func (n *notifier) takeDue() (fields []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for field, at := range n.sendAfter {
		if due(at, n.now(), maxRetryPause) {
			fields = append(fields, field)
			delete(n.sendAfter, field)
		}
	}
	return fields
}

// deliver sends the outboxes that are due. After an error, they are scheduled again when their rules are next read.
func (n *notifier) deliver(ctx context.Context) error {
	for _, field := range n.takeDue() {
		if err := n.claimAndSend(ctx, field); err != nil {
			return err
		}
	}
	return nil
}

func (n *notifier) claimAndSend(ctx context.Context, field string) error {
	d, err := document.Load[shard](ctx, n.table, address, field)
	if err != nil {
		return err
	}
	start := n.now()
	var claimed bool
	err = d.Update(ctx, func(s *shard) error {
		claimed = len(s.Outbox) > 0 && due(s.SendAfter, start, maxRetryPause)
		if !claimed {
			return document.ErrUnchanged
		}
		s.SendAfter = start.Add(claimTime)
		return nil
	})
	if err == nil && claimed {
		err = n.sendOutbox(ctx, d, start)
	}
	if err == nil {
		n.schedule(field, &d.Value)
	}
	return err
}

// sendOutbox sends the notices of a claimed outbox in order, up to the first failure.
func (n *notifier) sendOutbox(ctx context.Context, d *document.Document[shard], start time.Time) error {
	// A tracker that is stopping finishes its request and records it, or the next one would repeat it.
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTime)
	defer cancel()
	done := map[string]bool{}
	var failed *notice
	for _, next := range d.Value.Outbox {
		if ctx.Err() != nil || n.now().Sub(start) > roundTime {
			break
		}
		if start.Sub(next.Queued) > giveUpAfter {
			n.drop(1, next.Alert.Rule, "it could not be delivered within "+giveUpAfter.String())
		} else if err := n.webhook.send(finish, next); err != nil {
			n.metrics.failures.Inc()
			n.warnWebhook.Do(func() { n.log.Warn("the webhook failed and will be retried", "notice", next.ID, "cause", err) })
			failed = &next
			break
		} else {
			n.metrics.delivered.Inc()
		}
		done[next.ID] = true
	}
	return d.Update(finish, func(s *shard) error {
		s.settle(done, failed, n.now())
		return nil
	})
}

// settle removes the notices that are done, and ends the claim. After a failure it delays the next attempt.
func (s *shard) settle(done map[string]bool, failed *notice, now time.Time) {
	s.Outbox = slices.DeleteFunc(s.Outbox, func(n notice) bool { return done[n.ID] })
	s.SendAfter = now
	if len(done) > 0 {
		s.Failures = 0
	}
	if failed == nil {
		return
	}
	s.SendAfter = now.Add(min(time.Second<<min(s.Failures, 10), maxRetryPause))
	s.Failures++
	// The failed series' notices move to the back, in order, so that one which the receiver always refuses blocks no other series.
	var others, own []notice
	for _, n := range s.Outbox {
		if n.Alert.Key == failed.Alert.Key {
			own = append(own, n)
		} else {
			others = append(others, n)
		}
	}
	s.Outbox = append(others, own...)
}

func (n *notifier) drop(count int, rule, why string) {
	n.metrics.dropped.Add(float64(count))
	n.warnDrop.Do(func() { n.log.Warn("a notice for the webhook was dropped", "rule", rule, "why", why) })
}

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

// cause describes a failure without quoting the error, which would contain the address.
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
