//go:build linux

package oldtables

import (
	"slices"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

const insertClick = "INSERT INTO clicks (visitor, created_at) VALUES ('late', NOW())"

// awaitCopied waits until a user's rows are the same in both stores.
func (s site) awaitCopied(user string) {
	s.T.Helper()
	testenv.Await(s.T, "the changes to "+user+" to be copied", func() bool { return s.Try("verifier user "+user).Code == 0 })
}

func (s site) awaitOpenGates() {
	s.T.Helper()
	s.AwaitStatus("the gates to open", func(status rig.Status) bool { return len(status.Blockers) == 0 })
}

func (s site) historyHas(text string) bool {
	return slices.ContainsFunc(s.History(), func(c rig.Change) bool { return strings.Contains(c.Action+c.Reason, text) })
}

func TestPollingAnAppendOnlyTable(t *testing.T) {
	s := newSiteWithoutLog(t)
	s.east.addClicks(300)
	s.dualWrite(onEast(appendOnly(clicksMapping)))
	s.backfill("")
	s.Verify()

	s.east.exec(insertClick)
	s.Refused("migrator phase cassandra-read --percent 100", "migrator backfill --follow", "tables")
	follower := s.Start("migrator backfill --follow")
	s.awaitOpenGates()
	s.awaitCopied("late")

	t.Log("the verdict stays valid, and following goes on in the next epoch")
	s.east.exec(insertClick)
	s.move("cassandra")
	s.east.exec(insertClick)
	testenv.Await(t, "the row", func() bool { return strings.Contains(s.Run("tracker user late").Stdout, "east/clicks/303") })
	s.Try("migrator retire").Exits(1).Says("an append-only table", "--quiet-for")

	s.east.exec(insertClick)
	s.Run("migrator retire --quiet-for 0")
	s.Run("tracker user late").Says("east/clicks/304")
	follower.Wait().Exits(0)
}

func TestWithoutTheLogAChangeTakesReadsBack(t *testing.T) {
	s := newSiteWithoutLog(t)
	s.east.addClicks(30)
	s.dualWrite(onEast(clicksMapping))
	s.backfill("")
	s.Verify()
	s.move("cassandra-read --percent 100")
	tracker := s.StartTracker("a")
	s.Start("migrator backfill --follow").AwaitOutput("east/clicks cannot be followed, as east has binlog: off")

	s.east.exec("UPDATE clicks SET device = 'refunded' WHERE id = 1")
	s.AwaitStatus("reads to go back to MySQL", func(status rig.Status) bool { return status.Percent == 0 })
	if !s.historyHas("east/clicks changed, and east has binlog: off") {
		t.Fatalf("the history does not say why: %+v", s.History())
	}
	tracker.AwaitStore(rig.History("v1"), "mysql")
	tracker.Stop()

	const move = "migrator phase cassandra --dry-run"
	s.backfill("")
	s.Try(move).Exits(1).Says("remove binlog: off", "append_only", "stop the application", "verifier run --repair")
	s.Run("verifier run --repair")
	s.Run(move)
}

func TestAnIDThatCommitsAfterAHigherOne(t *testing.T) {
	s := newSiteWithoutLog(t)
	s.east.addClicks(1)
	s.dualWrite(onEast(appendOnly(clicksMapping)))
	second := s.east.begin(insertClick)
	s.east.exec(insertClick)
	equal(t, "the totals", s.backfill(""), rig.Totals{Read: 2, Written: 2})
	s.Verify()
	must(t, second.Commit())

	s.Refused("migrator phase cassandra-read --percent 10", "migrator backfill --follow", "tables")
	s.Try("verifier user late").Exits(1).Says("MISSING", "east/clicks/2")
	s.Start("migrator backfill --follow")
	s.awaitOpenGates()
	s.Run("verifier user late").Says("2 rows, of which 0 differ")
}

func TestAppendOnlyTablesThatPollingCannotFollow(t *testing.T) {
	s := newSiteWithoutLog(t)
	s.east.addClicks(3)
	s.east.exec("CREATE TABLE visits (code CHAR(4) PRIMARY KEY, visitor CHAR(4), at DATETIME); INSERT INTO visits VALUES ('b', 'v', NOW())")
	s.dualWrite(onEast(appendOnly("{name: visits, user_id: visitor, time: at}")), onEast(appendOnly(clicksMapping)))
	s.backfill("")
	s.Verify()
	s.east.exec("INSERT INTO visits VALUES ('a', 'v', NOW()); ALTER TABLE clicks ADD region VARCHAR(8) DEFAULT 'eu'")
	follower := s.Start("migrator backfill --follow")
	follower.AwaitOutput("no auto-increment column")
	follower.AwaitOutput("the table was altered")
	follower.Kill()
	const move = "migrator phase cassandra-read --percent 10 --dry-run"
	equal(t, "the totals of a plain backfill", s.backfill(""), rig.Totals{Read: 5, Written: 5})
	s.Try(move).Exits(1).Says("east/visits changed", "east/clicks changed", "verifier run --repair")
	testenv.Await(t, "the repair", func() bool { return s.Try("verifier run --repair").Code == 0 })
	s.Run(move)
}
