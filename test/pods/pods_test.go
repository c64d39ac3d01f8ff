//go:build linux

// Package pods runs a site on two real data centres, whose nodes keep no hints.
package pods

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const inWest = " --config west.yaml"

// fleet has a tracker in each pod.
type fleet struct {
	*rig.Site
	*rig.Traffic
	servers    *rig.Servers
	east, west *rig.Tracker
}

// TestPods is one story, since the cluster takes long to start.
func TestPods(t *testing.T) {
	servers, hosts := rig.StartPods(t)
	config := rig.NewConfig(testenv.MySQL(t), hosts)
	config.Kafka = rig.SharedKafka(t)
	config.Cassandra.LocalDC, config.Cassandra.Replication = "east", map[string]int{"east": 1}
	f := &fleet{Site: rig.NewSite(t, config), servers: servers}

	f.startInOnePod()
	f.addWest()
	f.readInTheOtherPod()
	f.loseWestUnderTraffic()
	f.bringWestBack()
	f.loseTheControlQuorum()
}

func (f *fleet) newEvents(count int) (events []rig.Event) {
	for i := range count {
		events = append(events, f.Ledger.New("", time.Now().Add(-time.Duration(i)*time.Hour)))
	}
	return events
}

func (f *fleet) startInOnePod() {
	// A node answers a moment before it lists its peers.
	testenv.Await(f.T, "init to find both data centres", func() bool { return f.Try("migrator init").Code == 0 })
	f.Import(f.newEvents(200)...)
	f.Ledger.Seal()
	f.Run("migrator phase dual-write")
	f.Backfill("")
	f.Verify()
}

func (f *fleet) addWest() {
	f.Edit(func(c *rig.Config) { c.Cassandra.Replication = map[string]int{"east": 1, "west": 1} })
	config := f.Config
	config.Cassandra.LocalDC = "west"
	f.WriteConfig("west.yaml", config)
	config.Cassandra.Failover = []string{"east"}
	f.WriteConfig("failover.yaml", config)

	f.Try("migrator init" + inWest).Exits(1).Says("pod west does not have this site's events")
	f.Run("migrator init").Says("added pod west")
	f.awaitWest("new")
	f.east, f.west = f.StartTracker("e"), f.StartTracker("w", inWest)
	f.Traffic = f.StartProducer()
	f.awaitWest("serving")
	f.Run("verifier run --repair").Says("pod east (serving): equal", "pod west (serving): equal")
	f.Run("migrator phase cassandra")
}

func (f *fleet) readInTheOtherPod() {
	for _, pair := range [][2]*rig.Tracker{{f.east, f.west}, {f.west, f.east}} {
		event := f.Ledger.New("from-"+pair[0].Name, time.Now())
		f.importInto(pair[0], event)
		f.Ledger.Acknowledge(event)
		testenv.Await(f.T, "the write to show in the other pod", func() bool { return len(pair[1].Page(event.List(""), 1, "").Events) == 1 })
	}
	status := f.awaitPods("both pods to be measured", func(pods []pod) bool {
		return !slices.ContainsFunc(pods, func(p pod) bool { return p.Delay == nil || p.NodesUp != 1 || p.Replicas != 1 || len(p.Trackers) != 1 })
	})
	if status.LoseTwo.OK || !strings.Contains(status.LoseTwo.Reason, "2 of 2 pods serve") {
		f.T.Errorf("two pods can lose two: %+v", status.LoseTwo)
	}
	f.Run("migrator status").Says("ms from east", "ms from west")
	f.awaitMetric(f.east, `crossfade_replication_delay_seconds{from="east",to="west"}`)
}

// importInto writes in a tracker's pod, which a POST through Kafka might not.
func (f *fleet) importInto(pod *rig.Tracker, events ...rig.Event) {
	f.WriteFile("events.jsonl", rig.JSONLines(events...))
	f.Run("tracker import events.jsonl" + map[bool]string{true: inWest}[pod == f.west])
}

func (f *fleet) loseWestUnderTraffic() {
	// East stands still for longer than a write stays valid, so west is lost with events that it alone acknowledged.
	f.west.Freeze() // or it would find east away
	f.servers.Do("pause cassandra")
	sole := f.newEvents(20)
	f.importInto(f.west, sole...)
	f.Ledger.Acknowledge(sole...)
	f.servers.Do("kill cassandra2")
	time.Sleep(2500 * time.Millisecond)
	f.servers.Do("resume cassandra")
	f.west.Thaw()

	f.awaitWest("away")
	f.awaitReadiness(f.west, http.StatusServiceUnavailable)
	f.awaitReadiness(f.east, http.StatusOK)
	if page := f.west.Page(sole[0].List(""), 1, ""); page.Code != http.StatusServiceUnavailable {
		f.T.Errorf("a tracker with no pod answered a read with %s", page.Response)
	}
	f.Try("tracker user from-e" + inWest).Exits(2).Says("pod west is away")
	f.Run("tracker user from-e --config failover.yaml").Says("click")
	f.awaitMetric(f.east, `crossfade_pod_serving{pod="west"} 0`)
	f.Run("migrator status"+inWest).Says("west: away", "does not answer")
	f.Settle() // on every partition, so the group has moved west's work
}

func (f *fleet) bringWestBack() {
	f.servers.Do("start cassandra2")
	f.awaitPods("west to get new writes", func(pods []pod) bool { return pods[1].State != "away" })
	f.StopProducing() // with no hints, a later write that a busy node drops would stay missing
	f.awaitWest("serving")
	f.awaitReadiness(f.west, http.StatusOK)
	f.Run("verifier run").Says("pod east (serving): equal", "pod west (serving): equal")
	f.AuditThrough([]*rig.Tracker{f.east}, "tracker export")
	f.AuditThrough([]*rig.Tracker{f.west}, "tracker export"+inWest)
	f.Run("migrator history").Says("pod west is away", "compared pod west with east: equal")
}

func (f *fleet) loseTheControlQuorum() {
	// Compare-and-set between two busy nodes may time out, and the command is made to be run again.
	testenv.Await(f.T, "the retirement", func() bool { return f.Try("migrator retire").Code == 0 })
	f.servers.Do("kill cassandra2")
	f.awaitReadiness(f.east, http.StatusServiceUnavailable)
	testenv.Await(f.T, "status to name the cure", func() bool { return strings.Contains(f.Try("migrator status").Stderr, "migrator pods drop") })
	f.Run("migrator pods drop west")
	f.awaitReadiness(f.east, http.StatusOK)
	f.awaitReadiness(f.west, http.StatusServiceUnavailable)
	f.Try("migrator init").Exits(2).Says(`"west" does not`)

	f.Edit(func(c *rig.Config) { c.MySQL, c.Cassandra.Replication = rig.MySQL{}, map[string]int{"east": 1} })
	f.Import(f.newEvents(5)...)
	f.AuditThrough([]*rig.Tracker{f.east}, "tracker export")
	f.east.Stop()
	f.west.Stop()
}
