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

func TestFollowing(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(300)
	s.dualWrite(onEast(clicksMapping))
	tracker := s.StartTracker("a")
	s.backfill("")
	s.Verify()
	var follower *rig.Process
	isCopied := func() bool {
		if follower.Ended() {
			t.Fatalf("the follower has ended: %s", follower.Wait().Stderr)
		}
		return s.Try("verifier user late").Code == 0
	}

	s.east.exec(insertClick)
	s.Refused("migrator phase cassandra-read --percent 100", "migrator backfill --follow", "tables")
	follower = s.Start("migrator backfill --follow")
	s.AwaitStatus("the follower to open the gate", func(status rig.Status) bool { return len(status.Blockers) == 0 })
	s.move("cassandra-read --percent 100")
	s.east.exec(insertClick)
	testenv.Await(t, "the follower to copy a row", isCopied)
	tracker.AwaitStore(rig.History("late"), "cassandra")
	equal(t, "the late clicks", ids(t, tracker, rig.History("late")), []string{"east/clicks/301", "east/clicks/302"})
	s.Refused("migrator phase cassandra", "verifier run --repair", "tables")

	follower.Kill()
	s.east.exec(insertClick)
	s.AwaitStatus("reads to go back to MySQL", func(status rig.Status) bool { return status.Percent == 0 })
	if !slices.ContainsFunc(s.History(), func(c rig.Change) bool { return strings.Contains(c.Reason, "no follower is keeping up") }) {
		t.Fatalf("the history does not say why: %+v", s.History())
	}
	tracker.AwaitStore(rig.History("late"), "mysql") // the tracker learns of the change with its next heartbeat
	equal(t, "the late clicks", len(ids(t, tracker, rig.History("late"))), 3)

	follower = s.Start("migrator backfill --follow")
	testenv.Await(t, "a new follower to catch up", isCopied)
	s.Verify()
	s.move("cassandra")
	follower.Wait().Exits(0)

	s.east.exec(insertClick)
	s.Try("migrator retire").Exits(1).Says("east/clicks", "may have changed")
	// What the refusal advises must rescue the row.
	tracker.Stop()
	s.backfill("--reverse")
	s.Verify()
	equal(t, "the findings", s.findings("--repair", 0), []string{"east/clicks/304 missing in cassandra: repaired"})
	s.move("cassandra")
	s.Run("migrator retire")
	s.Run("tracker user late").Says("east/clicks/304")
}

func TestAnIDThatCommitsAfterAHigherOne(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(1)
	s.dualWrite(onEast(clicksMapping))
	second := s.east.begin(insertClick)
	s.east.exec(insertClick)
	equal(t, "the totals", s.backfill(""), rig.Totals{Read: 2, Written: 2})
	s.Verify()
	must(t, second.Commit())

	s.Refused("migrator phase cassandra-read --percent 10", "migrator backfill --follow", "tables")
	s.Try("verifier user late").Exits(1).Says("MISSING", "east/clicks/2")
	s.Start("migrator backfill --follow")
	s.AwaitStatus("the gate to open", func(status rig.Status) bool { return len(status.Blockers) == 0 })
	s.Run("verifier user late").Says("2 rows, of which 0 differ")
}

func TestATableThatCannotBeFollowed(t *testing.T) {
	s := newSite(t)
	s.east.exec("CREATE TABLE visits (code CHAR(4) PRIMARY KEY, visitor CHAR(4), at DATETIME); INSERT INTO visits VALUES ('b', 'v', NOW())")
	s.dualWrite(onEast("{name: visits, user_id: visitor, time: at}"))
	s.backfill("")
	s.Verify()
	s.east.exec("INSERT INTO visits VALUES ('a', 'v', NOW())")
	follower := s.Start("migrator backfill --follow")
	follower.AwaitOutput("no auto-increment column")
	s.Refused("migrator phase cassandra-read --percent 10", "migrator backfill --follow", "tables")
	equal(t, "the totals of a plain backfill", s.backfill(""), rig.Totals{Read: 2, Written: 2})
	s.move("cassandra-read --percent 10")
}
