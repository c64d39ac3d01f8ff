//go:build linux

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// The limits on errors and latency are out of the way, as a busy test machine would pass them.
const migratorRun = "migrator run --steps 10,100 --max-p99 1m --max-error-percent 100 "

func TestAutopilot(t *testing.T) {
	takeTurn(t)
	f := startFleet(t, rig.SharedStores(t))
	f.resumeAfterKills()
	f.stepBackOnMismatch()
	f.Run(migratorRun + "--soak 1s --finish")
	f.standsAt("cassandra", 100, "migrator retire")
	f.flowsFrom("cassandra")
	f.Finish()
}

func (f fleet) resumeAfterKills() {
	for _, moment := range []string{"now in dual-write", "watching cassandra-read 10%"} {
		run := f.Start(migratorRun + "--soak 1h")
		run.AwaitOutput(moment)
		run.Kill()
		f.Flow()
	}
	f.standsAt("cassandra-read", 10, "migrator phase cassandra-read --percent 50")
	status := rig.Object[rig.Status](f.Run(migratorRun + "--soak 1s --json"))
	equal(f.T, "the next command after a run without --finish", status.Next, "migrator phase cassandra")
	f.standsAt("cassandra-read", 100, "migrator phase cassandra")
	equal(f.T, "the number of backfills", len(f.changes("backfilled")), 1)
	equal(f.T, "the number of verifications", len(f.changes("verified")), 1)
	f.flowsFromCassandra()
}

func (f fleet) stepBackOnMismatch() {
	// The reader leaves this user alone: it is meant to be read wrongly.
	lost := f.Ledger.New("unlucky", time.Now().Add(-time.Hour))
	f.Import(lost)
	f.Config.Cassandra.LoseNewest(f.T, lost.UserID)

	run := f.Start(migratorRun + "--soak 1h --json")
	testenv.Await(f.T, "the run to step back", func() bool {
		f.Trackers()[0].Page(lost.List(""), 1, "")
		return run.Ended()
	})
	if stopped := rig.Object[rig.Failure](run.Wait().Exits(1)); !strings.Contains(stopped.Error, "shadow reads differed") || stopped.Next != "migrator mismatches" {
		f.T.Fatalf("the run stopped for another reason: %+v", stopped)
	}
	if move := f.lastMove(); move.Phase != "dual-write" || !strings.Contains(move.Reason, "shadow reads differed") {
		f.T.Fatalf("the history ends with %+v", move)
	}
	f.flowsFrom("mysql")
	f.Refused("migrator phase cassandra-read --percent 10", "verifier run --repair", "verify")

	type row struct{ ID, MySQL, Cassandra string }
	type mismatch struct {
		Value string
		Rows  []row
	}
	var mismatches []mismatch
	testenv.Await(f.T, "the mismatch to be saved", func() bool {
		mismatches = rig.Object[struct {
			Mismatches []mismatch `json:"mismatches"`
		}](f.Run("migrator mismatches --json")).Mismatches
		return len(mismatches) > 0
	})
	equal(f.T, "the mismatches", mismatches, []mismatch{{lost.UserID, []row{{ID: lost.ID, MySQL: strings.TrimSpace(f.Run("tracker user unlucky --json").Stdout)}}}})
	f.Run("migrator mismatches").Says(lost.ID, "(missing)", "next: verifier run --repair")

	verdict := rig.Object[rig.Verdict](f.Try("verifier run --json").Exits(1).Says(lost.ID))
	equal(f.T, "the verdict", verdict, rig.Verdict{Verdict: "differs", Checked: verdict.Checked, Missing: 1})
	f.Refused("migrator phase cassandra-read --percent 10", "verifier run --repair", "verify")
	verdict = rig.Object[rig.Verdict](f.Run("verifier run --repair --json"))
	equal(f.T, "the verdict of the repair", verdict, rig.Verdict{Verdict: "equal", Checked: verdict.Checked, Missing: 1, Repaired: 1})
}

func TestGates(t *testing.T) {
	takeTurn(t)
	f := startFleet(t, rig.SharedStores(t))
	f.dryRun()
	f.Run("migrator phase dual-write")
	f.Backfill("")
	f.overrideVerification()
	f.Verify()
	f.readOnOneTracker()
	f.recreateKeyspace()
	f.Finish()
}

func (f fleet) dryRun() {
	type move struct {
		Steps  []string `json:"steps"`
		DryRun bool     `json:"dry_run"`
	}
	before := f.History()
	equal(f.T, "the dry run", rig.Object[move](f.Run("migrator phase dual-write --dry-run --json")), move{[]string{"dual-write"}, true})
	f.Refused("migrator phase cassandra --dry-run", "migrator phase dual-write", "backfill", "verify")
	f.standsAt("mysql", 0, "migrator phase dual-write")
	equal(f.T, "the history after dry runs", f.History(), before)
}

func (f fleet) overrideVerification() {
	const move = "migrator phase cassandra-read --percent 50 "
	f.Try(move + "--override verify").Exits(2).Says("--reason")
	f.Try(move + "--override trackers --reason hurry").Exits(2).Says("not a gate that can be overridden")
	f.Refused(move+"--override backfill --reason 'the wrong gate'", "verifier run", "verify")

	f.Run(move + "--override verify --reason 'compared by other means'")
	last := f.lastMove()
	equal(f.T, "the move in the history", last, rig.Change{
		Actor: last.Actor, Action: "moved from cassandra-read 0% to cassandra-read 50%", Phase: "cassandra-read 50%",
		Evidence: last.Evidence, Override: []string{"verify"}, Reason: "compared by other means",
	})
	f.Run("migrator history").Says("overrode: [verify]", "reason: compared by other means")
	testenv.Await(f.T, "reads from both stores", func() bool { return len(f.Flow()) == 2 })
	f.Refused("migrator phase cassandra-read --percent 100", "verifier run", "verify") // an override holds for one move
	f.Run("migrator phase dual-write")
}

func (f fleet) readOnOneTracker() {
	f.Refused("migrator phase cassandra-read --instances nobody --dry-run", "migrator status", "instances")
	f.Run("migrator phase cassandra-read --instances b")
	f.Flow()
	for n := range rig.Users {
		f.Trackers()[1].AwaitStore(rig.History(rig.User(n)), "cassandra")
		if page := f.Trackers()[0].Page(rig.History(rig.User(n)), 1, ""); page.Store == "cassandra" {
			f.T.Fatal("tracker a reads from Cassandra, but only b was named")
		}
	}
	f.Run("migrator phase cassandra-read")
	f.flowsFromCassandra()
}

// recreateKeyspace drops the keyspace while all reads go to it.
func (f fleet) recreateKeyspace() {
	f.Config.Cassandra.DropKeyspace(f.T)
	f.awaitStepDown()
	f.flowsFrom("mysql")
	f.Refused("migrator phase cassandra-read", "migrator init", "cassandra", "debt")

	f.Run("migrator init").Says("was recreated", "voids Cassandra's backfill")
	if evidence := f.standsAt("dual-write", 0, "migrator backfill").Cassandra; !evidence.Backfilled.IsZero() || !evidence.Verified.IsZero() {
		f.T.Fatalf("the empty keyspace has the evidence %+v", evidence)
	}
	f.Refused("migrator phase cassandra-read", "migrator backfill", "backfill", "verify")
	f.completeCassandra()
	f.Run("migrator phase cassandra")
	f.flowsFrom("cassandra")
}
