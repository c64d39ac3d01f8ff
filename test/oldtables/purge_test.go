//go:build linux

package oldtables

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/test/rig"
)

// awaitCount waits until a rollup counts so many events of one campaign.
func awaitCount(t *testing.T, tracker *rig.Tracker, rollup string, campaign, want int) {
	t.Helper()
	path := fmt.Sprintf("/v1/rollups/%s/%d?from=%s&step=86400", rollup, campaign, time.Now().AddDate(0, 0, -100).UTC().Format(time.RFC3339))
	testenv.AwaitNoError(t, func() error {
		response := tracker.Get(path)
		var series struct{ Buckets []struct{ Count int } }
		if err := json.Unmarshal(response.Body, &series); err != nil || response.Code != http.StatusOK {
			return fmt.Errorf("%s gave %s", path, response)
		}
		got := 0
		for _, bucket := range series.Buckets {
			got += bucket.Count
		}
		if got != want {
			return fmt.Errorf("%s counts %d events of campaign %d, and not %d", rollup, got, campaign, want)
		}
		return nil
	})
}

func TestAnApplicationThatPurgesDeletesAndDrops(t *testing.T) {
	s := newSiteWithoutLog(t)
	const columns = "(id INT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(8), at DATETIME, campaign_id INT, cost INT, KEY (visitor, at), KEY (campaign_id, at))"
	s.east.exec("CREATE TABLE orders " + columns + "; CREATE TABLE views_old " + columns + "; CREATE TABLE views_new " + columns)
	s.east.fill("orders", 40, "n, 'ann', NOW() - INTERVAL n DAY + INTERVAL 12 HOUR, 1, 10")
	// Both months count their ids from 1, and the mapping takes ids from that column.
	s.east.fill("views_old", 5, "n, 'bob', NOW() - INTERVAL 60 + n DAY, 2, 10")
	s.east.fill("views_new", 3, "n, 'bob', NOW() - INTERVAL n DAY, 3, 10")
	const orders = "{name: orders, user_id: visitor, time: at, type_value: order, servers: [east]}"
	const views = "{name: 'views_*', user_id: visitor, time: at, id: id, type_value: view, servers: [east]}"
	s.Config.Rollups = []rig.Rollup{rig.Spend}
	s.Config.Migration.ShadowPercent = 100
	s.dualWrite(orders, views)
	tracker := s.StartTracker("a")
	s.backfill("")
	awaitCount(t, tracker, "spend", 1, 40)
	awaitCount(t, tracker, "spend", 3, 3)

	s.east.exec("DELETE FROM orders WHERE id > 30 OR id = 7; DELETE FROM views_new WHERE id = 2; DROP TABLE views_old")
	tracker.Stop() // or each verification would wait for writes in flight
	s.Try("verifier run").Exits(1).Says("12 extra", "purged_after: 30d", "next: set purged_after")
	s.Run("verifier run --repair").Says("deleted from its table, so hidden and kept")
	s.Run("verifier kept").Says("east/orders/7", "12 rows are hidden and kept")
	s.Try("migrator status").Says("east/orders has lost its 10 oldest rows")

	s.Config.Rollups = append(s.Config.Rollups, rig.Rollup{Name: "late", Index: "campaign_id"})
	s.mapTables(strings.Replace(orders, "}", ", purged_after: 30d}", 1), views)
	s.Try("migrator status").Says("shows them again", "Next       verifier run --repair")
	s.Run("verifier run --repair").Says("10 shown again")
	s.Run("verifier kept").Says("2 rows are hidden and kept")
	s.Run("verifier user ann").Says("PURGED", "39 rows, of which 0 differ")

	// The new rollup is built while reads come from MySQL, which has no row of campaign 2 left.
	tracker = s.StartTracker("a")
	expectAll := func() {
		t.Helper()
		for _, rollup := range []string{"spend", "late"} {
			for campaign, want := range map[int]int{1: 39, 2: 5, 3: 2} {
				awaitCount(t, tracker, rollup, campaign, want)
			}
		}
	}
	expectAll()
	s.move("cassandra-read --percent 100")
	type health struct{ Compared, Mismatched int }
	var seen health
	testenv.Await(t, "shadow reads", func() bool {
		equal(t, "the orders", len(ids(t, tracker, rig.History("ann"))), 39)
		seen = rig.Object[struct {
			Health health `json:"health"`
		}](s.Try("migrator status --json")).Health
		return seen.Compared > 0
	})
	equal(t, "the mismatches", seen.Mismatched, 0)
	equal(t, "the views", ids(t, tracker, rig.History("bob")), []string{"1", "1", "2", "3", "3", "4", "5"})

	s.move("cassandra")
	s.backfill("--reverse")
	s.Verify()
	s.move("mysql")
	s.Run("tracker rollup spend --rebuild")
	s.move("dual-write")
	s.backfill("")
	s.Verify()
	s.move("cassandra")
	expectAll()
	equal(t, "the campaign", len(ids(t, tracker, rig.List{Index: "campaign_id", Value: "1"})), 39)
	s.Run("verifier kept --prune").Says("destroyed 2 kept rows")
	s.Run("verifier kept").Says("0 rows")
}

func TestACopyHidesDeletedRowsAndKeepsPurgedOnes(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(20)
	s.east.exec("UPDATE clicks SET created_at = created_at - INTERVAL 40 DAY WHERE id > 15")
	s.mapTables(onEast(strings.Replace(clicksMapping, "}", ", purged_after: 30d}", 1)))
	s.Run("migrator copy")
	k := s.keyspace()
	deleted := k.click(3)[1].Partition
	s.east.exec("DELETE FROM clicks WHERE id > 15 OR id = 3")
	s.Run("migrator copy").Says("1 rows were deleted")
	k.click(16)
	slice, err := k.Read(t.Context(), deleted, driver.Everything(1))
	must(t, err)
	equal(t, "the copies of the deleted row", len(slice.Rows), 0)
}

func TestAFilterThatNoRowMeetsTakesATablesCopiesOut(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(20)
	s.east.exec("UPDATE clicks SET created_at = created_at - INTERVAL 40 DAY WHERE id > 15")
	s.dualWrite(onEast(strings.Replace(clicksMapping, "}", ", purged_after: 30d}", 1)))
	s.backfill("")
	s.east.exec("DELETE FROM clicks WHERE id > 15")
	s.mapTables(onEast(strings.Replace(clicksMapping, "}", `, where: "FALSE"}`, 1)))
	s.Run("migrator init")
	s.Run("verifier run --repair --prune").Says("20 extra", "20 repaired")
	s.Run("verifier run").Says("0 extra")
	s.Run("verifier kept").Says("0 rows")
}
