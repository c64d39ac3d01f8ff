package demo

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/config"
)

const (
	// One campaign's clicks cost too much for the start of each cycle, which makes an alert fire and end.
	costlyCampaign       = 3
	costlyFor, costCycle = 40 * time.Second, 5 * time.Minute

	// Late clicks, fewer with each tick, give the graphs and baselines a past.
	lateFor = 30 * time.Second

	cachedKeys = 80 // more than the cache holds
	tick       = 200 * time.Millisecond
)

// carryOn keeps light traffic going until ctx ends. It keeps no ledger, which would grow without end.
func (t *traffic) carryOn(ctx context.Context, caches []config.Cache) error {
	start := time.Now()
	_, err := t.call(ctx, http.MethodPost, "/v1/events", orders(start))
	for err == nil && periodic.Sleep(ctx, tick) == nil {
		err = t.visit(ctx, time.Since(start), caches)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// orders gives one user a correction and a retraction.
func orders(now time.Time) (body []byte) {
	const order = `{"id":"order-%d","user_id":"user-7","time":%d,"type":"purchase","event_version":%d,%s}` + "\n"
	body = fmt.Appendf(body, order, 1, now.UnixMilli(), 1, `"total":19.99`)
	body = fmt.Appendf(body, order, 1, now.UnixMilli(), 2, `"total":17.49,"coupon":"WINTER"`)
	body = fmt.Appendf(body, order, 2, now.UnixMilli(), 1, `"total":5`)
	return fmt.Appendf(body, order, 2, now.UnixMilli(), 2, `"retracted":true`)
}

// visit makes one tick's requests, whose number swells and ebbs.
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
