//go:build linux

package e2e

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// Requests wait in a frozen tracker's sockets. If it served them by its old phase on waking, it would acknowledge
// writes that the backfill never saw, and read a MySQL that is no longer written.
func TestFrozenTracker(t *testing.T) {
	takeTurn(t)
	f := startFleet(t, rig.SharedStores(t))
	sleeper := f.Trackers()[1]

	watcher := f.Trackers()[0]
	watcher.Freeze() // or it might remove the sleeper's lease before the status has shown it
	sleeper.Freeze()
	f.AwaitStatus("a silent tracker", func(s rig.Status) bool { return len(s.Trackers) == 2 && s.Trackers[1].State == "silent" })
	watcher.Thaw()
	f.Run("migrator phase dual-write")
	f.Backfill("")
	f.Run("verifier run --repair") // the sleeper may have stored a correction, and not yet its marker
	f.Run("migrator phase cassandra-read --percent 100")
	f.flowsFromCassandra()
	sleeper.Thaw()
	f.Settle()
	f.flowsFromCassandra()
	f.Verify()

	f.Run("migrator phase dual-write")
	sleeper.Freeze()
	f.Run("migrator phase cassandra")
	f.flowsFrom("cassandra")
	sleeper.Thaw()
	f.Settle()
	f.flowsFrom("cassandra")
	f.Finish()
}

// One site goes through all the outages, as its private servers take long to start.
// It is by far the longest test, so it does not wait for a turn.
func TestOutagesAndRoundTrip(t *testing.T) {
	t.Parallel()
	kafka := rig.SharedKafka(t)
	servers := rig.StartServers(t)
	config := servers.Stores()
	config.Kafka = kafka
	f := startFleet(t, config)

	f.Run("migrator phase dual-write")
	f.completeCassandra()
	f.loseCassandraInDualWrite(servers)
	f.goBackPastHungCassandra(servers)
	f.loseCassandraInCassandraRead(servers)
	f.restartControlServer(servers)
	f.goRoundAgain()
	f.loseMySQLInCassandra(servers)
	f.switchMySQLOff(servers)
	f.Finish()
}

func (f fleet) loseCassandraInDualWrite(servers *rig.Servers) {
	servers.Do("stop cassandra")
	f.flowsFrom("mysql")
	f.Settle()
	owed := f.AwaitStatus("debt", func(s rig.Status) bool { return s.Debt > 0 && s.Blockers.Include("debt", "cassandra") }).Debt

	// The debt must outlive the tracker that recorded it, and a new one must start without Cassandra.
	f.Trackers()[0].Kill()
	f.StartTracker("a")
	f.flowsFrom("mysql")
	f.AwaitStatus("the debt to grow", func(s rig.Status) bool { return s.Debt > owed })
	f.Refused("migrator phase cassandra-read --percent 10", "bring Cassandra back", "cassandra", "debt")
	equal(f.T, "the verdict without Cassandra", rig.Object[rig.Verdict](f.Try("verifier run --json").Exits(2)).Verdict, "incomplete")

	f.bringCassandraBack(servers, "start")
}

// bringCassandraBack lets the trackers pay the debt, and reads all from Cassandra on the evidence from before.
func (f fleet) bringCassandraBack(servers *rig.Servers, how string) {
	servers.Do(how + " cassandra")
	f.AwaitStatus("the debt to be paid", func(s rig.Status) bool { return s.Debt == 0 && len(s.Blockers) == 0 })
	f.Run("migrator phase cassandra-read --percent 100")
	f.flowsFromCassandra()
	f.Audit()
}

// A Cassandra that hangs is the hard case for the way back, as every call to it waits for its deadline.
func (f fleet) goBackPastHungCassandra(servers *rig.Servers) {
	f.T.Logf("the way back took %s with Cassandra up", f.Run("migrator phase dual-write").Took)
	f.flowsFrom("mysql")
	f.Run("migrator phase cassandra-read --percent 100")
	f.flowsFromCassandra()

	servers.Do("pause cassandra")
	f.T.Logf("the way back took %s with Cassandra hung", f.Run("migrator phase dual-write").Took)
	equal(f.T, "the phase", f.Status().Phase, "dual-write")
	f.flowsFrom("mysql")
	f.bringCassandraBack(servers, "resume")
}

func (f fleet) loseCassandraInCassandraRead(servers *rig.Servers) {
	servers.Do("kill cassandra")
	killed := time.Now()
	for _, tracker := range f.Trackers() {
		page := tracker.Page(rig.History(rig.User(0)), 1, "")
		if page.Store != "mysql" || len(page.Events) != 1 {
			f.T.Fatalf("tracker %s did not fall back to MySQL: %s", tracker.Name, page.Response)
		}
	}
	f.awaitStepDown()
	f.T.Logf("the fleet stepped down within %s of Cassandra's death", time.Since(killed))
	f.flowsFrom("mysql")

	// Only an override leads up to a dead Cassandra, and the way back from there needs none.
	f.Run("migrator phase cassandra-read --percent 0 --override cassandra,debt --reason drill")
	f.T.Logf("the way back took %s with Cassandra dead", f.Run("migrator phase dual-write").Took)
	f.flowsFrom("mysql")
	f.bringCassandraBack(servers, "start")
}

func (f fleet) restartControlServer(servers *rig.Servers) {
	before := f.History()
	servers.Do("kill mysql1")
	for _, tracker := range f.Trackers() {
		testenv.Await(f.T, "tracker "+tracker.Name+" to lose its lease", func() bool { return tracker.Get("/readyz").Code == http.StatusServiceUnavailable })
		equal(f.T, "the status of a read without a lease", tracker.Page(rig.History(rig.User(0)), 1, "").Code, http.StatusServiceUnavailable)
	}
	f.Try("migrator status").Exits(2).Says("east")

	servers.Do("start mysql1")
	f.Settle()
	f.flowsFromCassandra()
	f.standsAt("cassandra-read", 100, "migrator phase cassandra")
	equal(f.T, "the history", f.History(), before)
	f.Verify()
}

// goRoundAgain goes on to cassandra, back to mysql, and to cassandra once more.
func (f fleet) goRoundAgain() {
	f.Run("migrator phase cassandra")
	f.flowsFrom("cassandra")
	f.Refused("migrator phase mysql", "migrator backfill --reverse", "backfill", "verify")
	f.Backfill("--reverse")
	f.flowsFrom("cassandra")
	f.Refused("migrator phase mysql", "verifier run", "verify")
	f.Verify()
	f.Run("migrator phase mysql")
	f.flowsFrom("mysql")
	f.Audit()

	f.Refused("migrator phase cassandra", "migrator phase dual-write", "backfill", "verify")
	f.Run("migrator phase dual-write")
	f.completeCassandra()
	f.Run("migrator phase cassandra")
	f.flowsFrom("cassandra")
}

// A server that hangs is the hard case, as each heartbeat waits for it first.
func (f fleet) loseMySQLInCassandra(servers *rig.Servers) {
	servers.Do("pause mysql1 mysql2")
	time.Sleep(phase.LeaseTime)
	f.flowsFrom("cassandra")
	servers.Do("kill mysql1 mysql2")
	f.Trackers()[0].Restart()
	f.flowsFrom("cassandra")
	f.Settle()
	f.Try("migrator status").Exits(2).Says("east", "trackers go on")
	servers.Do("start mysql1 mysql2")
	testenv.Await(f.T, "the control server", func() bool { return f.Try("migrator status").Code == 0 })
	f.AwaitStatus("both trackers to return", func(s rig.Status) bool { return len(s.Trackers) == 2 })
}

func (f fleet) switchMySQLOff(servers *rig.Servers) {
	before := f.History()
	f.Run("migrator retire")
	f.Run("migrator retire")
	servers.Do("stop mysql1 mysql2")
	f.flowsFrom("cassandra")
	f.Trackers()[0].Restart() // its config still names MySQL
	equal(f.T, "retired", f.standsAt("cassandra", 100, "").Retired, true)

	f.Edit(func(c *rig.Config) { c.MySQL = rig.MySQL{} })
	f.Run("migrator init")
	f.RestartTrackers()
	f.flowsFrom("cassandra")
	f.Refused("migrator phase dual-write", "migrator status", "phase")
	f.Verify()
	after := f.History()
	retired := slices.IndexFunc(after, func(c rig.Change) bool { return c.Action == "retired MySQL" })
	equal(f.T, "the history up to the retirement", after[:max(retired, 0)], before)
}
