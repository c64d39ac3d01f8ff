package console

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/pods"
)

// A fleet of this size is too much to start, so the page gets the status's own types laid over a real answer.
func TestPodsAndALargeFleet(t *testing.T) {
	t.Parallel()
	fleet := status.Status{
		Pods: []pods.Status{
			{Name: "paris", State: "serving", Verdict: "equal", Verified: time.Now(), Nodes: 3, NodesUp: 3, Replicas: 3, Trackers: []string{"t-0", "t-1"}, Delays: map[string]float64{"ohio": 0.085}},
			{Name: "ohio", State: "serving", Verdict: "equal", Nodes: 3, NodesUp: 2, Replicas: 3, Trackers: []string{"t-2"}, Delays: map[string]float64{}},
			{Name: "tokyo", State: "away", Verdict: "incomplete", Problem: "no host answers", Nodes: 3, Replicas: 3, Trackers: []string{}, Delays: map[string]float64{}},
		},
		LoseTwo: &pods.LoseTwo{Reason: "only two pods serve"},
	}
	for i := range 30 {
		fleet.Trackers = append(fleet.Trackers, status.Tracker{Instance: fmt.Sprint("t-", i), Role: "serve", State: "current"})
	}
	fleet.Trackers[28].HotUsers, fleet.Trackers[28].Problems = []string{markup}, []string{"writes fail: " + markup}
	fleet.Trackers[29].State, fleet.Trackers[29].Renewed = "silent", time.Now().Add(-10*time.Minute)
	text, err := json.Marshal(fleet)
	must(t, err)

	b := open(t, standIns(t, "").url())
	b.sees(".hero", "All is well")
	b.overlay(`
		const { pods, lose_two, trackers } = JSON.parse(%s);
		if (path.endsWith("overview")) Object.assign(body.status, { pods, lose_two, trackers });
		if (path.includes("samples")) body.samples = [{ time: new Date(), lag: 50000, written: 100, mysql: { reads: 0 }, cassandra: { reads: 0 } }]`, string(text))
	b.sees(".hero", "6 things need attention", "Pod ohio gets no writes from paris", "50,000 records wait in Kafka", "Pod tokyo is away: no host answers", "Pod ohio has 2 of 3 nodes up", "t-29 has been silent for 10 min", markup)
	b.sees("#pods", "cannot lose two", "Only two pods serve", "85 ms from ohio", "nothing from paris")
	b.sees("#trackers", "t-28", "hot user "+markup, "t-29", "22 more")
	b.hasNoMarkup()
	b.fits("fleet")
	b.isLegible()
}
