//go:build linux

// Package alerts follows alerts from events to a webhook, through real trackers on real servers.
package alerts

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// receiver is a webhook that notes each notice that it accepts, as "rule key state".
type receiver struct {
	mu       sync.Mutex
	open     bool
	accepted []string
}

func (h *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var notice struct {
		Alert struct{ Rule, Key, State string }
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if json.NewDecoder(r.Body).Decode(&notice) != nil || !h.open {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	h.accepted = append(h.accepted, notice.Alert.Rule+" "+notice.Alert.Key+" "+notice.Alert.State)
}

// A bucket whose clicks come late gets no verdict, so the short delay cannot change the outcome.
const settings = `
rollups: [{name: spend, index: campaign_id, value: cost, tiers: [{step: 1s, retention: 1d}, {step: 1m}]}]
alerts:
  delay: 1s
  webhook: {url: "%s"}
  rules: [{name: dear, rollup: spend, stat: max, step: 1s, above: 5}]
`

type answer struct {
	Alerts []struct{ ID, State string }
	Rules  []struct{ Undelivered int }
}

func TestAnAlertIsToldOnceThroughAKillARestartAndABackfill(t *testing.T) {
	for name, shape := range map[string]func(*testing.T, *rig.Config){
		"MySQL and Kafka": func(t *testing.T, c *rig.Config) { c.Cassandra, c.Kafka = rig.Cassandra{}, rig.SharedKafka(t) },
		"Cassandra":       func(_ *testing.T, c *rig.Config) { c.MySQL = rig.MySQL{} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := rig.SharedStores(t)
			shape(t, &config)
			follow(t, config)
		})
	}
}

func follow(t *testing.T, config rig.Config) {
	hook := &receiver{}
	server := httptest.NewServer(hook)
	t.Cleanup(server.Close)
	site := rig.NewSite(t, config)
	stores, err := yaml.Marshal(config)
	if err != nil {
		t.Fatal(err)
	}
	site.WriteFile("crossfade.yaml", fmt.Appendf(stores, settings, server.URL))
	site.Run("migrator init")
	a, b := site.StartTracker("a"), site.StartTracker("b")

	click := func(at time.Time, cost float64) rig.Event {
		return rig.Event{ID: at.String(), UserID: "u", Time: at, Type: "click", Version: 1, Attributes: rig.Attributes{CampaignID: 17, Cost: cost}}
	}
	// await sends clicks of one cost until the alerts are as wanted.
	await := func(what string, tracker *rig.Tracker, cost float64, holds func(answer) bool) (last answer) {
		t.Helper()
		testenv.Await(t, what, func() bool {
			tracker.Post(click(time.Now(), cost))
			response := tracker.Get("/v1/alerts")
			return response.Code == http.StatusOK && json.Unmarshal(response.Body, &last) == nil && holds(last)
		})
		return last
	}
	fired := await("the alert to fire", a, 9, func(got answer) bool { return len(got.Alerts) > 0 })
	hook.mu.Lock()
	hook.open = true
	hook.mu.Unlock()
	// A tracker that is killed while it sends may rightly have its notice repeated, and only after a long claim.
	await("the alert to be told", b, 9, func(got answer) bool { return got.Rules[0].Undelivered == 0 })
	a.Kill()
	b = b.Restart()
	site.WriteFile("old.jsonl", rig.JSONLines(click(time.Now().Add(-2*time.Hour), 9), click(time.Now().Add(-time.Hour), 1)))
	site.Run("tracker import old.jsonl")

	ended := await("the alert to end and be told", b, 1, func(got answer) bool {
		return got.Alerts[0].State == "resolved" && got.Rules[0].Undelivered == 0
	})
	if len(ended.Alerts) != 1 || ended.Alerts[0].ID != fired.Alerts[0].ID {
		t.Errorf("the alerts were %+v, and are %+v", fired.Alerts, ended.Alerts)
	}
	hook.mu.Lock()
	defer hook.mu.Unlock()
	if !slices.Equal(hook.accepted, []string{"dear 17 firing", "dear 17 resolved"}) {
		t.Errorf("the webhook was told %q", hook.accepted)
	}
}
