package console

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
)

// keepPosting leaves no bucket empty until the test ends. A post that fails is made up for by the next.
func (s *served) keepPosting(events string) {
	var posting sync.WaitGroup
	s.t.Cleanup(posting.Wait)
	posting.Go(func() {
		for ctx := s.t.Context(); periodic.Sleep(ctx, 200*time.Millisecond) == nil; {
			request, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.url()+"v1/events", strings.NewReader(events))
			if response, err := client.Do(request); err == nil {
				_ = response.Body.Close()
			}
		}
	})
}

func TestRollupsAlertsAndCaches(t *testing.T) {
	s := standIns(t, `
rollups: [{name: spend, index: campaign, value: cost, tiers: [{step: 2s, retention: 1d}, {step: 10s, retention: 1d}, {step: 1h}]}]
alerts:
  delay: 1s
  baselines: [{rollup: spend, step: 2s, fixed: [{key: "`+markup+`", low: 1, high: 3}]}]
  rules: [{name: costly, rollup: spend, stat: avg, step: 2s, above: 5}]
caches: [{name: budgets}]
`)
	s.keepPosting(fmt.Sprintf(`{"user_id":"u","campaign":%[1]q,"cost":%[2]s} {"user_id":"u","campaign":%[1]q,"cost":2}`, markup, bigCount))
	s.expect(http.StatusNotFound, http.MethodGet, "/v1/caches/budgets/k", "", "")
	s.expect(http.StatusNoContent, http.MethodPut, "/v1/caches/budgets/k", "", "1")
	for range 3 {
		s.expect(http.StatusOK, http.MethodGet, "/v1/caches/budgets/k", "", "")
	}
	t.Parallel()                           // the alert ripens while the test waits for its turn
	b := open(t, s.url(), "status of 409") // while the rollup is built
	b.sees("#caches", "budgets", "75.00% 3 1 0")

	b.sees(".attention", "1 alert is firing", markup)
	b.click(".attention a")
	b.sees("#series", "max"+bigCount, "min2", "baseline high3", "set by hand", "Alerts are shaded")
	b.sees("#alerts", "firing costly", markup)
	b.sees("#outliers", markup, "1 to 3")
	b.hasNoMarkup()
	b.fits("rollups")
	b.visit("rollups?name=spend&key=" + url.QueryEscape("no/such"))
	b.sees("#series", "no events in that range")
}
