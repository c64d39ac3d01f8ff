//go:build linux

package oldtables

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// changeClicks inserts, updates and deletes clicks until stop is called. One row keeps changing back and forth.
func (d database) changeClicks() (stop func()) {
	round := 0
	change := func(ctx context.Context) error {
		round++
		_, err := d.ExecContext(context.WithoutCancel(ctx), fmt.Sprintf(`INSERT INTO clicks (visitor, created_at) VALUES ('late', NOW());
			UPDATE clicks SET campaign_id = %d WHERE id = %d; UPDATE clicks SET device = 'd%d' WHERE id = 101;
			DELETE FROM clicks WHERE visitor = 'late' AND id %% 2 = 0`, round, 1+round%100, round%2))
		return err
	}
	stop = periodic.Start(d.t.Context(), periodic.Task{Do: change, Interval: 30 * time.Millisecond, Report: func(err error) { d.t.Error(err) }})
	d.t.Cleanup(stop)
	return stop
}

// expectClicks compares what the site serves with the table.
func (s site) expectClicks() {
	s.T.Helper()
	type click struct {
		ID         string         `json:"id"`
		Attributes map[string]any `json:"attributes"`
	}
	clicks := rig.Lines[click](s.Run("tracker export"))
	equal(s.T, "the number of clicks", len(clicks), s.east.count("SELECT COUNT(*) FROM clicks"))
	for _, c := range clicks {
		const same = "SELECT COUNT(*) FROM clicks WHERE CONCAT('east/clicks/', id) = ? AND campaign_id <=> ? AND region = ?"
		equal(s.T, fmt.Sprintf("the rows like %+v", c), s.east.count(same, c.ID, c.Attributes["campaign_id"], c.Attributes["region"]), 1)
	}
}

func TestTheWholeWayWithTheApplicationRunningAndNoTracker(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(200)
	s.mapTables(onEast(clicksMapping))
	s.Run("migrator init")
	stop := s.east.changeClicks()
	s.Run("migrator run --steps 100 --soak 0s")
	s.move("mysql")
	s.Run("migrator run --steps 100 --soak 0s --finish").Says("the site is in cassandra")

	t.Log("a table that is rewritten in cassandra is copied alone while it changes")
	follower := s.Start("migrator backfill --follow")
	s.east.exec("ALTER TABLE clicks ADD region VARCHAR(8) DEFAULT 'eu'")
	testenv.Await(t, "the table to be copied", func() bool { return s.historyHas("copied and checked east/clicks alone") })
	s.Try("migrator retire --quiet-for 0").Exits(1).Says("east/clicks changed just now")
	follower.Terminate()
	follower.Wait().Says("changes applied from the binary log")

	t.Log("retire applies the last changes by itself")
	stop()
	s.east.exec("DELETE FROM clicks WHERE id = 7")
	s.Try("migrator retire").Exits(1).Says("a table on east", "--quiet-for is 1m0s")
	s.Run("migrator retire --quiet-for 0")
	s.expectClicks()
}

func TestTablesThatComeThroughTheLog(t *testing.T) {
	s := newSite(t)
	s.east.addMonth(1, 3)
	s.dualWrite(onEast(monthsMapping))
	s.backfill("")
	s.Verify()
	tracker := s.StartTracker("a")
	s.awaitOpenGates()
	s.move("cassandra-read --percent 100")
	awaitClicks := func(want int) {
		t.Helper()
		testenv.Await(t, fmt.Sprint(want, " clicks"), func() bool { return len(ids(t, tracker, rig.History("v"))) == want })
	}
	tracker.AwaitStore(rig.History("v"), "cassandra")

	t.Log("a table that is created needs no job, and takes no reads back")
	s.east.addMonth(2, 2)
	s.Run("migrator phase cassandra --dry-run")
	awaitClicks(5)
	if s.historyHas("alone") || s.historyHas("automatic") {
		t.Fatalf("the history is %+v", s.History())
	}

	t.Log("a row that is no event shuts the gate quarantine")
	awaitRejected := func(id int) {
		t.Helper()
		s.east.exec("INSERT INTO clicks_2 VALUES (?, NULL, NOW(), 7)", id)
		s.AwaitStatus("the gate to shut", func(status rig.Status) bool { return status.Blockers.Include("quarantine") })
		s.Try("migrator phase cassandra").Exits(1).Says("1 rows cannot be events", "`where`")
		equal(t, "the quarantine", s.quarantined(), []string{fmt.Sprintf("east/clicks_2/%d: user_id is missing: column visitor is NULL", id)})
	}
	awaitRejected(50)
	s.east.exec("DELETE FROM clicks_2 WHERE id = 50")
	s.Verify()
	s.Run("migrator quarantine list").Says("no rows are quarantined")
	awaitRejected(51)
	s.Run("migrator quarantine accept --reason test").Says("1 rows")
	s.move("cassandra")

	t.Log("a table that is swapped in, as gh-ost does, is copied alone")
	s.east.exec(`CREATE TABLE ghost LIKE clicks_1; INSERT INTO ghost SELECT id, visitor, created_at, 8 FROM clicks_1;
		RENAME TABLE clicks_1 TO gone, ghost TO clicks_1; DROP TABLE gone`)
	testenv.Await(t, "the table to be copied", func() bool { return s.historyHas("copied and checked east/clicks_1 alone") })
	awaitClicks(5)
	equal(t, "the new campaign", strings.Join(ids(t, tracker, rig.List{Index: "campaign_id", Value: "8"}), " "), "east/clicks_1/1 east/clicks_1/2 east/clicks_1/3")
	equal(t, "the former campaign", len(ids(t, tracker, rig.List{Index: "campaign_id", Value: "7"})), 2)
	s.Run("migrator retire --quiet-for 0")
}
