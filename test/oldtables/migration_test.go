//go:build linux

package oldtables

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

const ordersMapping = `{name: orders, user_id: buyer, time: paid_at, type: kind, id: order_no, timezone: Asia/Tokyo,
	exclude: [id], rename: {campaign: campaign_id}, servers: [west]}`

// addOrders makes a table of the ledger's events, so that the traffic's reader checks them in every answer.
func (s site) addOrders(rows int) (orders []rig.Event) {
	s.T.Helper()
	s.west.exec(`CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, order_no VARCHAR(20) UNIQUE, buyer VARCHAR(64) CHARSET latin1, paid_at DATETIME(6),
		kind ENUM('click', 'sale'), click_id VARCHAR(20), campaign SMALLINT, region CHAR(8), device TEXT, cost DECIMAL(6,2), KEY (buyer, paid_at))`)
	var values []any
	for i := range rows {
		e := s.Ledger.New("", time.Now().Add(-time.Duration(i+1)*time.Hour))
		a := e.Attributes
		orders, values = append(orders, e), append(values, e.ID, e.UserID, e.Time.Add(9*time.Hour), e.Type, a.ClickID, a.CampaignID, a.Region, a.Device, a.Cost)
	}
	s.west.exec("INSERT INTO orders VALUES "+strings.Repeat(",(NULL,?,?,?,?,?,?,?,?,?)", rows)[1:], values...)
	s.Ledger.Acknowledge(orders...)
	return orders
}

// The east, which also holds the control state, runs MySQL 5.7.
func TestThereAndBackUnderTraffic(t *testing.T) {
	t.Parallel()
	const clicks, orders = 2000, 300
	config := rig.SharedStores(t)
	config.MySQL.Servers[0].DSN = testenv.MySQL57(t)
	s := siteOn(t, config)
	s.east.addClicks(clicks)
	s.west.addClicks(clicks)
	s.addOrders(orders)
	s.mapTables(clicksMapping, ordersMapping)
	s.Run("migrator init")
	tracker := s.StartTracker("a")

	// correct moves an old click to campaign 200.
	correct := func(id string) {
		t.Helper()
		page := tracker.Page(rig.List{Index: "click_id", Value: "old-" + id[strings.LastIndex(id, "/")+1:]}, 10, "")
		i := slices.IndexFunc(page.Events, func(e rig.Event) bool { return e.ID == id })
		if i < 0 {
			t.Fatalf("no %s in %s", id, page.Response)
		}
		e := page.Events[i]
		e.Version, e.Attributes.CampaignID, e.Attributes.Region = 2, 200, "corrected"
		testenv.Await(t, "the correction to be taken", func() bool { return tracker.Post(e).Code == http.StatusOK })
	}
	audit := func(corrected ...string) {
		t.Helper()
		equal(t, "one auto-increment id on two servers", ids(t, tracker, rig.List{Index: "click_id", Value: "old-7"}), []string{"east/clicks/7", "west/clicks/7"})
		equal(t, "the corrected clicks", ids(t, tracker, rig.List{Index: "campaign_id", Value: "200"}), corrected)
		equal(t, "the campaign that they left", len(ids(t, tracker, rig.List{Index: "campaign_id", Value: "102"})), 2*clicks/5-len(corrected))
		equal(t, "their user's events", len(ids(t, tracker, rig.History("v7"))), 2*clicks/10)
		began := s.Ledger.Mark()
		all := rig.Lines[rig.Event](s.Run("tracker export"))
		ledgered := slices.DeleteFunc(slices.Clone(all), func(e rig.Event) bool { return strings.Contains(e.ID, "/clicks/") })
		equal(t, "the exported clicks", len(all)-len(ledgered), 2*clicks)
		must(t, s.Ledger.Judge(rig.List{Index: "*"}, began, ledgered))
	}
	correction, _ := s.Ledger.Correct() // of an order
	equal(t, "the answer to a correction", tracker.Post(correction).Code, http.StatusOK)
	s.Ledger.Acknowledge(correction)
	traffic := s.StartTraffic()
	correct("east/clicks/7")
	equal(t, "the stores that answer", traffic.Flow(), []string{"mysql"})
	audit("east/clicks/7")

	s.move("dual-write")
	s.Run("migrator throttle --rate 200")
	victim, survivor := s.Start("migrator backfill"), s.Start("migrator backfill --json")
	midway := s.awaitJob("two workers to make headway", func(j job) bool { return j.Workers == 2 && j.Read > 0 })
	victim.Kill()
	s.Run("migrator throttle --rate 0")
	totals := rig.Object[rig.Totals](survivor.Wait().Exits(0))
	if midway.Read >= totals.Read || totals.Read < 2*clicks+orders || totals.Written != totals.Read {
		t.Fatalf("killed at %+v, and ended with %+v", midway, totals)
	}
	s.Verify()
	s.move("cassandra")
	equal(t, "the stores that answer", traffic.Flow(), []string{"cassandra"})
	correct("west/clicks/17")
	audit("east/clicks/7", "west/clicks/17")

	if back := s.backfill("--reverse"); back.Written != back.Read || back.Read == 0 {
		t.Fatalf("the reverse backfill gave %+v", back)
	}
	s.Verify()
	s.move("mysql")
	equal(t, "the stores that answer", traffic.Flow(), []string{"mysql"})
	audit("east/clicks/7", "west/clicks/17")
	const copiesOfOldRows = "SELECT COUNT(*) FROM crossfade_events WHERE version = 1 AND NOT marker AND time < NOW() - INTERVAL 30 MINUTE"
	equal(t, "the old rows in our tables", s.east.count(copiesOfOldRows)+s.west.count(copiesOfOldRows), 0)
}

func TestANewIndexAndANewTableOnALiveSite(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(200)
	s.west.addClicks(100)
	s.dualWrite(onEast(clicksMapping))
	s.backfill("")
	s.Verify()
	s.move("cassandra-read --percent 100")
	tracker := s.StartTracker("a")
	traffic := s.StartTraffic()
	model := rig.List{Index: "device", Value: "model-1"}

	s.Config.Indexes = append(s.Config.Indexes, rig.Index{Name: "device"})
	s.mapTables(onEast(clicksMapping))
	s.Run("migrator init").Says("added index device")
	tracker = tracker.Restart()
	if page := tracker.Page(model, 1, ""); page.Code == http.StatusOK {
		t.Fatalf("an index that is not built answered: %s", page.Response)
	}
	s.Run("migrator backfill").Says("built the index device")
	tracker.AwaitStore(model, "cassandra")
	equal(t, "the old rows in the new index", len(ids(t, tracker, model)), 50)

	s.mapTables(clicksMapping)
	s.Run("migrator init").Says("west/clicks", "voids Cassandra's backfill")
	s.Try("migrator backfill").Exits(1).Says("must be restarted")
	tracker = tracker.Restart()
	equal(t, "the rows of both tables", len(ids(t, tracker, model)), 75)
	equal(t, "the stores that answer", traffic.Flow(), []string{"mysql"})
	s.backfill("")
	s.Verify()
	s.move("cassandra")
	tracker.AwaitStore(model, "cassandra")
	equal(t, "their copies", len(ids(t, tracker, model)), 75)
}
