//go:build linux

package rollups

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// post sends a version of one click to each of 20 campaigns, enough that every tracker has a share.
func post(t *testing.T, tracker *rig.Tracker, id string, version, daysAgo int, cost float64) {
	t.Helper()
	var batch []rig.Event
	for campaign := range 20 {
		batch = append(batch, rig.Event{
			ID: id, UserID: fmt.Sprint("u", campaign), Time: today.AddDate(0, 0, -daysAgo), Type: "click", Version: version,
			Attributes: rig.Attributes{CampaignID: campaign, Cost: cost},
		})
	}
	testenv.Await(t, "a write to be acknowledged", func() bool { return tracker.Post(batch...).Code == http.StatusOK })
}

func TestRollupsHearOfTheOldApplication(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	old := newOldTable(t, &config)
	old.insert(100, "0.10")
	old.insert(100, "0.20")
	old.insert(3, "5")
	site := rig.NewSite(t, config)
	site.Run("migrator init")
	a := site.StartTracker("a")
	post(t, a, "before the rollup", 1, 100, 1)

	t.Log("the rollup is added, while a tracker that has never heard of it goes on writing")
	configure(site, func(*rig.Config) {})
	site.Run("migrator init").Says("recorded rollup spend")
	b := site.StartTracker("b")
	expect(t, b, 0, "100:3:1.3 3:1:5")
	post(t, a, "moves", 1, 2, 0.7)

	t.Log("the trackers find new rows by themselves, and repair and prune bring in the other changes")
	old.insert(4, "2.50")
	testenv.Await(t, "the new row to be counted", func() bool { return ask(t, b, 0) == "100:3:1.3 4:1:2.5 3:1:5 2:1:0.7" })
	a.Stop() // with no writer, the verifier need not wait for differences to last
	b.Stop()
	site.Run("migrator phase dual-write")
	site.Run("migrator backfill")
	old.do("UPDATE clicks SET cost = 2.25 WHERE cost = 2.5")
	old.do("DELETE FROM clicks WHERE cost = 5")
	site.Try("verifier run --repair --prune")
	if got := rig.Object[answer](site.Run("tracker rollup spend 0 --step 1d --json")).String(); got != "100:3:1.3 4:1:2.25 2:1:0.7" {
		t.Fatalf("with no tracker, the command shows %s", got)
	}
}

// onCassandra returns a site that has migrated, with an old row of 100 days ago in its rollup.
func onCassandra(t *testing.T) *rig.Site {
	config := rig.SharedStores(t)
	newOldTable(t, &config).insert(100, "0.30")
	site := rig.NewSite(t, config)
	configure(site, func(*rig.Config) {})
	site.Run("migrator init")
	site.Run("tracker rollup")
	site.Run("migrator phase dual-write")
	site.Run("migrator backfill")
	site.Verify()
	site.Run("migrator phase cassandra")
	return site
}

func TestRollupsSurviveATrackerAndTheWayBack(t *testing.T) {
	t.Parallel()
	site := onCassandra(t)
	a, b := site.StartTracker("a"), site.StartTracker("b")
	post(t, a, "moves", 1, 2, 0.7)
	b.Kill()
	post(t, a, "moves", 2, 1, 0.8)
	for campaign := 1; campaign < 20; campaign++ {
		expect(t, a, campaign, "1:1:0.8")
	}

	a.Stop()
	site.Run("migrator backfill --reverse")
	site.Verify()
	site.Run("migrator phase cassandra-read --percent 0")
	a = site.StartTracker("a")
	post(t, a, "after the way back", 1, 1, 0.1)
	expect(t, a, 0, "100:1:0.3 1:2:0.9")
}

func TestBucketsOutliveTheirEventsAndMySQL(t *testing.T) {
	t.Parallel()
	site := onCassandra(t)
	a := site.StartTracker("a")
	configure(site, func(c *rig.Config) { c.Retention = "30d" })
	site.Run("migrator init")
	if shown := site.Run("tracker lookup campaign_id 0").Stdout; shown != "" {
		t.Fatalf("the lookup still shows expired events:\n%s", shown)
	}
	post(t, a, "just before retire", 1, 1, 0.1)
	site.Run("migrator retire")
	site.Run("migrator retire")
	configure(site, func(c *rig.Config) { c.MySQL = rig.MySQL{} })
	a = a.Restart()
	post(t, a, "after retire", 1, 1, 2)
	site.Run("tracker rollup spend --rebuild")
	expect(t, a, 0, "100:1:0.3 1:2:2.1")
	expect(t, a, 19, "1:2:2.1")
	if metrics := string(a.Get("/metrics").Body); !strings.Contains(metrics, "crossfade_rollup_lag_seconds 0\n") || !strings.Contains(metrics, `crossfade_rollup_built{rollup="spend"} 1`) {
		t.Errorf("the metrics are:\n%s", metrics)
	}
}

func TestRollupsOfACopy(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	old := newOldTable(t, &config)
	old.insert(9, "0.10")
	old.insert(100, "7")
	site := rig.NewSite(t, config)

	t.Log("a site on MySQL alone counts an event, which then expires")
	configure(site, func(c *rig.Config) { c.Cassandra = rig.Cassandra{} })
	site.Run("migrator init")
	site.Run("tracker rollup")
	configure(site, func(c *rig.Config) { c.Cassandra, c.Retention = config.Cassandra, "30d" })
	site.Run("cp crossfade.yaml copy.yaml")
	site.Run("migrator copy --config copy.yaml").Says("1 written, 1 expired")

	configure(site, func(c *rig.Config) { c.MySQL = rig.MySQL{} })
	site.Run("migrator init")
	tracker := site.StartTracker("a")
	expect(t, tracker, 0, "100:1:7 9:1:0.1")

	old.insert(9, "0.20")
	site.Run("migrator copy --config copy.yaml --again")
	expect(t, tracker, 0, "100:1:7 9:2:0.3")
}

func TestRollupsCountANewTableFromItsFirstRow(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	old := newOldTable(t, &config)
	config.MySQL.Tables[0].Name = "clicks*"
	old.insert(3, "5")
	site := rig.NewSite(t, config)
	configure(site, func(*rig.Config) {})
	site.Run("migrator init")
	tracker := site.StartTracker("a")
	expect(t, tracker, 0, "3:1:5")

	old.do("CREATE TABLE next LIKE clicks")
	old.do("INSERT INTO next SELECT id, visitor, at + INTERVAL 1 DAY, campaign_id, 2 FROM clicks")
	old.do("RENAME TABLE next TO clicks_2")
	testenv.Await(t, "the new table to be counted", func() bool { return ask(t, tracker, 0) == "3:1:5 2:1:2" })
}
