package console

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/demo"
)

func TestRollupsAlertsAndCaches(t *testing.T) {
	t.Parallel()
	s := standIns(t, `
rollups: [{name: spend, index: campaign, value: cost, tiers: [{step: 2s, retention: 1d}, {step: 10s, retention: 1d}, {step: 1h}]}]
alerts:
  delay: 1s
  baselines: [{rollup: spend, step: 2s, fixed: [{key: "`+markup+`", low: 1, high: 3}]}]
  rules: [{name: costly, rollup: spend, stat: avg, step: 2s, above: 5}]
caches: [{name: budgets}]
`)
	s.expect(http.StatusNotFound, http.MethodGet, "/v1/caches/budgets/k", "", "")
	s.expect(http.StatusNoContent, http.MethodPut, "/v1/caches/budgets/k", "", "1")
	for range 3 {
		s.expect(http.StatusOK, http.MethodGet, "/v1/caches/budgets/k", "", "")
	}
	b := open(t, s.url(), "status of 409") // while the rollup is built
	b.sees("#caches", "budgets", "75.00% 3 1 0")

	spending := func(selector string, texts ...string) {
		t.Helper()
		await(t, func() string { return selector + " to show " + texts[0] + ": " + b.text("body") }, func() bool {
			s.post(`{"user_id":"u","campaign":%[1]q,"cost":%[2]s} {"user_id":"u","campaign":%[1]q,"cost":2}`, markup, bigCount)
			time.Sleep(200 * time.Millisecond)
			return strings.Contains(b.text(selector), texts[0])
		})
		b.sees(selector, texts...)
	}
	spending(".attention", "1 alert is firing", markup)
	b.click(".attention a")
	spending("#series", "max"+bigCount, "min2", "baseline high3", "set by hand", "Alerts are shaded")
	b.sees("#alerts", "firing costly", markup)
	spending("#outliers", markup, "1 to 3")
	b.hasNoMarkup()
	b.fits("rollups")
	b.visit("rollups?name=spend&key=" + url.QueryEscape("no/such"))
	b.sees("#series", "no events in that range")
}

// transcript is what the demo has printed so far.
type transcript struct {
	sync.Mutex
	text strings.Builder
}

func (o *transcript) Write(p []byte) (int, error) {
	o.Lock()
	defer o.Unlock()
	return o.text.Write(p)
}

func (o *transcript) String() string {
	o.Lock()
	defer o.Unlock()
	return o.text.String()
}

func TestDemoStaysAlive(t *testing.T) {
	t.Parallel()
	browserPath(t)
	ctx, cancel := context.WithCancel(context.Background())
	var out transcript
	var running sync.WaitGroup
	running.Go(func() {
		if err := demo.Run(ctx, demo.Options{Keep: true, Out: &out, Log: slog.New(slog.DiscardHandler)}); err != nil {
			t.Errorf("the demo failed: %v", err)
		}
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	for _, line := range []string{"migrator backfill", "The console is at", "Over to you"} {
		await(t, func() string { return line + " in:\n" + out.String() }, func() bool { return strings.Contains(out.String(), line) })
	}
	b := open(t, regexp.MustCompile(`http://\S+`).FindString(out.String()))
	b.sees(".hero", "Reading 50% from Cassandra")
	b.sees(".tiles", "Shadow matches", "100%")
	b.sees("#caches", "campaigns")
	b.click("#back")
	b.confirmMove("dual-write")
	b.visit("rollups")
	b.sees("#series", "avg", "spend by campaign_id")
	b.sees("#alerts", "costly-clicks")
}
