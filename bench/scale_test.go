//go:build linux

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// BenchmarkScale backfills and verifies the usual number of rows, ten times that, and ten times that with a sixth of
// them from one user.
func BenchmarkScale(b *testing.B) {
	dsns := testenv.MySQL(b)
	newOldTable(b, dsns[0], clicks(*size, 5))
	newOldTable(b, dsns[1], clicks(10**size, 5))
	run := func(name, dsn string, rows int) {
		scope(b, func(b testing.TB) {
			site := oldTableSite(b, dsn)
			for _, command := range []string{"migrator backfill", "verifier run"} {
				took, result := measure(site, command, nil)
				result.Says(fmt.Sprint(rows, " "))
				fmt.Printf("%-28s %-18s %s\n", name, command, took.describe(rows))
			}
		})
	}
	for range *rounds {
		run(fmt.Sprint(*size, " rows"), dsns[0], *size)
	}
	run(fmt.Sprint(10**size, " rows"), dsns[1], 10**size)
	execute(b, openMySQL(b, dsns[1]), "UPDATE clicks SET visitor = 'undefined' WHERE id % 6 = 0")
	run(fmt.Sprint(10**size, " rows, one huge user"), dsns[1], 10**size)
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
					if c.campaign += 1000; !yield(c) {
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
