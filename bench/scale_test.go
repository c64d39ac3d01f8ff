//go:build linux

package bench

import (
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// BenchmarkScale backfills and verifies the usual number of rows, twice that with five sixths of them from one user,
// and ten times that. Each command starts once Cassandra has no compactions left.
func BenchmarkScale(b *testing.B) {
	session := openCassandra(b, testenv.Cassandra(b))
	scope(b, func(b testing.TB) { warmCassandra(b, newTopic(b, clicks(*size, 1), "")) })
	run := func(name string, rows, times int, list iter.Seq[click]) {
		scope(b, func(b testing.TB) {
			dsn := testenv.MySQL(b)[0]
			newOldTable(b, dsn, list)
			for range times {
				scope(b, func(b testing.TB) {
					site := oldTableSite(b, dsn)
					for _, command := range []string{"migrator backfill", "verifier run"} {
						awaitCompactions(b, session)
						took, result := measure(site, command, nil)
						result.Says(fmt.Sprint(rows, " "))
						fmt.Printf("%-28s %-18s %s\n", name, command, took.describe(rows))
					}
					fmt.Printf("%-28s %.0f bytes an event are flushed to Cassandra's disk\n", name, diskBytes(b, session, site.Config.Cassandra.Keyspace)/float64(rows))
				})
			}
		})
	}
	run(fmt.Sprint(*size, " rows"), *size, *rounds, clicks(*size, 5))
	run(fmt.Sprint(2**size, " rows, one huge user"), 2**size, 1, func(yield func(click) bool) {
		n := 0
		for c := range clicks(2**size, 5) {
			n++
			if n%6 != 0 {
				c.user = "undefined"
			}
			if !yield(c) {
				return
			}
		}
	})
	run(fmt.Sprint(10**size, " rows"), 10**size, 1, clicks(10**size, 5))
}

func diskBytes(b testing.TB, session *gocql.Session, keyspace string) float64 {
	var mebibytes int64
	must(b, session.Query("SELECT sum(mebibytes) FROM system_views.disk_usage WHERE keyspace_name = ?", keyspace).Scan(&mebibytes))
	return float64(mebibytes << 20)
}

func awaitCompactions(b testing.TB, session *gocql.Session) {
	for quiet := 0; quiet < 2; quiet++ {
		var tasks int
		must(b, session.Query("SELECT count(*) FROM system_views.sstable_tasks").Scan(&tasks))
		if tasks > 0 {
			quiet = -1
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// BenchmarkBacklog has one tracker work off a backlog, of ten million events at the usual size.
func BenchmarkBacklog(b *testing.B) {
	scope(b, func(b testing.TB) {
		events := *size * 50 / 3
		topic := newTopic(b, clicks(events, 6), "")
		site := newSite(b, 0, func(config *rig.Config) { config.Kafka = topic })
		fmt.Printf("a backlog of %d events: %s\n", events, consume(site, events).describe(events))
	})
}

// BenchmarkMigration moves two servers' different tables, whose ids collide and which hold five million rows at the
// usual size, under traffic and with two workers, of which one is killed midway.
func BenchmarkMigration(b *testing.B) {
	scope(b, func(b testing.TB) {
		half := *size * 25 / 6
		site := rig.NewSite(b, rig.SharedStores(b))
		east, west := site.Config.MySQL.Servers[0], site.Config.MySQL.Servers[1]
		// The traffic's ledger would take old rows in its campaigns for strays.
		for i, server := range []rig.Server{east, west} {
			newOldTable(b, server.DSN, func(yield func(click) bool) {
				for c := range clicks(half, uint64(7+i)) {
					c.campaign += 1000
					if !yield(c) {
						return
					}
				}
			})
		}
		execute(b, openMySQL(b, west.DSN), "ALTER TABLE clicks RENAME conversions, RENAME COLUMN visitor TO customer, RENAME COLUMN device TO kind")
		site.Edit(func(config *rig.Config) {
			config.Kafka, config.MySQL.Tables = rig.SharedKafka(b), []rig.Table{clicksTable, {Name: "conversions", UserID: "customer", Time: "created_at", Type: "kind"}}
			config.MySQL.Tables[0].Servers, config.MySQL.Tables[1].Servers = []string{east.Name}, []string{west.Name}
		})
		site.Run("migrator init")
		site.StartTracker("a")
		traffic := site.StartTraffic()
		site.Run("migrator phase dual-write")

		start, survivor, victim := time.Now(), site.Start("migrator backfill"), site.Start("migrator backfill")
		site.AwaitStatus("half of the backfill", func(status rig.Status) bool {
			time.Sleep(time.Second)
			return survivor.Ended() || (len(status.Jobs) > 0 && status.Jobs[0].Read > half)
		})
		if victim.Ended() {
			b.Fatal("the backfill was over before a worker could be killed: use more events")
		}
		victim.Kill()
		fmt.Printf("backfill, one of two workers killed: %s after %s\n", firstLine(survivor.Wait().Exits(0).Stdout), time.Since(start).Round(time.Second))
		verdict := site.Run("verifier run")
		fmt.Printf("verifier: %s after %s\n", strings.Join(strings.Split(verdict.Stdout, "\n")[:2], "; "), verdict.Took.Round(time.Second))
		site.Run("migrator phase cassandra")
		traffic.Flow()
		fmt.Printf("in cassandra; %d events were acknowledged meanwhile, and no read missed one\n", site.Ledger.Acknowledged())
	})
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
