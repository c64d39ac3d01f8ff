package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/config"
)

const users, campaigns = 200, 10

var errNotFound = errors.New("not found")

// traffic writes and reads through the HTTP API, and keeps a ledger of the events that were acknowledged.
type traffic struct {
	url string
	// queued is set if a POST is answered before its events can be read. They then count as promised once seen.
	queued bool
	clicks int          // at the start
	reads  atomic.Int64 // that were checked against the ledger

	mu       sync.Mutex
	sent     [users]map[string]bool // ids by user; true once a reader must see the event
	sequence int
}

func newTraffic(url string, queued bool, clicks int) *traffic {
	t := &traffic{url: url, queued: queued, clicks: clicks}
	for user := range t.sent {
		t.sent[user] = map[string]bool{}
	}
	return t
}

// whileUnavailable is how a client repeats a request that the tracker is not ready for.
var whileUnavailable = retry.Policy{First: 100 * time.Millisecond, Max: 100 * time.Millisecond}

func (t *traffic) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	answer, _, err := t.exchange(ctx, method, path, body)
	return answer, err
}

func (t *traffic) exchange(ctx context.Context, method, path string, body []byte) (answer []byte, header http.Header, err error) {
	err = whileUnavailable.Do(ctx, func() error {
		request, err := http.NewRequestWithContext(ctx, method, t.url+path, bytes.NewReader(body))
		if err != nil {
			return retry.Permanent(err)
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return retry.Permanent(err)
		}
		defer response.Body.Close()
		header = response.Header
		answer, err = io.ReadAll(response.Body)
		switch {
		case err != nil || response.StatusCode < 300:
			return retry.Permanent(err)
		case response.StatusCode == http.StatusNotFound:
			return retry.Permanent(fmt.Errorf("%s %s: %w: %s", method, path, errNotFound, answer))
		case response.StatusCode != http.StatusServiceUnavailable:
			return retry.Permanent(fmt.Errorf("%s %s: %s", method, path, answer))
		}
		return fmt.Errorf("%s %s: %s", method, path, answer)
	})
	return answer, header, err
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

// repeat calls work a hundred times a second at most, until that fails or ctx ends.
func repeat(ctx context.Context, work func() error) error {
	for periodic.Sleep(ctx, 10*time.Millisecond) == nil {
		if err := work(); err != nil {
			return err
		}
	}
	return nil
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
		query = ""
		if page.Next != "" {
			query = "limit=1000&cursor=" + url.QueryEscape(page.Next)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reads.Add(1)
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
			total += found
			user++
		} else if periodic.Sleep(ctx, 50*time.Millisecond) != nil {
			return 0, fmt.Errorf("%d events of user-%d never arrived", awaited, user)
		}
	}
	if total != t.sequence {
		return 0, fmt.Errorf("%d events were sent, but the store has %d", t.sequence, total)
	}
	return total, nil
}

const (
	// One campaign's clicks cost too much for the start of each cycle, which makes an alert fire and end.
	costlyCampaign       = 3
	costlyFor, costCycle = 40 * time.Second, 5 * time.Minute

	// For lateFor, each tick also posts backdated clicks, so that the graphs and baselines have some history.
	lateFor = 30 * time.Second

	cachedKeys = 80 // more than the cache holds
	tick       = 200 * time.Millisecond
)

// keepVisiting keeps light traffic going until ctx ends. It keeps no ledger, which would grow without end.
func (t *traffic) keepVisiting(ctx context.Context, caches []config.Cache) error {
	start := time.Now()
	var err error
	for err == nil && periodic.Sleep(ctx, tick) == nil {
		err = t.visit(ctx, time.Since(start), caches)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// visit makes one tick's requests, whose number rises and falls.
func (t *traffic) visit(ctx context.Context, elapsed time.Duration, caches []config.Cache) error {
	visitors := 5 + int(math.Round(1.5*math.Sin(elapsed.Seconds()/15)+rand.NormFloat64()/2))
	var body []byte
	for range time.Duration(t.clicks/100) * (lateFor - elapsed) / lateFor {
		body = t.appendClick(body, rand.IntN(users), time.Now().Add(-elapsed-rand.N(15*time.Minute)), rand.IntN(campaigns), usualCost())
	}
	for range max(visitors, 1) {
		user, campaign, cost := rand.IntN(users), rand.IntN(campaigns), usualCost()
		if campaign == costlyCampaign && elapsed%costCycle < costlyFor {
			cost *= 4
		}
		body = t.appendClick(body, user, time.Now(), campaign, cost)
		if _, err := t.call(ctx, http.MethodGet, fmt.Sprintf("/v1/users/user-%d/events?limit=20", user), nil); err != nil {
			return err
		}
	}
	if _, err := t.call(ctx, http.MethodPost, "/v1/events", body); err != nil || len(caches) == 0 {
		return err
	}
	path := fmt.Sprintf("/v1/caches/%s/%d", caches[0].Name, min(rand.IntN(cachedKeys), rand.IntN(cachedKeys)))
	_, err := t.call(ctx, http.MethodGet, path, nil)
	if errors.Is(err, errNotFound) {
		_, err = t.call(ctx, http.MethodPut, path, []byte(`{"budget":500}`))
	}
	return err
}
