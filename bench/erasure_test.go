//go:build linux

package bench

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

var erasedUsers = flag.Int("erased", 1_000_000, "the users that BenchmarkErasure erases")

// BenchmarkErasure erases a file of users, and then compares that site with one that has erased nobody.
func BenchmarkErasure(b *testing.B) {
	scope(b, func(b testing.TB) {
		topic := newTopic(b, clicks(*size, 2), "")
		warmCassandra(b, topic)
		newKafkaSite := func() *rig.Site { return newSite(b, 0, func(config *rig.Config) { config.Kafka = topic }) }
		plain, erased := newKafkaSite(), newKafkaSite()
		eraseFile(erased)
		sites := [2]*rig.Site{plain, erased}
		compareErasedIngest(sites)
		compareErasedReads(sites)
	})
}

// eraseFile stores one click for each of many users whom the usual workload lacks, and times their erasure.
func eraseFile(site *rig.Site) {
	var events, users []byte
	n := 0
	for c := range clicks(*erasedUsers, 5) {
		c.user, n = fmt.Sprint("erased-", userName(n)), n+1
		events, users = append(c.appendJSON(events, ""), '\n'), append(append(users, c.user...), '\n')
	}
	site.WriteFile("events.jsonl", events)
	site.WriteFile("users.txt", users)
	site.Run("tracker import events.jsonl")
	c, result := measure(site, "tracker erase --file users.txt --wait 1h --json", nil)
	var receipt eraser.Receipt
	must(site.T, json.Unmarshal([]byte(result.Stdout), &receipt))
	if receipt.Stage != eraser.Done {
		site.T.Fatalf("the erasure is not done: %s", result.Stdout)
	}
	since := func(t time.Time) float64 { return t.Sub(receipt.Requested).Seconds() }
	fmt.Printf("%d users with a click each: hidden after %.0f s, removed after %.0f s, done after %.0f s\n%.0f erasures/s, %.0f µs CPU each, and %.0f in servers, %d MiB\n",
		*erasedUsers, since(receipt.Hidden), since(receipt.Removed), since(receipt.Done), c.rate(*erasedUsers), each(c.cpu, *erasedUsers), each(c.servers, *erasedUsers), c.peakMiB)
	c, result = measure(site, "verifier run", nil) // it fails on any erased row, and a plain count would fail on the tombstones
	fmt.Printf("verified in %.0f s: %s", c.took.Seconds(), result.Stdout)
}

var erasureSites = [2]string{"nobody erased", "with erasures"}

// compareErasedIngest has both sites consume the topic from its start in each round, into empty tables.
func compareErasedIngest(sites [2]*rig.Site) {
	b := sites[0].T
	session := openCassandra(b, sites[0].Config.Cassandra.Hosts)
	var costs [2][]cost
	for round := range *rounds {
		for turn := range sites {
			i := (round + turn) % 2
			for _, table := range []string{"events", "lookups", "buckets"} {
				must(b, session.Query("TRUNCATE "+sites[i].Config.Cassandra.Keyspace+"."+table).Exec())
			}
			sites[i].Edit(func(config *rig.Config) { config.Kafka.Group = testenv.Name() })
			awaitCompactions(b, session)
			costs[i] = append(costs[i], consume(sites[i], *size))
			fmt.Printf("round %d, %s %s\n", round+1, erasureSites[i], costs[i][round].describe(*size))
		}
	}
	for i, site := range sites {
		expectEvents(site, *size)
		fmt.Printf("median,  %s %s\n", erasureSites[i], median(costs[i]).describe(*size))
	}
	fmt.Printf("the erasures cost ingest %.1f%%\n", 100*(1-median(costs[1]).rate(*size)/median(costs[0]).rate(*size)))
}

// compareErasedReads asks a tracker of each site for the same pages in turn, and compares their memory at the start and afterwards.
func compareErasedReads(sites [2]*rig.Site) {
	const warm, samples = 5000, 10_000
	b, random := sites[0].T, rand.New(rand.NewPCG(3, 3))
	session := openCassandra(b, sites[0].Config.Cassandra.Hosts)
	pages := samplePages(b, session, sites[0].Config.Cassandra.Keyspace)
	trackers := [2]*rig.Tracker{sites[0].StartTracker("plain"), sites[1].StartTracker("erased")}
	printMemory := func(when string) {
		fmt.Printf("a tracker's peak %s: %d MiB, and %d MiB with erasures\n", when, peakMiB(trackers[0].Pid()), peakMiB(trackers[1].Pid()))
	}
	printMemory("when it is ready")
	for _, index := range []string{"", "click_id", "campaign_id"} {
		var took [2][]time.Duration
		for sample := range warm + samples {
			path := pages[index][random.IntN(len(pages[index]))].path
			for turn := range trackers {
				i, start := (sample+turn)%2, time.Now()
				if answer := get(trackers[i], path); answer.Code != http.StatusOK || len(answer.Body) < 100 {
					b.Fatal(answer)
				}
				took[i] = append(took[i], time.Since(start))
			}
		}
		without, with := quantile(took[0][warm:], 0.5), quantile(took[1][warm:], 0.5)
		fmt.Printf("pages of index %-13q p50 %4d µs, and %4d µs with erasures: %+.1f%%\n", index, without.Microseconds(), with.Microseconds(), 100*(float64(with)/float64(without)-1))
	}
	printMemory("after the reads")
	timeSingleErasures(sites[1], pages[""])
}

// timeSingleErasures erases one user at a time, beside a running tracker.
func timeSingleErasures(site *rig.Site, histories []page) {
	var hidden, removed []time.Duration
	for _, history := range histories[:10] {
		var receipt eraser.Receipt
		must(site.T, json.Unmarshal([]byte(site.Run("tracker erase --json --wait 0 "+string(history.partition)).Stdout), &receipt))
		hidden, removed = append(hidden, receipt.Hidden.Sub(receipt.Requested)), append(removed, receipt.Removed.Sub(receipt.Requested))
	}
	fmt.Printf("one user, at the median: hidden after %d ms, removed after %d ms\n", quantile(hidden, 0.5).Milliseconds(), quantile(removed, 0.5).Milliseconds())
}
