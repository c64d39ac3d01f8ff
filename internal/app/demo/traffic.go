package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
)

const users, campaigns = 200, 10

var errNotFound = errors.New("not found")

// traffic writes and reads through the HTTP API, and keeps a ledger of what it was promised.
type traffic struct {
	url string
	// queued is set if a POST is answered before its events can be read. They then count as promised once seen.
	queued bool
	clicks int // at the start

	mu       sync.Mutex
	sent     [users]map[string]bool // ids by user; true once a reader must see the event
	sequence int
	checked  int
}

func newTraffic(url string, queued bool, clicks int) *traffic {
	t := &traffic{url: url, queued: queued, clicks: clicks}
	for user := range t.sent {
		t.sent[user] = map[string]bool{}
	}
	return t
}

func (t *traffic) reads() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.checked
}

// call retries as a client should, while the tracker says that it is not ready.
func (t *traffic) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	for {
		request, err := http.NewRequestWithContext(ctx, method, t.url+path, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return nil, err
		}
		answer, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if err != nil || response.StatusCode < 300 {
			return answer, err
		}
		if response.StatusCode == http.StatusNotFound {
			return nil, fmt.Errorf("%s %s: %w: %s", method, path, errNotFound, answer)
		}
		if response.StatusCode != http.StatusServiceUnavailable || periodic.Sleep(ctx, 100*time.Millisecond) != nil {
			return nil, fmt.Errorf("%s %s: %s", method, path, answer)
		}
	}
}

// appendClick adds the next click of the sequence to a POST's body.
func (t *traffic) appendClick(body []byte, user int, at time.Time, campaign, cents int) []byte {
	t.sequence++
	return fmt.Appendf(body, `{"id":"e-%d","user_id":"user-%d","time":%d,"type":"click","click_id":"c-%[1]d","campaign_id":%[4]d,"cost":%d.%02d}`+"\n",
		t.sequence, user, at.UnixMilli(), campaign, cents/100, cents%100)
}

func usualCost() (cents int) { return 25 + rand.IntN(40) }

// post sends clicks that are dated up to age ago.
func (t *traffic) post(ctx context.Context, count int, age time.Duration) error {
	var body []byte
	owners := map[string]int{}
	for range count {
		user := rand.IntN(users)
		body = t.appendClick(body, user, time.Now().Add(-rand.N(age+1)), rand.IntN(campaigns), usualCost())
		owners[fmt.Sprint("e-", t.sequence)] = user
	}
	record := func(promised bool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		for id, user := range owners {
			t.sent[user][id] = t.sent[user][id] || promised
		}
	}
	record(false)
	if _, err := t.call(ctx, http.MethodPost, "/v1/events", body); err != nil {
		return err
	}
	record(!t.queued)
	return nil
}

func (t *traffic) seed(ctx context.Context) error {
	const perRequest = 5000
	for left := t.clicks; left > 0; left -= perRequest {
		if err := t.post(ctx, min(left, perRequest), 30*24*time.Hour); err != nil {
			return err
		}
	}
	_, err := t.audit(ctx)
	return err
}

func (t *traffic) produce(ctx context.Context, done <-chan struct{}) error {
	return repeat(done, func() error { return t.post(ctx, max(t.clicks/1000, 1), 0) })
}

func (t *traffic) read(ctx context.Context, done <-chan struct{}) error {
	return repeat(done, func() error {
		_, _, err := t.check(ctx, rand.IntN(users))
		return err
	})
}

func repeat(done <-chan struct{}, work func() error) error {
	for {
		select {
		case <-done:
			return nil
		case <-time.After(10 * time.Millisecond):
			if err := work(); err != nil {
				return err
			}
		}
	}
}

// check reads a user's whole history, and fails if it lacks a promised event or has one twice.
func (t *traffic) check(ctx context.Context, user int) (found, awaited int, err error) {
	t.mu.Lock()
	before := maps.Clone(t.sent[user])
	t.mu.Unlock()
	seen := map[string]bool{}
	for query := "limit=1000"; query != ""; {
		answer, err := t.call(ctx, http.MethodGet, fmt.Sprintf("/v1/users/user-%d/events?%s", user, query), nil)
		if err != nil {
			return 0, 0, err
		}
		var page struct {
			Events []struct{ ID string }
			Next   string
		}
		if err := json.Unmarshal(answer, &page); err != nil {
			return 0, 0, err
		}
		for _, event := range page.Events {
			if seen[event.ID] {
				return 0, 0, fmt.Errorf("event %s of user-%d was returned twice", event.ID, user)
			}
			seen[event.ID] = true
		}
		if query = ""; page.Next != "" {
			query = "limit=1000&cursor=" + url.QueryEscape(page.Next)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checked++
	for id, promised := range before {
		switch {
		case seen[id]:
			t.sent[user][id] = true
		case promised:
			return 0, 0, fmt.Errorf("event %s of user-%d was acknowledged, and a read missed it", id, user)
		default:
			awaited++
		}
	}
	return len(seen), awaited, nil
}

// audit waits for every event that was sent, and returns how many there are.
func (t *traffic) audit(ctx context.Context) (total int, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for user := 0; user < users; {
		found, awaited, err := t.check(ctx, user)
		if err != nil {
			return 0, err
		}
		if awaited == 0 {
			total, user = total+found, user+1
		} else if periodic.Sleep(ctx, 50*time.Millisecond) != nil {
			return 0, fmt.Errorf("%d events of user-%d never arrived", awaited, user)
		}
	}
	if total != t.sequence {
		return 0, fmt.Errorf("%d events were sent, but the store has %d", t.sequence, total)
	}
	return total, nil
}
