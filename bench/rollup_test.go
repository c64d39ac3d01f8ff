//go:build linux

package bench

import (
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// addRollup gives a site the rollup spend. No tracker has run yet, so there is nothing to build it from.
func addRollup(site *rig.Site) {
	text, err := yaml.Marshal(site.Config)
	must(site.T, err)
	site.WriteFile("crossfade.yaml", append(text, "rollups: [{name: spend, index: campaign_id, value: cost, type: click}]\n"...))
	site.Run("migrator init")
	site.Run("tracker rollup")
}

type rollupAnswer struct {
	Buckets    []struct{ Count int }
	FreshUntil time.Time `json:"fresh_until"`
}

func readRollup(b testing.TB, tracker *rig.Tracker, path string) (answer rollupAnswer, events int) {
	response := get(tracker, "/v1/rollups"+path)
	if response.Code != http.StatusOK {
		b.Fatalf("%s: %s", path, response)
	}
	must(b, json.Unmarshal(response.Body, &answer))
	for _, bucket := range answer.Buckets {
		events += bucket.Count
	}
	return answer, events
}

func awaitRollups(b testing.TB, tracker *rig.Tracker) {
	asked := time.Now()
	testenv.Await(b, "the rollups to be fresh", func() bool {
		answer, _ := readRollup(b, tracker, "")
		return answer.FreshUntil.After(asked)
	})
}

// retimed spreads clicks evenly over a period that ends now.
func retimed(count int, period time.Duration, change func(*click)) iter.Seq[click] {
	at := time.Now().UTC().Add(-period)
	return func(yield func(click) bool) {
		for c := range clicks(count, 21) {
			at = at.Add(period / time.Duration(count))
			c.time = at
			change(&c)
			if !yield(c) {
				return
			}
		}
	}
}

// BenchmarkRollupIngest consumes the same backlog, of the last ten minutes, into Cassandra with and without a rollup.
// The worker runs throughout. What it has left when the backlog is gone is timed apart, in the last round.
func BenchmarkRollupIngest(b *testing.B) {
	scope(b, func(b testing.TB) {
		topic := newTopic(b, retimed(*size, 10*time.Minute, func(*click) {}), "")
		run := func(withRollup bool, then func(*rig.Site)) (c cost) {
			scope(b, func(b testing.TB) {
				site := newSite(b, 0, func(config *rig.Config) { config.Kafka = topic })
				if withRollup {
					addRollup(site)
				}
				c = consume(site, *size)
				if then != nil {
					then(site)
				}
			})
			return c
		}
		run(false, nil) // to warm the servers
		var plain, rolled []cost
		for round := range *rounds {
			var then func(*rig.Site)
			if round == *rounds-1 {
				then = catchUp
			}
			if round%2 == 0 { // neither always goes first
				plain, rolled = append(plain, run(false, nil)), append(rolled, run(true, then))
			} else {
				rolled, plain = append(rolled, run(true, then)), append(plain, run(false, nil))
			}
			fmt.Printf("round %d: %.0f events/s with no rollup, %.0f with one\n", round+1, plain[round].rate(*size), rolled[round].rate(*size))
		}
		without, with := median(plain), median(rolled)
		fmt.Printf("no rollup  %s\none rollup %s\na rollup costs ingest %.1f%%\n", without.describe(*size), with.describe(*size), 100*(1-with.rate(*size)/without.rate(*size)))
	})
}

// catchUp times the rest of the worker's work, and checks that the rollup then counts every event.
func catchUp(site *rig.Site) {
	tracker, start, total := site.StartTracker("a"), time.Now(), 0
	defer tracker.Stop()
	awaitRollups(site.T, tracker)
	fmt.Printf("after the backlog, the rollup was fresh in %.1f s\n", time.Since(start).Seconds())
	for campaign := range 1000 {
		_, events := readRollup(site.T, tracker, fmt.Sprintf("/spend/%d?step=1d", campaign))
		total += events
	}
	if total != *size {
		site.T.Fatalf("the rollup counts %d events, want %d", total, *size)
	}
}

// BenchmarkRollupFreshness produces 1,000 events a second for one campaign, for 75 s at most. It times each batch from
// before it goes to Kafka until a query counts it.
func BenchmarkRollupFreshness(b *testing.B) {
	const batchSize, pause = 100, 100 * time.Millisecond
	scope(b, func(b testing.TB) {
		topic := newTopic(b, clicks(0, 0), "")
		site := newSite(b, 0, func(config *rig.Config) { config.Kafka = topic })
		addRollup(site)
		tracker, producer := site.StartTracker("a"), newProducer(b, topic)
		defer tracker.Stop()
		all := slices.Collect(clicks(max(min(*size/8, 75_000)/batchSize, 2)*batchSize, 22))
		var sent []time.Time
		var delays []time.Duration
		look := func() {
			_, counted := readRollup(b, tracker, "/spend/0?step=1m")
			for len(delays) < counted/batchSize {
				delays = append(delays, time.Since(sent[len(delays)]))
			}
		}
		ticks := time.Tick(pause)
		for batch := range slices.Chunk(all, batchSize) {
			var messages []kafka.Message
			for _, c := range batch {
				c.time, c.campaign = time.Now().UTC(), 0
				messages = append(messages, kafka.Message{Key: []byte(c.user), Value: c.appendJSON(nil, "")})
			}
			sent = append(sent, time.Now())
			must(b, producer.WriteMessages(b.Context(), messages...))
			if len(sent) == 1 { // the group has been joined once this one is in
				testenv.Await(b, "the first batch", func() bool { look(); return len(delays) == 1 })
			}
			look()
			<-ticks
		}
		rate := float64(len(all)-batchSize) / time.Since(sent[1]).Seconds()
		testenv.Await(b, "the last batch", func() bool { look(); return len(delays) == len(sent) })
		_, rest, _ := strings.Cut(string(get(tracker, "/metrics").Body), "\ncrossfade_rollup_rows_read_total ")
		var rows float64
		_, err := fmt.Sscan(rest, &rows)
		must(b, err)
		fmt.Printf("at %.0f events/s, counted after %.1f s (median), %.1f s (longest); %.1f rows read for each event\n",
			rate, quantile(delays[1:], 0.5).Seconds(), slices.Max(delays[1:]).Seconds(), rows/float64(len(all)))
	})
}

// BenchmarkRollupGraph asks for a day and for a year of a campaign whose events are spread over the year, with no step.
// From 106,000 events on, no bucket of either graph is empty.
func BenchmarkRollupGraph(b *testing.B) {
	const day = 24 * time.Hour
	scope(b, func(b testing.TB) {
		site := newSite(b, 0, nil)
		addRollup(site)
		site.WriteFile("year.jsonl", jsonLines(retimed(min(*size, 110_000), 365*day, func(c *click) { c.campaign = 0 }), ""))
		site.Run("tracker import year.jsonl")
		tracker := site.StartTracker("a")
		defer tracker.Stop()
		awaitRollups(b, tracker)
		var paths [2]string
		var times [2][]time.Duration
		for i, period := range []time.Duration{day, 365 * day} {
			paths[i] = fmt.Sprint("/spend/0?from=", time.Now().Add(-period).Unix())
		}
		for i := range 2 * min(*size/10, 1000) {
			start := time.Now()
			if response := get(tracker, "/v1/rollups"+paths[i%2]); response.Code != http.StatusOK {
				b.Fatal(response)
			}
			times[i%2] = append(times[i%2], time.Since(start))
		}
		for i, name := range []string{"a day", "a year"} {
			answer, events := readRollup(b, tracker, paths[i])
			fmt.Printf("%-6s %3d buckets of %6d events: p50 %s, p99 %s\n", name, len(answer.Buckets), events, quantile(times[i], 0.5), quantile(times[i], 0.99))
		}
		fmt.Printf("a year takes %.2fx a day\n", float64(quantile(times[1], 0.5))/float64(quantile(times[0], 0.5)))
	})
}
