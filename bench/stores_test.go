//go:build linux

package bench

import (
	"cmp"
	"database/sql"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gocql/gocql"
	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func newCluster(hosts []string) *gocql.ClusterConfig {
	cluster := gocql.NewCluster(hosts...)
	cluster.ProtoVersion, cluster.Consistency, cluster.Timeout, cluster.WriteCoalesceWaitTime = 4, gocql.LocalQuorum, time.Minute, 0
	cluster.PoolConfig.HostSelectionPolicy = gocql.TokenAwareHostPolicy(gocql.RoundRobinHostPolicy())
	return cluster
}

// openCassandra takes a keyspace where the driver must know the replicas.
func openCassandra(b testing.TB, hosts []string, keyspace ...string) *gocql.Session {
	cluster := newCluster(hosts)
	cluster.Keyspace = cmp.Or(keyspace...)
	session, err := cluster.CreateSession()
	must(b, err)
	b.Cleanup(session.Close)
	return session
}

// expectRows has Cassandra itself count a table, in ranges that each take a moment.
func expectRows(b testing.TB, session *gocql.Session, table, key string, want int) {
	b.Helper()
	ranges := uint64(16 + want/20_000)
	var total atomic.Int64
	var group errgroup.Group
	group.SetLimit(4)
	for i := range ranges {
		after, through := math.MinInt64+int64(i*(math.MaxUint64/ranges)), math.MinInt64+int64((i+1)*(math.MaxUint64/ranges))
		if i == ranges-1 {
			through = math.MaxInt64
		}
		group.Go(func() error {
			var count int64
			err := session.Query("SELECT count(*) FROM "+table+" WHERE token("+key+") > ? AND token("+key+") <= ?", after, through).Scan(&count)
			total.Add(count)
			return err
		})
	}
	must(b, group.Wait())
	if total.Load() != int64(want) {
		b.Fatalf("%s has %d rows, want %d", table, total.Load(), want)
	}
}

func expectMySQLRows(b testing.TB, db *sql.DB, table string, want int) {
	b.Helper()
	var count int
	must(b, db.QueryRowContext(b.Context(), "SELECT COUNT(*) FROM "+table).Scan(&count))
	if count != want {
		b.Fatalf("%s has %d rows, want %d", table, count, want)
	}
}

// expectEvents checks that a site's keyspace has every event, with all its lookups.
func expectEvents(site *rig.Site, events int) {
	site.T.Helper()
	scope(site.T, func(b testing.TB) {
		session, keyspace := openCassandra(b, site.Config.Cassandra.Hosts), site.Config.Cassandra.Keyspace
		expectRows(b, session, keyspace+".events", "partition", events)
		expectRows(b, session, keyspace+".lookups", "partition", events*len(site.Config.Indexes))
	})
}

// newSite initialises a site with default settings, on as many MySQL servers as asked and a new keyspace.
func newSite(b testing.TB, servers int, change func(*rig.Config)) *rig.Site {
	config := rig.SharedStores(b)
	config.MySQL.Servers, config.Migration.ShadowPercent = config.MySQL.Servers[:servers], 0
	if change != nil {
		change(&config)
	}
	if config.Kafka.Group != "" {
		config.Kafka.Group = testenv.Name()
	}
	site := rig.NewSite(b, config)
	site.Run("migrator init")
	return site
}

// committed returns how many records the site's group has acknowledged.
func committed(site *rig.Site) (records int) {
	section := site.Config.Kafka
	client := &kafka.Client{Addr: kafka.TCP(section.Brokers...)}
	offsets, err := client.OffsetFetch(site.T.Context(), &kafka.OffsetFetchRequest{GroupID: section.Group, Topics: map[string][]int{section.Topics[0]: {0, 1, 2, 3}}})
	if err != nil {
		return 0
	}
	for _, partition := range offsets.Topics[section.Topics[0]] {
		records += max(int(partition.CommittedOffset), 0)
	}
	return records
}

const serve = "tracker serve --listen 127.0.0.1:0"

// consume times a tracker from its start until its group has committed every record.
func consume(site *rig.Site, records int) cost {
	c, _ := measure(site, serve, func() bool { return committed(site) == records })
	return c
}

var warmed sync.Once

// warmCassandra consumes a topic of the usual size over and over, the first time that it is called.
func warmCassandra(b testing.TB, topic rig.Kafka) {
	warmed.Do(func() {
		for start := time.Now(); time.Since(start) < *warmUp; {
			scope(b, func(b testing.TB) { consume(newSite(b, 0, func(config *rig.Config) { config.Kafka = topic }), *size) })
		}
	})
}
