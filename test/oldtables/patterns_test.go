//go:build linux

package oldtables

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

const monthsMapping = `{name: "clicks_*", user_id: visitor, time: created_at, type_value: click, exclude: [id]}`

// addMonth makes the table clicks_N, with so many clicks of the visitor v.
func (d database) addMonth(month, rows int) {
	d.t.Helper()
	d.exec(fmt.Sprintf("CREATE TABLE clicks_%d (id INT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(8), created_at DATETIME, campaign_id INT)", month))
	for range rows {
		d.exec(fmt.Sprintf("INSERT INTO clicks_%d VALUES (NULL, 'v', '2025-01-01' + INTERVAL %[1]d MONTH, 7)", month))
	}
}

func TestATableForEachMonth(t *testing.T) {
	s := newSiteWithoutLog(t)
	s.east.addMonth(1, 1)
	s.mapTables(monthsMapping)
	s.Try("migrator init").Exits(2).Says("west/clicks_*", "no table in the database matches")
	s.west.addMonth(1, 1)
	s.dualWrite(monthsMapping)
	tracker := s.StartTracker("a")
	s.backfill("")
	s.Verify()
	history := rig.History("v")

	t.Log("a new table is read at once, and copied alone")
	s.Run("migrator throttle --pause") // or the tracker would copy it at once
	s.east.addMonth(2, 2)
	all := []string{"east/clicks_1/1", "east/clicks_2/1", "east/clicks_2/2", "west/clicks_1/1"}
	equal(t, "the history in MySQL", ids(t, tracker, history), all)
	s.Refused("migrator phase cassandra-read --percent 100", "migrator backfill", "tables")
	tracker.Stop()
	s.Run("migrator throttle --resume")
	s.Run("migrator backfill").Says("2 read, 2 written", "copied and checked east/clicks_2 alone")
	tracker = s.StartTracker("a")
	s.Run("migrator phase cassandra --dry-run")

	t.Log("a table that is renamed is not copied twice, and one that is renamed away must be ignored")
	s.east.exec("RENAME TABLE clicks_1 TO clicks_1_old")
	s.Try("migrator backfill").Exits(1).Says("east/clicks_1_old holds rows that were copied from east/clicks_1")
	s.Try("verifier run --repair").Says("serve them twice")
	s.Try("migrator phase cassandra-read --percent 100").Exits(1).Says("serve them twice")
	s.east.exec("RENAME TABLE clicks_1_old TO archive")
	equal(t, "the history in MySQL", ids(t, tracker, history), all[1:])
	s.Run("migrator status").Says("east/archive may hold events", "no longer serves east/clicks_1")
	s.Try("migrator phase cassandra").Exits(1).Says("east/archive", "mysql.tables", "mysql.ignore")
	s.Config.MySQL.Ignore = []string{"arch*"}
	s.mapTables(appendOnly(monthsMapping))

	t.Log("the tracker polls a new append-only table while reads stay on Cassandra")
	tracker = tracker.Restart()
	s.move("cassandra-read --percent 100")
	s.west.addMonth(2, 0)
	s.west.exec("DROP TABLE clicks_1; INSERT INTO clicks_2 VALUES (NULL, 'v', NOW(), 7)")
	all = append(all, "west/clicks_2/1")
	tracker.AwaitStore(history, "cassandra")
	testenv.Await(t, "the first row to be copied", func() bool { return slices.Equal(ids(t, tracker, history), all) })
	equal(t, "the share of reads", s.Status().Percent, 100)
	s.Run("migrator init")

	t.Log("a table that appears in cassandra shuts retire until it is copied")
	s.move("cassandra")
	tracker.Stop()
	s.mapTables(monthsMapping)
	s.east.addMonth(3, 1)
	s.Run("migrator status").Says("east/clicks_3", "appeared after the backfill", "Next       migrator backfill")
	s.Run("migrator backfill").Says("copied and checked east/clicks_3")
	s.Run("tracker user v").Says("east/clicks_3/1")
}

func TestWhatOnlyLooksLikeADroppedTable(t *testing.T) {
	s := newSite(t)
	s.east.addMonth(1, 1)
	s.west.addMonth(1, 1)
	s.dualWrite(monthsMapping)
	s.backfill("")
	s.Verify()
	const leave = "migrator phase cassandra --dry-run"

	t.Log("a server that has become another database")
	west := &s.Config.MySQL.Servers[1]
	right := west.DSN
	west.DSN = rig.SharedStores(t).MySQL.Servers[1].DSN
	s.mapTables(monthsMapping)
	s.Try(leave).Exits(1).Says("west", "holds none of this site's tables")
	west.DSN = right
	s.mapTables(monthsMapping)
	s.Run(leave)

	t.Log("a table that the mapping no longer fits")
	s.east.exec("ALTER TABLE clicks_1 CHANGE visitor who VARCHAR(8); INSERT INTO clicks_1 VALUES (NULL, 'v', NOW(), 7)")
	s.Try(leave).Exits(1).Says("east/clicks_1 may hold events")

	t.Log("a table that is renamed, and mapped under its new name")
	s.east.exec("ALTER TABLE clicks_1 CHANGE who visitor VARCHAR(8); RENAME TABLE clicks_1 TO taps_1")
	s.mapTables(onEast(strings.Replace(monthsMapping, "clicks_*", "taps_1", 1)))
	s.Run("migrator init")
	s.Try("migrator backfill").Exits(1).Says("east/taps_1 holds rows that were copied from east/clicks_1")
}

func TestCopyingAProposedPattern(t *testing.T) {
	s := newSite(t)
	s.east.addMonth(1, 1)
	s.east.addMonth(2, 2)
	s.west.addMonth(2, 1)
	s.east.exec("CREATE TABLE sessions (id INT PRIMARY KEY, user_id INT, created_at DATETIME)")
	servers := fmt.Sprintf("mysql:\n  ignore: [sessions]\n  servers:\n    - {name: east, dsn: %q}\n    - {name: west, dsn: %q}\n", s.east.reader(), s.west.reader())
	s.WriteFile("crossfade.yaml", []byte(servers))
	first := s.Run("migrator check").Says("name: clicks_*", "type_value: click ")
	_, proposal, _ := strings.Cut(first.Stdout, "check again:\n")
	proposal, _, _ = strings.Cut(proposal, "\n\n")
	if strings.Contains(first.Stdout, "sessions") || strings.Count(proposal, "name: ") != 1 || strings.Contains(proposal, "servers") {
		t.Fatalf("the check says:\n%s", first.Stdout)
	}

	cassandra := fmt.Sprintf("\ncassandra: {hosts: [%q], keyspace: %s}\n", s.Config.Cassandra.Hosts[0], s.Config.Cassandra.Keyspace)
	s.WriteFile("crossfade.yaml", []byte(servers+strings.Replace(proposal, "clicks_*", "clikcs_*", 1)+cassandra))
	s.Try("migrator check").Exits(1).Says("no table in the database matches")
	s.WriteFile("crossfade.yaml", []byte(servers+proposal+cassandra))
	s.Run("migrator check").Says("east/clicks_2")
	equal(t, "the totals", rig.Object[rig.Totals](s.Run("migrator copy --json")), rig.Totals{Read: 4, Written: 4})
	s.east.addMonth(3, 3)
	s.east.exec("DROP TABLE clicks_1")
	equal(t, "the totals of a new month", rig.Object[rig.Totals](s.Run("migrator copy --json")), rig.Totals{Read: 3, Written: 3})
}
