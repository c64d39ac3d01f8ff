//go:build linux

package bench

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/test/rig"
)

var (
	deadEntries  = flag.Int("dead-entries", 1_000_000, "how many cache entries expire or are evicted")
	cacheSamples = flag.Int("cache-samples", 10_000, "how often each kind of cache read is timed")
)

// BenchmarkCache compares reads with the bare query, before and after many entries of the same cache have died.
func BenchmarkCache(b *testing.B) {
	scope(b, func(b testing.TB) {
		const live = 1000
		site := newSite(b, 0, nil)
		text, err := yaml.Marshal(site.Config)
		must(b, err)
		site.WriteFile("crossfade.yaml", fmt.Appendf(text, "caches: [{name: bench, ttl: 1h, max_entries: %d}]\n", live))
		tracker := site.StartTracker("bench")
		store, err := cassandra.Open(cassandra.Options{Hosts: site.Config.Cassandra.Hosts, Keyspace: site.Config.Cassandra.Keyspace})
		must(b, err)
		defer store.Close()
		c, err := cache.New(store.LocalTable(), cache.Options{Name: "bench", TTL: time.Hour, MaxEntries: live})
		must(b, err)
		defer c.Close()

		fillCache(b, c, 0, live, func(int) time.Duration { return 0 })
		compareReads(site, tracker, c, "at first", 0, live)
		if *deadEntries == 0 {
			return
		}
		start, end := time.Now(), *deadEntries
		fillCache(b, c, live, end, func(i int) time.Duration { return time.Duration(i%2) * time.Millisecond }) // half expire
		fillCache(b, c, end, end+live, func(int) time.Duration { return 0 })
		written := time.Since(start)
		testenv.Await(b, "the evictions", func() bool {
			for i := end - live; i < end; i++ {
				if result, err := c.Get(b.Context(), strconv.Itoa(i)); err != nil || result.Found {
					return false
				}
			}
			return true
		})
		fmt.Printf("%.0f puts/s; eviction was done %s after the last\n", float64(end)/written.Seconds(), (time.Since(start) - written).Round(100*time.Millisecond))
		compareReads(site, tracker, c, fmt.Sprint("after ", end, " died"), end, end+live)
	})
}

var cachedValue = bytes.Repeat([]byte("v"), 200)

func fillCache(b testing.TB, c *cache.Cache, from, to int, ttl func(i int) time.Duration) {
	var taken atomic.Int64
	var group errgroup.Group
	for range 128 {
		group.Go(func() (err error) {
			for i := from + int(taken.Add(1)) - 1; i < to && err == nil; i = from + int(taken.Add(1)) - 1 {
				err = c.Put(b.Context(), strconv.Itoa(i), cachedValue, ttl(i))
			}
			return err
		})
	}
	must(b, group.Wait())
}

// compareReads takes the rivals in turn. The keys from first to end are live, and those below are dead.
func compareReads(site *rig.Site, tracker *rig.Tracker, c *cache.Cache, title string, first, end int) {
	b, random := site.T, rand.New(rand.NewPCG(5, 5))
	session := openCassandra(b, site.Config.Cassandra.Hosts, site.Config.Cassandra.Keyspace)
	liveKey := func() string { return strconv.Itoa(first + random.IntN(end-first)) }
	found := func(key string) bool {
		result, err := c.Get(b.Context(), key)
		must(b, err)
		return result.Found
	}
	rivals := []struct {
		name string
		read func() (ok bool)
	}{
		{"bare query", func() bool {
			var value []byte
			must(b, session.Query("SELECT value FROM cells WHERE family=? AND key=? AND field=?", "cache:bench", liveKey(), "entry").Scan(&value))
			return bytes.HasSuffix(value, cachedValue)
		}},
		{"hit in Go", func() bool { return found(liveKey()) }},
		{"hit by HTTP", func() bool { return bytes.Equal(get(tracker, "/v1/caches/bench/"+liveKey()).Body, cachedValue) }},
		{"miss in Go", func() bool { return !found(strconv.Itoa(first - 1 - random.IntN(max(first, 1)))) }},
		{"HTTP alone", func() bool { return get(tracker, "/healthz").Code == http.StatusOK }},
	}
	times := make([][]time.Duration, len(rivals))
	for range 2 * *cacheSamples { // the first half warms up
		for _, i := range random.Perm(len(rivals)) {
			start := time.Now()
			if !rivals[i].read() {
				b.Fatalf("%s: a wrong answer", rivals[i].name)
			}
			times[i] = append(times[i], time.Since(start))
		}
	}
	for i, rival := range rivals {
		fmt.Printf("%-20s %-12s", title, rival.name)
		for _, q := range []float64{0.5, 0.99} {
			ours, bare := quantile(times[i][*cacheSamples:], q), quantile(times[0][*cacheSamples:], q)
			fmt.Printf("  p%.0f %5d µs (%.2fx)", 100*q, ours.Microseconds(), float64(ours)/float64(bare))
		}
		fmt.Println()
	}
}
