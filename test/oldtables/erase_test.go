//go:build linux

package oldtables

import (
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/test/rig"
)

func TestAnErasureHidesOldRowsAndGivesTheirStatements(t *testing.T) {
	s := newSite(t)
	const awkward = `v1' OR '\é`
	s.east.addClicks(100) // v1 and v6 have the campaign 101
	s.east.exec("UPDATE clicks SET visitor = ? WHERE visitor = 'v2'", awkward)
	s.east.exec("UPDATE clicks SET visitor = 'V1' WHERE visitor = 'v3'")
	s.east.exec("UPDATE clicks SET created_at = '0000-00-00' WHERE id = 11")
	s.east.exec("UPDATE clicks SET created_at = NOW() + INTERVAL 5 HOUR WHERE id = 21")
	s.east.exec("UPDATE clicks SET campaign_id = 200 WHERE id = 21")
	s.Config.Rollups = []rig.Rollup{{Name: "clicks", Index: "campaign_id"}}
	s.mapTables(onEast(clicksMapping))
	s.Run("migrator init")
	own := s.Ledger.New("v1", time.Now().Add(-time.Hour))
	own.Attributes.CampaignID = 101
	s.Import(own)
	tracker := s.StartTracker("a")
	awaitCount(t, tracker, "clicks", 101, 19)
	awaitCount(t, tracker, "clicks", 102, 20)

	s.Run("tracker disclose v1").Says(`{"place":"old table east/clicks","event":{`, `"rows_that_are_not_events":1`, `{"place":"mysql","event":{`)
	s.WriteFile("users.txt", []byte("v1\n\""+awkward+"\"\n"))
	s.Run("tracker erase --file users.txt --statements delete.sql --wait 2m").Says("is done", "old table east/clicks", "delete.sql")
	equal(t, "the history", len(ids(t, tracker, rig.History("v1"))), 0)
	equal(t, "the rows of our own", s.east.count("SELECT COUNT(*) FROM crossfade_events")+s.west.count("SELECT COUNT(*) FROM crossfade_events"), 0)
	equal(t, "the cells that name a user", s.east.count("SELECT COUNT(*) FROM crossfade_cells WHERE family LIKE 'erasure%' AND LOCATE('\"v1', value)"), 0)
	awaitCount(t, tracker, "clicks", 101, 10)
	awaitCount(t, tracker, "clicks", 102, 10)

	equal(t, "the hidden rows", strings.Count(s.Run("tracker disclose v1").Stdout, `"erased":true`), 9)

	s.east.exec(s.Run("cat delete.sql").Says("='v1'").Stdout)
	equal(t, "the rows that are left", s.east.count("SELECT COUNT(*) FROM clicks"), 80)
	s.Try("tracker erase v1 --dry-run").Exits(1)
	equal(t, "what is held", s.Run("tracker disclose v1").Stdout, "")
}
