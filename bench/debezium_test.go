//go:build linux

package bench

import (
	"fmt"
	"hash/maphash"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/testenv"
)

// debezium is a running debezium/Peer.java, which copies an application's table into a keyspace of its own.
type debezium struct {
	javaPeer
	b        testing.TB
	app      *application
	cql      *gocql.Session
	keyspace string
}

func startDebezium(b testing.TB, app *application) *debezium {
	d := &debezium{b: b, app: app, cql: openCassandra(b, testenv.Cassandra(b))}
	d.keyspace = newPeerKeyspace(b, d.cql)
	host, port, err := net.SplitHostPort(testenv.Cassandra(b)[0])
	must(b, err)
	server, err := mysql.ParseDSN(app.dsn)
	must(b, err)
	mysqlHost, mysqlPort, err := net.SplitHostPort(server.Addr)
	must(b, err)
	options := []string{
		"-Xms2G", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Ddatastax-java-driver.basic.request.consistency=LOCAL_QUORUM", "-Ddatastax-java-driver.advanced.protocol.version=V4",
		"-Ddatastax-java-driver.advanced.request.log-warnings=false",
	}
	d.javaPeer = startJavaPeer(b, "debezium", options, host, port, d.keyspace, mysqlHost, mysqlPort, server.User, server.DBName, b.TempDir())
	return d
}

func (d *debezium) ask(command, answer string) {
	d.b.Helper()
	fmt.Fprintln(d.commands, command)
	for d.answers.Scan() {
		if d.answers.Text() == answer {
			return
		}
	}
	d.b.Fatal("Debezium has ended")
}

// catchUp runs an engine until it has applied the log up to a marker. The time counts from the engine's first records.
func (d *debezium) catchUp(writes, marker string) cost {
	d.ask("start "+writes, "reading")
	busy, before, start := machineCPU(), processCPU(d.pid), time.Now()
	done := d.app.appliedThrough(marker, d.cql, d.keyspace+".events", "user_id")
	for !done() {
		if peakMiB(d.pid) == 0 {
			d.b.Fatal("Debezium has ended")
		}
		time.Sleep(25 * time.Millisecond)
	}
	own := processCPU(d.pid) - before
	c := cost{time.Since(start), own, machineCPU() - busy - own, peakMiB(d.pid)}
	d.ask("stop", "stopped")
	return c
}

// tally stands for a set of rows, whatever their order.
type tally struct{ rows, sum uint64 }

var tallySeed = maphash.MakeSeed()

func (t *tally) add(partition string, at time.Time, id, body string) {
	t.rows++
	t.sum += maphash.Comparable(tallySeed, [...]string{partition, at.UTC().Format(time.RFC3339Nano), id, body})
}

// check compares every row of the peer's three tables with the application's table.
func (d *debezium) check() {
	rows, err := d.app.db.QueryContext(d.b.Context(), `SELECT visitor, click_id, campaign_id, CAST(created_at AS CHAR), id,
		CONCAT('{"click_id":"', click_id, '","campaign_id":', campaign_id, ',"device":"', device, '","cost":', cost,
			',"keyword":"', keyword, '","url":"', url, '","country":"', country, '"}') FROM clicks`)
	must(d.b, err)
	defer rows.Close()
	want := map[string]*tally{"events": {}, "by_click": {}, "by_campaign": {}}
	for rows.Next() {
		var user, clickID, campaign, created, id, body string
		must(d.b, rows.Scan(&user, &clickID, &campaign, &created, &id, &body))
		at, err := time.Parse(time.DateTime, created)
		must(d.b, err)
		want["events"].add(user, at, id, body)
		want["by_click"].add(clickID, at, id, body)
		want["by_campaign"].add(campaign, at, id, body)
	}
	must(d.b, rows.Err())
	var group errgroup.Group
	for table, key := range peerTables {
		group.Go(func() error {
			var got tally
			var partition, id, body string
			var at time.Time
			stored := d.cql.Query(fmt.Sprintf("SELECT CAST(%s AS text), time, id, body FROM %s.%s", strings.Fields(key)[0], d.keyspace, table)).Iter()
			for stored.Scan(&partition, &at, &id, &body) {
				got.add(partition, at, id, body)
			}
			if err := stored.Close(); err != nil || got == *want[table] {
				return err
			}
			return fmt.Errorf("the %d rows of Debezium's %s differ from the %d of MySQL", got.rows, table, want[table].rows)
		})
	}
	must(d.b, group.Wait())
}
