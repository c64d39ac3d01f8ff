//go:build linux

package bench

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

var (
	jobs   = flag.String("jobs", "ingest,dual,backfill", "the jobs of BenchmarkSpark; backfill includes verify")
	limits = flag.Int("limits", len(batchLimits), "how many of the batch limits BenchmarkSpark goes through")
	alone  = flag.Bool("alone", false, "leave Spark's turns out of BenchmarkSpark")
)

// batchLimit is Cassandra's warning size, which our batches fill, and the setting that keeps Spark's within it.
type batchLimit struct{ warnKiB, sparkBytes int }

var batchLimits = []batchLimit{{5, 4000}, {40, 30_000}}

// contest is the same events in a topic and in an old table, and what each rival took for them.
type contest struct {
	topic      rig.Kafka
	dsn        string
	spark      *spark
	ours, peer map[string][]cost
	order      []string
}

// BenchmarkSpark alternates us and Spark on the same events, indexes and consistency.
func BenchmarkSpark(b *testing.B) {
	c := &contest{dsn: testenv.MySQL(b)[0], topic: newTopic(b, clicks(*size, 1), ""), ours: map[string][]cost{}, peer: map[string][]cost{}}
	newOldTable(b, c.dsn, clicks(*size, 1))
	c.spark = startSpark(b, c.dsn)
	defer c.spark.ask("warn %d", batchLimits[0].warnKiB)
	warmCassandra(b, c.topic)
	for _, limit := range batchLimits[:*limits] {
		c.spark.ask("warn %d", limit.warnKiB)
		for job := range strings.SplitSeq(*jobs, ",") {
			for round := range *rounds + 1 {
				record := func(results map[string][]cost, who string) func(string, cost) {
					return func(job string, took cost) {
						name := fmt.Sprintf("%s, %d KiB", job, limit.warnKiB)
						results[name] = append(results[name], took)
						if !slices.Contains(c.order, name) {
							c.order = append(c.order, name)
						}
						fmt.Printf("%-18s %-10s %s\n", name, who, took.describe(*size))
					}
				}
				// Spark gets one more turn at each job's first limit: its first run, which is reported apart.
				if first := round == 0; !*alone && (!first || limit == batchLimits[0]) {
					c.peerTurn(job, limit, record(c.peer, "Spark"))
				}
				if round > 0 {
					scope(b, func(b testing.TB) { c.ourTurn(b, job, record(c.ours, "Crossfade")) })
				}
			}
		}
	}
	c.print()
}

func (c *contest) peerTurn(job string, limit batchLimit, record func(string, cost)) {
	source := c.topic.Topics[0]
	if job == "backfill" {
		source = clicksTable.Name
	}
	record(job, c.spark.ask("%s %s %d %d", job, source, *size, limit.sparkBytes))
	if job == "backfill" {
		record("verify", c.spark.ask("verify %s %d 0", source, *size))
	}
	c.spark.checkAndEmpty(*size, job == "dual")
}

func (c *contest) ourTurn(b testing.TB, job string, record func(string, cost)) {
	var site *rig.Site
	switch job {
	case "ingest":
		site = newSite(b, 0, func(config *rig.Config) { config.Kafka = c.topic })
		record(job, consume(site, *size))
	case "dual":
		site = newSite(b, 1, func(config *rig.Config) { config.Kafka = c.topic })
		site.Run("migrator phase cassandra-read --percent 0") // where a write needs both stores, as Spark's does
		record(job, consume(site, *size))
		expectMySQLRows(b, openMySQL(b, site.Config.MySQL.Servers[0].DSN), "crossfade_events", *size)
	default:
		site = oldTableSite(b, c.dsn)
		for _, step := range [][2]string{{"backfill", "migrator backfill"}, {"verify", "verifier run"}} {
			took, _ := measure(site, step[1], nil)
			record(step[0], took)
		}
	}
	expectEvents(site, *size)
}

// oldTableSite returns a site in dual-write on the databases that hold a table of clicks. It leaves those as it found them.
func oldTableSite(b testing.TB, dsns ...string) *rig.Site {
	for _, dsn := range dsns {
		db := openMySQL(b, dsn)
		b.Cleanup(func() {
			execute(b, db, "DROP VIEW crossfade_latest")
			execute(b, db, "DROP TABLE crossfade_events, crossfade_lookups, crossfade_cells")
		})
	}
	site := newSite(b, len(dsns), func(config *rig.Config) {
		for i, dsn := range dsns {
			config.MySQL.Servers[i].DSN = dsn
		}
		config.MySQL.Tables = []rig.Table{clicksTable}
	})
	site.Run("migrator phase dual-write")
	return site
}

func (c *contest) print() {
	fmt.Printf("\n%-18s %10s %10s %6s %12s %16s %16s %12s\n", "medians", "Crossfade", "Spark", "ratio", "Spark first", "µs CPU/event", "in servers", "peak MiB")
	for _, name := range c.order {
		ours, peer, first := median(c.ours[name]), c.peer[name], ""
		if len(peer) == 0 {
			continue
		}
		if len(peer) > *rounds {
			first, peer = fmt.Sprintf("%.0f", peer[0].rate(*size)), peer[1:]
		}
		warm := median(peer)
		fmt.Printf("%-18s %10.0f %10.0f %6.2f %12s %7.1f vs %5.1f %7.1f vs %5.1f %4d vs %4d\n",
			name, ours.rate(*size), warm.rate(*size), ours.rate(*size)/warm.rate(*size), first,
			each(ours.cpu, *size), each(warm.cpu, *size), each(ours.servers, *size), each(warm.servers, *size), ours.peakMiB, warm.peakMiB)
	}
}
