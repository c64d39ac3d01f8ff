//go:build linux

package bench

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// BenchmarkCluster consumes two million events, at the usual size, into three nodes at replication 2. It then sends a
// tenth as many to the same tables as single inserts, 256 at a time, which thus find the nodes warm.
func BenchmarkCluster(b *testing.B) {
	if len(testenv.Cassandra(b)) < 3 {
		b.Skip("needs three nodes: run `make bench-cluster`")
	}
	scope(b, func(b testing.TB) {
		events := *size * 10 / 3
		topic := newTopic(b, clicks(events, 12), "")
		site := newSite(b, 0, func(config *rig.Config) {
			config.Kafka, config.Cassandra.Replication = topic, map[string]int{"datacenter1": 2}
		})
		ours := consume(site, events)
		fmt.Printf("Crossfade, from cold: %s\n", ours.describe(events))
		expectEvents(site, events)

		session, keyspace := openCassandra(b, site.Config.Cassandra.Hosts, site.Config.Cassandra.Keyspace), site.Config.Cassandra.Keyspace
		var group errgroup.Group
		group.SetLimit(256)
		start := time.Now()
		for c := range clicks(events/10, 13) {
			body, key := c.appendJSON(nil, ""), fmt.Append(nil, c.time.UnixMicro(), c.id)
			for _, place := range [][2]string{{"events", c.user}, {"lookups", c.clickID}, {"lookups", fmt.Sprint(c.campaign)}} {
				group.Go(func() error {
					return session.Query("INSERT INTO "+keyspace+"."+place[0]+" (partition, key, body) VALUES (?, ?, ?)", []byte(place[1]), key, body).Exec()
				})
			}
		}
		must(b, group.Wait())
		single := float64(events/10) / time.Since(start).Seconds()
		fmt.Printf("single inserts: %.0f events/s, so %.2fx\n", single, ours.rate(events)/single)
	})
}
