//go:build linux

package oldtables

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestCopyWithSelectOnly(t *testing.T) {
	const rows = 2000
	s := newSite(t)
	s.east.exec("CREATE TABLE views (page INT, at DATETIME, visitor VARCHAR(8), campaign_id INT, note TEXT, PRIMARY KEY (visitor, at, page))")
	// The note makes each body long enough for a cell, of which Cassandra tells when it was written.
	s.east.fill("views", rows, "n, '2025-01-01' + INTERVAL n DIV 100 HOUR, CONCAT(IF(n % 2, 'A', 'b'), n % 20), n % 4, REPEAT('x', 600)")
	s.Config.MySQL.Servers = []rig.Server{{Name: "east", DSN: s.east.reader()}}
	s.mapTables("{name: views, user_id: visitor, time: at}")
	session := s.Config.Cassandra.Connect(s.T)
	writtenBefore := func(limit time.Time) (rows int) {
		iter := session.Query("SELECT WRITETIME(body) FROM " + s.Config.Cassandra.Keyspace + ".events").Iter()
		for written := int64(0); iter.Scan(&written); {
			if written < limit.UnixMicro() {
				rows++
			}
		}
		_ = iter.Close() // the table may not exist yet
		return rows
	}

	slow := s.Start("migrator copy --workers 1 --rate 250")
	testenv.Await(t, "a few ranges to be copied", func() bool { return slow.Ended() || writtenBefore(time.Now()) > rows/4 })
	if slow.Ended() {
		t.Fatalf("the copy ended early: %s", slow.Wait().Stderr)
	}
	s.Try("migrator copy").Exits(2).Says("another copy is running")
	slow.Kill()
	killed := time.Now()
	equal(t, "the totals", rig.Object[rig.Totals](s.Run("migrator copy --json").Says(`"verdict":"equal"`)), rig.Totals{Read: rows, Written: rows})
	if writtenBefore(killed) == 0 {
		t.Fatal("the copy began again, and did not resume")
	}

	s.east.exec("UPDATE views SET campaign_id = 9 WHERE page = 1; INSERT INTO views VALUES (0, '0000-00-00', 'A1', 9, '')")
	s.Try("migrator copy").Exits(1).Says("is not on the calendar", "1 rows cannot be events")
	s.east.exec("DELETE FROM views WHERE page = 0")
	s.Run("migrator copy").Says("equal", "next: ")
	equal(t, "the tables in MySQL", s.east.count("SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE()"), 1)

	other := s
	other.Site = rig.NewSite(t, s.Config)
	other.Edit(func(c *rig.Config) { c.MySQL = rig.MySQL{} })
	other.Run("migrator init")
	tracker := other.StartTracker("a")
	equal(t, "a history", len(ids(t, tracker, rig.History("A1"))), rows/20)
	equal(t, "the changed row", ids(t, tracker, rig.List{Index: "campaign_id", Value: "9"}), []string{"east/views/A1/2025-01-01T00:00:00Z/1"})
	equal(t, "the lookup that it left", len(ids(t, tracker, rig.List{Index: "campaign_id", Value: "1"})), rows/4-1)

	// A copy into a keyspace that is in use leaves the site's own events alone.
	other.Import(other.Ledger.New("A1", time.Now().Add(-time.Hour)))
	s.east.exec("INSERT INTO views VALUES (0, '2025-02-01', 'A1', 9, '')")
	s.Run("migrator copy")
	equal(t, "the history", len(ids(t, tracker, rig.History("A1"))), rows/20+2)

	s.Config.Cassandra.Keyspace += "_typo"
	s.mapTables("{name: views, user_id: visitor, time: at}")
	s.Try("migrator copy").Exits(1).Says("crossfade-copy.db", "--state")
}
