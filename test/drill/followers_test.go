//go:build linux

package drill

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// followerKinds strike where reads come from Cassandra, so that the shop's ledger sees what the follower does.
// Only mysql2 has GTIDs.
func followerKinds() []kind {
	readsCassandra := func(s stage) bool { return s.percent == 100 }
	mayGoBack := func(s stage) bool { return s.percent == 100 && s.phase != "cassandra" }
	kinds := []kind{
		{name: "follower killed", weight: 2, inject: onFollower(replaceTracker((*rig.Tracker).Kill))},
		{name: "follower frozen", weight: 2, inject: onFollower(freezeTracker)},
		{name: "follower cut off", weight: 4, inject: impairLogs(cut)},
		{name: "follower half-open", weight: 4, inject: impairLogs(halfOpen)},
		{name: "follower: MySQL restarted", costly: true, inject: interrupt("stop", "start", "mysql1", "mysql2")},
		{name: "follower: log purged", costly: true, fits: mayGoBack, inject: purgeLog, tidy: repairGap, leavesGap: true},
		{name: "follower: MySQL failover", costly: true, inject: failOver, tidy: failBack},
	}
	for i := range kinds {
		if kinds[i].fits == nil {
			kinds[i].fits = readsCassandra
		}
		kinds[i].ofFollower = true
	}
	return kinds
}

// auditShop waits until some buyers' histories agree with the shop's ledger, as the named store has them.
func (d *drill) auditShop(store string) {
	d.audits++
	d.shop.AuditSome(d.Trackers()[0], store, d.audits)
}

func (d *drill) auditAllBuyers(store string) {
	for range 3 {
		d.auditShop(store)
	}
}

// awaitFollowers waits until changes from each server are applied.
func (d *drill) awaitFollowers() {
	first := d.AwaitStatus("the followers to keep up", func(s rig.Status) bool { return len(s.Following()) == 2 }).Following()
	d.AwaitStatus("the followers to apply changes", func(s rig.Status) bool {
		now := s.Following()
		return len(now) == 2 && now[0].Changes > first[0].Changes && now[1].Changes > first[1].Changes
	})
}

// onFollower first makes the victim the tracker that follows, by stopping the other one for a moment.
func onFollower(inject injector) injector {
	return func(d *drill, f fault) func() {
		other := d.victim(f)
		other.Stop()
		d.awaitFollowers()
		d.startTracker(other.Name)
		f.victim = 0 // the oldest
		return inject(d, f)
	}
}

// impairLogs leaves all other connections to the servers alone.
func impairLogs(state link) injector {
	return func(d *drill, _ fault) func() {
		servers := []*proxy{d.proxies["mysql1"], d.proxies["mysql2"]}
		for _, p := range servers {
			testenv.Await(d.T, "a connection that reads the log", p.carriesLog)
			p.setLogs(state)
		}
		return func() {
			for _, p := range servers {
				p.setLogs(healthy)
			}
		}
	}
}

// purgeLog has mysql2 purge changes that no follower has read.
func purgeLog(d *drill, _ fault) func() {
	d.shop.Purge(false) // nothing could tell what a row held that is changed and purged within a gap
	trackers := d.Trackers()
	for _, tracker := range trackers {
		tracker.Stop()
	}
	d.shop.Flow(20)
	must(d.T, d.sql("mysql2", "FLUSH BINARY LOGS"))
	testenv.Await(d.T, "the log to be purged", func() bool { // a file stays until the server has seen its readers go
		files := d.column("mysql2", "SHOW BINARY LOGS")
		_ = d.sql("mysql2", fmt.Sprintf("PURGE BINARY LOGS TO '%s'", files[len(files)-1]))
		return len(files) == 1
	})
	return func() {
		for _, tracker := range trackers {
			d.startTracker(tracker.Name)
		}
	}
}

func repairGap(d *drill, f fault) {
	d.AwaitStatus("the gap to be named, and reads to leave Cassandra", func(s rig.Status) bool {
		return s.Percent == 0 && slices.ContainsFunc(s.Following(), func(f rig.Follower) bool {
			return f.Server == "west" && len(f.Gaps) == 1 && strings.Contains(f.Gaps[0].Reason, "purged") && strings.Contains(f.Gaps[0].Next, "verifier run --repair")
		})
	})
	d.auditShop("mysql")
	d.Try("migrator phase " + f.stage.move).Exits(1).Says("verifier run --repair")
	repaired := false
	testenv.Await(d.T, "a repair that counts as a verification", func() bool { // a shadow read that meets the gap meanwhile voids it
		result := d.Try("verifier run --repair --json")
		repaired = repaired || strings.Contains(result.Stdout, `"repaired":true`)
		return !strings.Contains(result.Stderr, "found to differ while this verification ran") && result.Exits(0).Code == 0
	})
	if !repaired {
		d.T.Fatal("the gap has left nothing to repair")
	}
	d.shop.Purge(true)
	d.returnTo(f.stage)
	d.auditShop("cassandra")
}

// failOver kills mysql2, and leads its addresses to a replica that has every commit.
func failOver(d *drill, _ fault) func() {
	d.standby = testenv.StartMySQL(d.T, "mysql2")
	d.standby.Do("kill")
	d.addresses["standby"] = fmt.Sprint("127.0.0.1:", d.standby.Port)
	must(d.T, os.RemoveAll(d.standby.Data))
	must(d.T, os.WriteFile(d.standby.Options, []byte("--server-id=3\n"), 0o600))
	must(d.T, d.sql("mysql2", fmt.Sprintf("INSTALL PLUGIN clone SONAME 'mysql_clone.so'; CLONE LOCAL DATA DIRECTORY = '%s'; UNINSTALL PLUGIN clone", d.standby.Data)))
	d.standby.Do("start")
	promote := d.replicate("mysql2", "standby")
	d.servers.Do("kill mysql2")
	return promote
}

// failBack leaves mysql2 as the other faults expect it.
func failBack(d *drill, _ fault) {
	d.servers.Do("start mysql2")
	d.replicate("standby", "mysql2")()
	d.standby.Do("kill")
	d.auditShop("cassandra")
	d.expectNoGap()
}

// replicate returns once the replica has every commit, the last of which the follower has not read.
func (d *drill) replicate(primary, replica string) (promote func()) {
	_, port, _ := strings.Cut(d.addresses[primary], ":")
	must(d.T, d.sql(replica, "CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT="+port+", SOURCE_USER='root', SOURCE_AUTO_POSITION=1; START REPLICA"))
	d.awaitFollowers()
	d.proxies["mysql2"].setLogs(cut)
	d.shop.Flow(10)
	must(d.T, d.sql(primary, "SET GLOBAL super_read_only = ON"))
	const executed = "SELECT @@gtid_executed"
	testenv.Await(d.T, "the replica to catch up", func() bool { return slices.Equal(d.column(primary, executed), d.column(replica, executed)) })
	return func() {
		must(d.T, d.sql(replica, "STOP REPLICA; RESET REPLICA ALL"))
		d.proxies["mysql2"].setLogs(healthy)
		d.proxies["mysql2"].redirect(d.addresses[replica])
		d.proxies["shop"].redirect(d.addresses[replica])
	}
}

func (d *drill) expectNoGap() {
	for _, follower := range d.Status().Followers {
		for _, gap := range follower.Gaps {
			if gap.Kind == "missed" {
				d.T.Fatalf("the follower of %s for %s has a gap: %s", follower.Server, follower.Consumer, gap.Reason)
			}
		}
	}
}

// shopPace is how often the orders on each server change.
const shopPace = 200 * time.Millisecond

// newShop connects to mysql2 through a proxy that only a failover touches.
func (d *drill) newShop(t *scoreboard, config *rig.Config) {
	shops := *config
	shops.MySQL.Servers = slices.Clone(config.MySQL.Servers)
	_, rest, _ := strings.Cut(config.MySQL.Servers[1].DSN, "(")
	direct, _, _ := strings.Cut(rest, ")")
	front := strings.Replace(direct, "127.0.0.1", "127.0.2.1", 1)
	d.proxies["shop"] = startProxy(t, front, direct)
	shops.MySQL.Servers[1].DSN = strings.Replace(config.MySQL.Servers[1].DSN, direct, front, 1)
	d.shop = rig.NewShop(t, &shops, *seed, 50)
	config.MySQL.Tables, config.MySQL.Ignore = shops.MySQL.Tables, shops.MySQL.Ignore
	d.shop.Start(shopPace)
}
