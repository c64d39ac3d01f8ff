//go:build linux

package rollups

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// withOrders returns a site whose rollup has counted three rows of five days ago. Change may be nil.
func withOrders(t *testing.T, change func(*rig.Config, oldTable)) (*rig.Site, oldTable) {
	t.Parallel()
	config := rig.SharedStores(t)
	old := newOldTable(t, &config)
	old.order(5)
	if change != nil {
		change(&config, old)
	}
	site := rig.NewSite(t, config)
	configure(site, func(*rig.Config) {})
	site.Run("migrator init")
	shows(site, 0, "5:3:200")
	return site, old
}

func mysqlAlone(config *rig.Config, _ oldTable) {
	config.Cassandra, config.MySQL.Servers = rig.Cassandra{}, config.MySQL.Servers[:1]
}

// withoutTheLog gives the site an account that has rights only to its database.
func withoutTheLog(config *rig.Config, old oldTable) {
	account, err := mysql.ParseDSN(config.MySQL.Servers[0].DSN)
	must(old, err)
	account.User, account.Passwd = testenv.Name(), testenv.Name()
	old.do(fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", account.User, account.Passwd))
	old.do(fmt.Sprintf("GRANT ALL ON %s.* TO %s", account.DBName, account.User))
	old.Cleanup(func() {
		_, err := old.db.Exec("DROP USER " + account.User) //nolint:noctx // the test's context has ended
		must(old, err)
	})
	config.MySQL.Servers[0].DSN = account.FormatDSN()
}

func (o oldTable) order(daysAgo int) {
	o.Helper()
	for _, cost := range []string{"60", "100", "40"} {
		o.insert(daysAgo, cost)
	}
}

// refundAndDelete leaves two of a day's orders, which sum to 100.
func (o oldTable) refundAndDelete(daysAgo int) {
	o.Helper()
	at := today.AddDate(0, 0, -daysAgo).Format(time.DateTime)
	o.do("UPDATE clicks SET cost = 0 WHERE cost = 40 AND at = ?", at)
	o.do("DELETE FROM clicks WHERE cost = 60 AND at = ?", at)
}

func show(site *rig.Site, campaign int) answer {
	site.T.Helper()
	return rig.Object[answer](site.Run(fmt.Sprintf("tracker rollup spend %d --step 1d --json", campaign)))
}

// shows expects the command to give an answer at once, and to call it fresh.
func shows(site *rig.Site, campaign int, want string) {
	site.T.Helper()
	asked := time.Now()
	if got := show(site, campaign); got.String() != want || got.FreshUntil.Before(asked) {
		site.T.Fatalf("asked at %s, campaign %d has %s until %s, want %s", asked, campaign, got, got.FreshUntil, want)
	}
}

func migrate(site *rig.Site) {
	site.T.Helper()
	site.Run("migrator phase dual-write")
	site.Run("migrator backfill")
	site.Verify()
	site.Run("migrator phase cassandra")
}

func TestUpdatesAndDeletesOnMySQLAlone(t *testing.T) {
	site, old := withOrders(t, mysqlAlone)
	site.Run("migrator throttle --pause") // so that no refresh can help
	a := site.StartTracker("a")
	old.refundAndDelete(5)
	expect(t, a, 0, "5:2:100")

	old.do("UPDATE clicks SET at = at + INTERVAL 1 DAY WHERE cost = 100")
	old.do("UPDATE clicks SET campaign_id = 1 WHERE cost = 0")
	expect(t, a, 0, "4:1:100")
	expect(t, a, 1, "5:1:0")

	t.Log("the tracker is killed between a change and its mark")
	a.Freeze()
	old.do("UPDATE clicks SET cost = 7 WHERE cost = 100")
	a.Kill()
	expect(t, site.StartTracker("a"), 0, "4:1:7")
}

func TestUpdatesAndDeletesInEachPhase(t *testing.T) {
	site, old := withOrders(t, nil)
	t.Log("no tracker sees a change that comes before the backfill, until the rollups read Cassandra")
	old.refundAndDelete(5)
	old.order(4)
	old.order(3)
	old.order(2)
	migrate(site)
	shows(site, 0, "5:2:100 4:3:200 3:3:200 2:3:200")

	a := site.StartTracker("a")
	old.refundAndDelete(4)
	expect(t, a, 0, "5:2:100 4:2:100 3:3:200 2:3:200")
	a.Stop()

	site.Run("migrator backfill --reverse")
	site.Verify()
	site.Run("migrator phase cassandra-read --percent 50")
	old.refundAndDelete(3)
	shows(site, 0, "5:2:100 4:2:100 3:2:100 2:3:200")

	site.Verify()
	site.Run("migrator phase cassandra")
	old.refundAndDelete(2)
	retire(site, "")
	shows(site, 0, "5:2:100 4:2:100 3:2:100 2:2:100")
}

func retire(site *rig.Site, flags string) {
	site.T.Helper()
	site.Run("migrator retire --quiet-for 0s " + flags)
	configure(site, func(c *rig.Config) { c.MySQL = rig.MySQL{} })
}

func TestRetireTakesInAChangeThatNothingHasSeen(t *testing.T) {
	site, old := withOrders(t, nil)
	old.do("UPDATE clicks SET at = at + INTERVAL 1 DAY") // so the backfill marks nothing on the day that they leave
	site.Run("migrator phase dual-write")
	site.Run("migrator backfill")
	site.Run("migrator phase cassandra --override verify,tables --reason 'the verifier would tell the rollups'")
	retire(site, "--override tables --reason 'it was not verified'")
	shows(site, 0, "4:3:200")
}

// unlogged makes a change that the log does not list row by row.
func (o oldTable) unlogged(statement string) {
	o.Helper()
	o.db.SetMaxOpenConns(1)
	o.do("SET SESSION binlog_format = STATEMENT")
	o.do(statement)
	o.do("SET SESSION binlog_format = ROW")
}

func TestAGap(t *testing.T) {
	site, old := withOrders(t, nil)
	old.unlogged("DELETE FROM clicks WHERE cost = 60")
	shows(site, 0, "5:2:140")

	t.Log("in the phase cassandra, only a repair can close it")
	migrate(site)
	old.unlogged("UPDATE clicks SET cost = 0 WHERE cost = 40")
	changed := time.Now()
	if got := show(site, 0); got.FreshUntil.After(changed) || got.RecentFreshUntil.After(changed) {
		t.Fatalf("the rollup has %s, and claims to be fresh", got)
	}
	site.Run("tracker rollup").Says("east/clicks", "verifier run --repair")
	site.Run("migrator backfill --reverse")
	site.Try("verifier run").Exits(1).Says("east/clicks/3")
	site.Run("verifier run --repair")
	shows(site, 0, "5:2:100")
}

func TestTheWayBackCountsWhatCassandraNeverGot(t *testing.T) {
	site, old := withOrders(t, nil)
	migrate(site)
	old.unlogged("UPDATE clicks SET cost = 0 WHERE cost = 40")
	show(site, 0) // which builds the rollup again, from the outdated copies
	site.Run("migrator backfill --reverse")
	site.Try("verifier run").Exits(1) // MySQL is complete all the same
	site.Run("migrator phase mysql")
	shows(site, 0, "5:3:160")
}

func TestChangesWithoutTheLog(t *testing.T) {
	site, old := withOrders(t, func(config *rig.Config, old oldTable) {
		mysqlAlone(config, old)
		withoutTheLog(config, old)
	})
	site.Run("migrator throttle --pause") // so that the refresh stays due
	old.refundAndDelete(5)
	changed := time.Now()
	if got := show(site, 0); got.FreshUntil.After(changed) || got.RecentFreshUntil.After(changed) {
		t.Fatalf("the rollup has %s, and claims to be fresh", got)
	}
	site.Run("tracker rollup").Says("east/clicks", "migrator status", "append_only")
	site.Run("migrator status").Says("GRANT")
	site.Run("migrator throttle --resume")
	expect(t, site.StartTracker("a"), 0, "5:2:100")
}

// withMapping adds settings to the table's mapping.
func withMapping(site *rig.Site, settings string) {
	site.Run(fmt.Sprintf(`sed -i 's/^\( *\)type_value: click/&\n\1%s/' crossfade.yaml`, settings))
}

func TestAnAppendOnlyTableNeedsNoRefresh(t *testing.T) {
	site, old := withOrders(t, func(config *rig.Config, old oldTable) {
		mysqlAlone(config, old)
		withoutTheLog(config, old)
	})
	withMapping(site, "append_only: true")
	site.Run("migrator throttle --pause")
	old.insert(4, "1")
	shows(site, 0, "5:3:200 4:1:1")
}

func TestPurgedAndDroppedRowsStayCounted(t *testing.T) {
	site, old := withOrders(t, mysqlAlone)
	withMapping(site, "purged_after: 4d")
	old.order(2)
	shows(site, 0, "5:3:200 2:3:200")
	old.do("DELETE FROM clicks WHERE id <= 4")
	shows(site, 0, "5:3:200 2:2:140")
	old.do("TRUNCATE clicks")
	shows(site, 0, "5:3:200 2:2:140")
	site.Run("verifier run")
}

func TestTheVerifierFindsNothingWhileRowsChange(t *testing.T) {
	site, old := withOrders(t, mysqlAlone)
	site.StartTracker("a")
	change := func(ctx context.Context) error {
		_, err := old.db.ExecContext(ctx, "UPDATE clicks SET cost = cost + 1, campaign_id = (campaign_id + 1) % 50 WHERE id = 1")
		return err
	}
	defer periodic.Start(t.Context(), periodic.Task{Do: change, Interval: 20 * time.Millisecond, Report: func(err error) { t.Error(err) }})()
	for range 3 {
		site.Run("verifier run").Says("rollups: equal")
	}
}
