//go:build linux

package bench

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

var (
	followRows  = flag.Int("follow-rows", 200_000, "the rows with which the table starts, in BenchmarkFollow's backlog and latency")
	backlog     = flag.Int("changes", 600_000, "the changes in each round of BenchmarkFollow's backlog")
	peerWrites  = flag.String("peer-writes", "single,partition,replicas", "the ways to write that Debezium tries, of which the fastest competes")
	cutoverRows = flag.String("cutover-rows", "600000,6000000", "the sizes of the table in BenchmarkFollow's cutover")
)

// BenchmarkFollow measures the migration of a table that keeps changing.
func BenchmarkFollow(b *testing.B) {
	b.Run("backlog", func(b *testing.B) { scope(b, followBacklog) })
	b.Run("latency", func(b *testing.B) { scope(b, followLatency) })
	b.Run("cutover", func(b *testing.B) {
		for text := range strings.SplitSeq(*cutoverRows, ",") {
			rows, err := strconv.Atoi(text)
			must(b, err)
			scope(b, func(b testing.TB) { cutOver(b, rows) })
		}
	})
}

// followedSite returns a site in dual-write on an application's table.
func followedSite(app *application) *rig.Site {
	site := newSite(app.b, 1, func(config *rig.Config) {
		config.MySQL.Servers[0].DSN, config.MySQL.Tables = app.dsn, []rig.Table{clicksTable}
	})
	site.Run("migrator phase dual-write")
	return site
}

// followedThrough returns a test of whether a site's follower has applied all changes up to a marker.
func followedThrough(site *rig.Site, app *application, marker string) func() bool {
	section := site.Config.Cassandra
	return app.appliedThrough(marker, openCassandra(site.T, section.Hosts), section.Keyspace+".events", "partition")
}

// copyAndFollow starts a tracker, and has the table copied and verified while that follows.
func copyAndFollow(site *rig.Site, app *application) *rig.Tracker {
	tracker := site.StartTracker("bench")
	site.Run("migrator backfill")
	site.Verify()
	testenv.Await(site.T, "the follower", followedThrough(site, app, app.mark()))
	return tracker
}

// checkCopy compares a site's copy with a table that has stopped changing. Cassandra's count comes first, as it is independent.
func checkCopy(site *rig.Site, app *application) {
	expectEvents(site, app.rows())
	site.Verify()
}

// followBacklog has us and Debezium work off the same stretches of the log, which are written while both are stopped.
func followBacklog(b testing.TB) {
	start, app := time.Now(), newApplication(b, *followRows)
	site, peer := followedSite(app), startDebezium(b, app)
	copyAndFollow(site, app).Stop()
	ourTurn := func(marker string) cost {
		c, _ := measure(site, serve, followedThrough(site, app, marker))
		return c
	}
	writes := tunePeer(peer, start.Add(*warmUp/2))
	ourTurn(app.mark())

	var ours, theirs []cost
	for round := range *rounds {
		marker, last := app.change(*backlog), round == *rounds-1
		turns := [2]func(){
			func() {
				ours = append(ours, ourTurn(marker))
				printTurn("Crossfade", ours[round], *backlog)
				if last {
					checkCopy(site, app)
				}
			},
			func() {
				theirs = append(theirs, peer.catchUp(writes, marker))
				printTurn("Debezium, "+writes, theirs[round], *backlog)
				if last {
					peer.check()
				}
			},
		}
		for turn := range turns {
			awaitCompactions(b, peer.cql)
			turns[(round+turn)%2]()
		}
	}
	fmt.Println("\nmedians; both copies equal the table:")
	printTurn("Crossfade", median(ours), *backlog)
	printTurn("Debezium, "+writes, median(theirs), *backlog)
	fmt.Printf("ratio %.2f\n\n", median(ours).rate(*backlog)/median(theirs).rate(*backlog))
}

// tunePeer has the peer take its snapshot, warms it until a time, and returns the way to write that is fastest then.
func tunePeer(peer *debezium, warm time.Time) (best string) {
	ways := strings.Split(*peerWrites, ",")
	peer.catchUp(ways[len(ways)-1], peer.app.mark())
	for first := true; first || time.Now().Before(warm); first = false {
		for _, writes := range ways {
			peer.catchUp(writes, peer.app.change(*backlog/20))
		}
	}
	var least time.Duration
	for _, writes := range ways {
		changes := *backlog / 4
		trial := peer.catchUp(writes, peer.app.change(changes))
		printTurn("trial of "+writes, trial, changes)
		if best == "" || trial.took < least {
			best, least = writes, trial.took
		}
	}
	return best
}

func printTurn(who string, c cost, changes int) {
	fmt.Printf("%-20s %s\n", who, strings.ReplaceAll(c.describe(changes), "event", "change"))
}

// cutOver times each step from dual-write to cassandra, with a tracker serving and the application running throughout.
func cutOver(b testing.TB, rows int) {
	app := newApplication(b, rows)
	stop, site := app.run(), followedSite(app)
	tracker := site.StartTracker("bench")
	for _, step := range []string{"migrator backfill", "verifier run", "migrator phase cassandra-read --percent 100", "verifier run --changes", "migrator phase cassandra"} {
		c, _ := measure(site, step, nil)
		fmt.Printf("%8d rows  %-44s %6.1f s %5d MiB\n", rows, step, c.took.Seconds(), c.peakMiB)
	}
	rate := stop()
	testenv.Await(b, "the follower", followedThrough(site, app, app.mark()))
	expectRows(b, openCassandra(b, site.Config.Cassandra.Hosts), site.Config.Cassandra.Keyspace+".events", "partition", app.rows())
	fmt.Printf("%8d rows  the application made %.0f changes/s, and the tracker peaked at %d MiB\n", rows, rate, peakMiB(tracker.Pid()))
}
