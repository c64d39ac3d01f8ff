//go:build linux

package bench

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gocql/gocql"
	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/test/rig"
)

// BenchmarkLatency compares pages over HTTP with the bare queries, and times an event from its producer to a reader.
func BenchmarkLatency(b *testing.B) {
	scope(b, func(b testing.TB) {
		topic := newTopic(b, clicks(*size, 2), "")
		warmCassandra(b, topic)
		site := newSite(b, 0, func(config *rig.Config) { config.Kafka = topic })
		top := consume(site, *size).rate(*size)
		tracker := site.StartTracker("bench")
		comparePages(site, tracker)
		for _, share := range []float64{0.5, 0.1} {
			fmt.Printf("at %.0f%% of the top rate of %.0f events/s, ", 100*share, top)
			produceToReadable(site, tracker, top*share)
		}
	})
}

// page is one partition, as a query and a path reach it.
type page struct {
	table     string
	partition []byte
	path      string
}

// samplePages returns pages by the name of their index, going by the layout in docs/storage.md.
func samplePages(b testing.TB, session *gocql.Session, keyspace string) map[string][]page {
	pages := map[string][]page{}
	for _, table := range []string{"events", "lookups"} {
		rows := session.Query("SELECT DISTINCT partition FROM " + keyspace + "." + table + " LIMIT 200000").Iter()
		for partition := ""; rows.Scan(&partition); {
			list := rig.History(partition)
			if table == "lookups" {
				rest := partition[1+partition[0]:]
				width, start := binary.Uvarint([]byte(rest))
				list = (rig.List{Index: partition[1 : 1+partition[0]], Value: rest[start:]})
				if width > 0 {
					list.Value = list.Value[:len(list.Value)-8]
				}
			}
			pages[list.Index] = append(pages[list.Index], page{keyspace + "." + table, []byte(partition), list.Path()})
		}
		must(b, rows.Close())
	}
	return pages
}

func comparePages(site *rig.Site, tracker *rig.Tracker) {
	const warm, samples = 10_000, 5000
	b, session := site.T, openCassandra(site.T, site.Config.Cassandra.Hosts)
	all, random := samplePages(b, session, site.Config.Cassandra.Keyspace), rand.New(rand.NewPCG(3, 3))
	relay := startRelay(b, site.Config.Cassandra.Hosts)
	for _, index := range []string{"", "click_id", "campaign_id"} {
		var bare, served, relayed []time.Duration
		pick := func() page { return all[index][random.IntN(len(all[index]))] }
		timeGet := func(url string) time.Duration {
			start := time.Now()
			if answer := callURL(http.MethodGet, url, nil); answer.Code != http.StatusOK || len(answer.Body) < 100 {
				b.Fatal(answer)
			}
			return time.Since(start)
		}
		for range warm + samples {
			p, start := pick(), time.Now()
			must(b, bareQuery(session, p, func(_, _ []byte) {}))
			bare = append(bare, time.Since(start))
			served, relayed = append(served, timeGet(tracker.URL()+pick().path)), append(relayed, timeGet(relay(pick())))
		}
		fmt.Printf("%-24s", strings.TrimPrefix(all[index][0].path[:strings.LastIndex(strings.TrimSuffix(all[index][0].path, "/events"), "/")], "/v1/"))
		for _, q := range []float64{0.5, 0.99} {
			ours, theirs, least := quantile(served[warm:], q), quantile(bare[warm:], q), quantile(relayed[warm:], q)
			fmt.Printf("  p%.0f %5d µs against %4d bare (%.2fx), relayed %4d (%.2fx)", 100*q, ours.Microseconds(), theirs.Microseconds(), float64(ours)/float64(theirs),
				least.Microseconds(), float64(least)/float64(theirs))
		}
		fmt.Println()
	}
}

func produceToReadable(site *rig.Site, tracker *rig.Tracker, rate float64) {
	const length, tick = 20 * time.Second, 5 * time.Millisecond
	b, writer := site.T, newProducer(site.T, site.Config.Kafka)
	var load []kafka.Message
	for c := range clicks(int(rate*length.Seconds()), uint64(rate)) {
		load = append(load, kafka.Message{Key: []byte(c.user), Value: c.appendJSON(nil, "")})
	}
	var mu sync.Mutex
	var delays, pings []time.Duration
	session := openCassandra(b, site.Config.Cassandra.Hosts)
	var senders sync.WaitGroup
	ticker, start, round := time.NewTicker(tick), time.Now(), 0
	defer ticker.Stop()
	busyBefore, oursBefore := machineCPU(), processCPU(tracker.Pid())
	for messages := range slices.Chunk(load, int(rate*tick.Seconds())) {
		<-ticker.C
		probe := ""
		round++
		if round%5 == 0 {
			probe = fmt.Sprint("probe-", start.UnixNano(), "-", round)
			messages = append(messages, kafka.Message{Key: []byte(probe), Value: []byte(`{"type":"probe"}`)})
			senders.Go(func() { // which shows how long Cassandra itself stands still
				sent := time.Now()
				if err := session.Query("SELECT key FROM system.local").Exec(); err != nil {
					b.Error(err)
				}
				mu.Lock()
				defer mu.Unlock()
				pings = append(pings, time.Since(sent))
			})
		}
		senders.Go(func() {
			sent := time.Now()
			if err := writer.WriteMessages(b.Context(), messages...); err != nil || probe == "" {
				if err != nil {
					b.Error(err)
				}
				return
			}
			for !strings.Contains(string(get(tracker, rig.History(probe).Path()).Body), probe) && time.Since(sent) < time.Minute {
				time.Sleep(max(3*time.Millisecond, time.Since(sent)/10))
			}
			mu.Lock()
			defer mu.Unlock()
			delays = append(delays, time.Since(sent))
		})
	}
	sent := float64(len(load)) / time.Since(start).Seconds()
	busy, ours, available := machineCPU()-busyBefore, processCPU(tracker.Pid())-oursBefore, time.Since(start).Seconds()*float64(runtime.NumCPU())
	senders.Wait()
	fmt.Printf("%.0f events/s were sent with %d probes; the tracker took %.0f%% of the machine's CPU, and %.0f%% was idle:\n", sent, len(delays),
		100*ours.Seconds()/available, 100-100*busy.Seconds()/available)
	for _, q := range []float64{0.5, 0.9, 0.99} {
		fmt.Printf("  p%.0f produce to readable %s, a bare query %s\n", 100*q, quantile(delays, q).Round(100*time.Microsecond), quantile(pings, q).Round(100*time.Microsecond))
	}
}
