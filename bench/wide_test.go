//go:build linux

package bench

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/test/rig"
)

var shapeCount = flag.Int("shapes", 4, "how many of the kinds of input BenchmarkWide goes through")

// shape is a kind of input.
type shape struct {
	name      string
	events    int
	more      string   // further attributes
	indexes   []string // beside the usual two
	retention string
}

func shapes() []shape {
	var words []string
	for c := range clicks(400, 9) {
		words = append(words, c.id)
	}
	return []shape{
		{name: "300 B, 2 indexes", events: *size / 3},
		{name: "300 B, 7 indexes", events: *size / 6, indexes: []string{"device", "keyword", "url", "cost", "id"}},
		{name: "10 kB, 2 indexes", events: *size / 60, more: fmt.Sprintf(`,"page":%q`, strings.Join(words, " "))},
		{name: "300 B, 2 indexes, with retention", events: *size / 3, retention: "3650d"},
	}
}

// BenchmarkWide times the other ways in and out.
func BenchmarkWide(b *testing.B) {
	for _, s := range shapes()[:*shapeCount] {
		fmt.Println(s.name)
		for _, run := range []func(testing.TB){s.files, s.posts, s.migration, s.deadLetters, s.embedded, s.library} {
			scope(b, run)
		}
	}
}

func (s shape) site(b testing.TB, servers int, change func(*rig.Config)) *rig.Site {
	site := newSite(b, servers, func(config *rig.Config) {
		config.Retention = s.retention
		for _, name := range s.indexes {
			config.Indexes = append(config.Indexes, rig.Index{Name: name})
		}
		if change != nil {
			change(config)
		}
	})
	site.WriteFile("clicks.jsonl", jsonLines(clicks(s.events, 10), s.more))
	return site
}

func (s shape) time(site *rig.Site, name, command string, events int) {
	took, _ := measure(site, command, nil)
	fmt.Printf("  %-34s %s\n", name, took.describe(events))
}

func printRate(name string, count int, start time.Time, unit string) {
	fmt.Printf("  %-34s %7.0f %s/s\n", name, float64(count)/time.Since(start).Seconds(), unit)
}

func (s shape) files(b testing.TB) {
	site := s.site(b, 0, nil)
	s.time(site, "import into Cassandra", "tracker import clicks.jsonl", s.events)
	expectEvents(site, s.events)
	s.time(site, "export from Cassandra", "tracker export >out.jsonl", s.events)
	site.WriteFile("corrections.jsonl", jsonLines(func(yield func(click) bool) {
		n := 0
		for c := range clicks(s.events, 10) {
			n++
			if n%10 == 0 && !yield(c) {
				return
			}
		}
	}, s.more+`,"event_version":2`))
	s.time(site, "corrections in Cassandra", "tracker import corrections.jsonl", s.events/10)
}

// inParallel makes calls from 32 clients.
func inParallel(b testing.TB, calls int, send func(n int) rig.Response) {
	var next atomic.Int64
	var group errgroup.Group
	for range 32 {
		group.Go(func() error {
			for n := int(next.Add(1)); n <= calls; n = int(next.Add(1)) {
				answer := send(n - 1)
				for ; answer.Code == http.StatusTooManyRequests; answer = send(n - 1) {
					time.Sleep(50 * time.Millisecond)
				}
				if answer.Code >= 300 || answer.Code == 0 {
					return fmt.Errorf("%s", answer)
				}
			}
			return nil
		})
	}
	must(b, group.Wait())
}

func (s shape) posts(b testing.TB) {
	tracker := s.site(b, 0, nil).StartTracker("bench")
	for _, each := range []int{1, 500} {
		count := s.events
		if each == 1 {
			count /= 4
		}
		var bodies [][]byte
		for lines := range slices.Chunk(slices.Collect(bytes.Lines(jsonLines(clicks(count, uint64(each)), s.more))), each) {
			bodies = append(bodies, bytes.Join(lines, nil))
		}
		start := time.Now()
		inParallel(b, len(bodies), func(n int) rig.Response { return call(tracker, http.MethodPost, "/v1/events", bodies[n]) })
		printRate(fmt.Sprintf("POST of %d into Cassandra", each), count, start, "events")
	}
}

func (s shape) migration(b testing.TB) {
	site := s.site(b, 2, nil)
	site.Run("migrator phase dual-write")
	away := site.Config
	away.Cassandra.Hosts = []string{closedPort(b)}
	site.WriteConfig("away.yaml", away)
	s.time(site, "import into 2 MySQL servers, as debt", "tracker import --config away.yaml clicks.jsonl", s.events)
	s.time(site, "export from 2 MySQL servers", "tracker export >out.jsonl", s.events)

	start, tracker := time.Now(), site.StartTracker("bench")
	site.AwaitStatus("the debt to be paid", func(status rig.Status) bool {
		time.Sleep(200 * time.Millisecond)
		return status.Debt == 0
	})
	printRate("debt replay", s.events, start, "events")
	expectEvents(site, s.events)
	sample := slices.Collect(clicks(s.events, 10))[:min(s.events, 10_000)]
	start = time.Now()
	inParallel(b, len(sample), func(n int) rig.Response { return get(tracker, rig.History(sample[n].user).Path()) })
	printRate("histories from 2 MySQL servers", len(sample), start, "pages")
	tracker.Stop()

	s.time(site, "backfill of our tables", "migrator backfill", s.events)
	s.time(site, "verify of our tables", "verifier run", s.events)
	session := openCassandra(b, site.Config.Cassandra.Hosts)
	repair := func(name, table string, lost []click, partition func(click) string) {
		for _, c := range lost {
			must(b, session.Query("DELETE FROM "+site.Config.Cassandra.Keyspace+"."+table+" WHERE partition = ?", []byte(partition(c))).Exec())
		}
		took, result := measure(site, "verifier run --repair --json", nil)
		fmt.Printf("  %-34s %s\n", fmt.Sprintf("verify, repairing %d %s", rig.Object[rig.Verdict](result).Repaired, name), took.describe(s.events))
	}
	repair("by user", "events", sample[:len(sample)/10], func(c click) string { return c.user })
	repair("apart", "lookups", sample[:len(sample)/2], func(c click) string { return "\x08click_id\x00" + c.clickID })

	site.Run("migrator phase cassandra")
	for _, server := range site.Config.MySQL.Servers { // as if all had arrived since
		db := openMySQL(b, server.DSN)
		execute(b, db, "TRUNCATE crossfade_events")
		execute(b, db, "TRUNCATE crossfade_lookups")
	}
	s.time(site, "reverse backfill", "migrator backfill --reverse", s.events)
}

func (s shape) deadLetters(b testing.TB) {
	count := s.events / 4
	topic := newTopic(b, clicks(count, 11), s.more)
	site := s.site(b, 0, func(config *rig.Config) {
		config.Kafka, config.Events.Fields = topic, map[string][]string{"time": {"device"}}
	})
	fmt.Printf("  %-34s %s\n", "dead letters, with start-up", consume(site, count).describe(count))
	site.Edit(func(config *rig.Config) { config.Events.Fields = nil })
	s.time(site, "dead-letter replay", "tracker dead-letters replay", count)
	expectEvents(site, count)
}

func (s shape) embedded(b testing.TB) {
	site := s.site(b, 0, func(config *rig.Config) { config.Cassandra = rig.Cassandra{} })
	s.time(site, "import into the embedded store", "tracker import clicks.jsonl", s.events)
	s.time(site, "export from the embedded store", "tracker export >out.jsonl", s.events)
}

func (s shape) library(b testing.TB) {
	store, err := embedded.Open(filepath.Join(b.TempDir(), "store.db"))
	must(b, err)
	defer store.Close()
	var schema driver.Schema
	for _, name := range append([]string{"click_id", "campaign_id"}, s.indexes...) {
		schema.Indexes = append(schema.Indexes, driver.Index{Name: name, Field: name})
	}
	repo, decoder := repository.New(store, store.Table(), schema), events.NewDecoder(events.Fields{})
	var list []events.Event
	for line := range bytes.Lines(jsonLines(clicks(s.events, 10), s.more)) {
		event, err := decoder.Decode(line, events.Origin{})
		must(b, err)
		list = append(list, event)
	}
	start := time.Now()
	for batch := range slices.Chunk(list, 10_000) {
		must(b, repo.Write(context.Background(), batch))
	}
	printRate("library Write, embedded", len(list), start, "events")
	start = time.Now()
	for _, event := range list[:len(list)/10] {
		if page, err := repo.History(context.Background(), event.UserID, repository.Query{}); err != nil || len(page.Events) == 0 {
			b.Fatal(event.UserID, err)
		}
	}
	printRate("library History, embedded", len(list)/10, start, "pages")
}

// closedPort returns a loopback address where nothing listens.
func closedPort(b testing.TB) string {
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	must(b, err)
	defer listener.Close()
	return listener.Addr().String()
}
