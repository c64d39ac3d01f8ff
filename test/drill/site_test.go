//go:build linux

package drill

import (
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

const (
	day = 24 * time.Hour
	// archived events are imported first, so that the jobs have work from the start.
	archived = 400
	// partitions are few, as the producer gives each its turn and recovery waits for all.
	partitions = 4
	topic      = "events"
	// correctionLimit is for a correction that has to wait out several faults in a row before it hides what it replaces.
	correctionLimit = time.Minute
)

// drill is a site with two trackers under traffic, which reaches its servers through proxies.
type drill struct {
	*rig.Site
	*rig.Traffic
	servers   *rig.Servers
	addresses map[string]string // by server, without the proxy
	proxies   map[string]*proxy
	kafka     *kafka.Client
	scratch   string
	worker    *rig.Process     // of the present fault
	standby   testenv.OwnMySQL // of the present failover
	shop      *rig.Shop
	audits    int

	pending                   *erasure // of the present fault
	asked, repeated, receipts int      // erasures
	suppressed                []string
}

func nodes() []string {
	if *full {
		return []string{"cassandra", "cassandra2", "cassandra3"}
	}
	return []string{"cassandra"}
}

func startDrill(t *scoreboard) *drill {
	t.Setenv("CROSSFADE_SERVERS_DRILL", "1")
	t.Setenv("CROSSFADE_SERVERS_NODES", strconv.Itoa(len(nodes())))
	t.Setenv("CROSSFADE_SERVERS_BROKERS", strconv.Itoa(len(brokers())))
	if *full {
		t.Setenv("CROSSFADE_TEST_CASSANDRA", "private") // the rig skips without it
		buildWithSkewedClock(t)
	}
	d := &drill{servers: rig.StartServers(t), addresses: map[string]string{}, proxies: map[string]*proxy{}, scratch: t.TempDir()}
	for _, name := range nodes()[1:] {
		d.servers.Do("start " + name)
	}
	d.servers.Do("start " + strings.Join(brokers(), " "))
	config := d.servers.Stores()
	d.newShop(t, &config)
	d.Site = rig.NewSite(t, d.throughProxies(t, config))
	t.ledger, t.shop = d.Ledger, d.shop
	d.Ledger.MayLag(correctionLimit)
	d.Ledger.MayErase(erasableUsers()...)

	var direct []string
	for _, name := range brokers() {
		direct = append(direct, d.addresses[name])
	}
	transport := &kafka.Transport{MetadataTTL: time.Second}
	t.Cleanup(transport.CloseIdleConnections)
	d.kafka = &kafka.Client{Addr: kafka.TCP(direct...), Transport: transport, Timeout: time.Minute}
	created, err := d.kafka.CreateTopics(t.Context(), &kafka.CreateTopicsRequest{
		Topics: []kafka.TopicConfig{{Topic: topic, NumPartitions: partitions, ReplicationFactor: len(brokers())}},
	})
	must(t, err)
	must(t, created.Errors[topic])

	d.Run("migrator init")
	archive := make([]rig.Event, archived)
	for i := range archive {
		archive[i] = d.Ledger.New("", time.Now().Add(-time.Duration(i)*time.Hour))
	}
	d.Import(archive...)
	d.Ledger.Seal()
	d.startTracker("a")
	d.startTracker("b")
	d.Config.Kafka.Brokers = direct // for the traffic alone: the file is not written again
	d.Traffic = d.StartTraffic()
	d.StartResending()
	d.awaitRecovery()
	return d
}

// throughProxies puts a proxy at the address that each server announces in the drill mode of dev/servers.sh.
func (d *drill) throughProxies(t *scoreboard, config rig.Config) rig.Config {
	cassandraPort := int(netip.MustParseAddrPort(config.Cassandra.Hosts[0]).Port())
	proxied := func(name string, host, portPastCassandra int) string {
		port := strconv.Itoa(cassandraPort + portPastCassandra)
		front := net.JoinHostPort(fmt.Sprint("127.0.1.", host), port)
		d.addresses[name] = net.JoinHostPort(fmt.Sprint("127.0.0.", host), port)
		d.proxies[name] = startProxy(t, front, d.addresses[name])
		return front
	}
	for i, server := range config.MySQL.Servers {
		dsn, err := mysql.ParseDSN(server.DSN)
		must(t, err)
		dsn.Addr = proxied(fmt.Sprint("mysql", i+1), 1, i-2)
		config.MySQL.Servers[i].DSN = dsn.FormatDSN()
	}
	config.Cassandra.Hosts = nil
	for i, name := range nodes() {
		config.Cassandra.Hosts = append(config.Cassandra.Hosts, proxied(name, i+1, 0))
	}
	config.Kafka = rig.Kafka{Topics: []string{topic}, Group: "drill"}
	for i, name := range brokers() {
		config.Kafka.Brokers = append(config.Kafka.Brokers, proxied(name, i+1, 6))
		d.addresses[name] = fmt.Sprintf("127.0.0.%d:%d", i+1, cassandraPort+2) // the listener that announces itself
	}
	if *full {
		config.Rollups = []rig.Rollup{rig.Spend}
	}
	config.Retention = "400d"
	config.AllowErasing()
	return config
}

// sql runs a statement as a server's administrator.
func (d *drill) sql(server, statement string) error {
	db := d.admin(server)
	defer db.Close()
	_, err := db.ExecContext(d.T.Context(), statement)
	return err
}

func (d *drill) admin(server string) *sql.DB {
	db, err := sql.Open("mysql", fmt.Sprintf("root@tcp(%s)/?sql_log_bin=0&multiStatements=true", d.addresses[server]))
	must(d.T, err)
	return db
}

// column returns the first column of a query's rows.
func (d *drill) column(server, query string) (values []string) {
	db := d.admin(server)
	defer db.Close()
	rows, err := db.QueryContext(d.T.Context(), query)
	must(d.T, err)
	defer rows.Close()
	names, err := rows.Columns()
	must(d.T, err)
	for rows.Next() {
		var first string
		must(d.T, rows.Scan(append([]any{&first}, slices.Repeat([]any{new(string)}, len(names)-1)...)...))
		values = append(values, first)
	}
	must(d.T, rows.Err())
	return values
}

// awaitWrites waits until every partition has had a record acknowledged that was produced after the call.
func (d *drill) awaitWrites() {
	var ends map[int]int64
	testenv.Await(d.T, "Kafka to answer", func() bool {
		ends = d.ends()
		return len(ends) == partitions
	})
	testenv.Await(d.T, "events to be acknowledged on every partition", func() bool { return d.committedPast(ends) })
}

// awaitRecovery waits for writes, and until every tracker answers for a history and a lookup.
func (d *drill) awaitRecovery() {
	d.awaitWrites()
	for _, tracker := range d.Trackers() {
		for _, list := range []rig.List{rig.History(rig.User(0)), rig.History(rig.User(1)), {Index: "campaign_id", Value: "1"}} {
			testenv.Await(d.T, "tracker "+tracker.Name+" to answer", func() bool { return tracker.Page(list, 1, "").Code == http.StatusOK })
		}
	}
}

// ends leaves out the partitions that Kafka cannot answer for.
func (d *drill) ends() map[int]int64 {
	request := &kafka.ListOffsetsRequest{Topics: map[string][]kafka.OffsetRequest{}}
	for partition := range partitions {
		request.Topics[topic] = append(request.Topics[topic], kafka.LastOffsetOf(partition))
	}
	ends := map[int]int64{}
	if response, err := d.kafka.ListOffsets(d.T.Context(), request); err == nil {
		for _, p := range response.Topics[topic] {
			if p.Error == nil && p.LastOffset >= 0 {
				ends[p.Partition] = p.LastOffset
			}
		}
	}
	return ends
}

func (d *drill) committedPast(ends map[int]int64) bool {
	request := &kafka.OffsetFetchRequest{GroupID: d.Config.Kafka.Group, Topics: map[string][]int{}}
	for partition := range ends {
		request.Topics[topic] = append(request.Topics[topic], partition)
	}
	response, err := d.kafka.OffsetFetch(d.T.Context(), request)
	if err != nil {
		return false
	}
	past := 0
	for _, p := range response.Topics[topic] {
		if p.Error == nil && p.CommittedOffset > ends[p.Partition] {
			past++
		}
	}
	return past == len(ends)
}
