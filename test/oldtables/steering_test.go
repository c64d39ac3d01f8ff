//go:build linux

package oldtables

import (
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestAKillWhilePlanningAndABackfillInParts(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(100)
	s.west.addClicks(200)
	s.addOrders(40)
	s.dualWrite(clicksMapping, ordersMapping)

	// The worker waits for this row's lock when it saves its plan.
	lock := s.east.begin("INSERT INTO crossfade_cells (family, row_key, field, value) VALUES ('jobs', '', 'backfill', '')")
	planner := s.Start("migrator backfill")
	testenv.Await(t, "the plan to be on its way", func() bool {
		return s.east.count("SELECT COUNT(*) FROM performance_schema.data_locks WHERE object_schema = DATABASE() AND lock_status = 'WAITING'") > 0
	})
	planner.Kill()
	must(t, lock.Rollback())

	s.Try("migrator backfill --servers north").Exits(2).Says("north", "east west")
	s.Try("migrator backfill --tables click").Exits(2).Says("clicks orders")
	s.Try("migrator backfill --servers east --tables orders").Exits(2).Says("no table")
	s.Run("migrator backfill --servers east").Says("100 read", "not the whole job")
	equal(t, "the totals so far", s.backfill("--tables orders"), rig.Totals{Read: 140, Written: 140})
	s.Refused("migrator phase cassandra-read --percent 10", "migrator backfill", "backfill", "verify")
	equal(t, "the totals", s.backfill(""), rig.Totals{Read: 340, Written: 340})
	equal(t, "the rows checked", s.Verify().Checked, 340)
}

func TestPausingThrottlingAndYielding(t *testing.T) {
	const rows = 4000
	s := newSite(t)
	s.east.addClicks(rows)
	s.dualWrite(onEast(clicksMapping))

	yielder := s.Start("migrator backfill --max-latency 1ns")
	yielder.AwaitOutput("over --max-latency 1ns")
	equal(t, "the rows read while yielding", s.awaitJob("status to say why", func(j job) bool { return strings.Contains(j.Waiting, "a read of mysql took") }).Read, 0)
	yielder.Kill()

	// At this rate the first range is the last for minutes.
	worker := s.Start("migrator backfill --json --rate 1 --workers 1")
	s.awaitJob("the first rows", func(j job) bool { return j.Read > 0 })
	s.Run("migrator throttle --pause --rate 1000000").Says("paused")
	worker.AwaitOutput("waiting: jobs are paused")
	paused := s.awaitJob("status to show the pause", func(j job) bool { return strings.Contains(j.Waiting, "paused") })
	if paused.Read > rows/2 || worker.Ended() {
		t.Fatalf("neither the rate nor the pause held the job back: %+v", paused)
	}
	s.Run("migrator throttle --resume").Says("limited to 1000000")
	equal(t, "the totals", rig.Object[rig.Totals](worker.Wait().Exits(0)), rig.Totals{Read: rows, Written: rows})
}
