//go:build linux

package bench

import (
	"database/sql"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/testenv"
)

// spark is a running spark/Peer.java, with a keyspace of its own.
type spark struct {
	javaPeer
	b        testing.TB
	cql      *gocql.Session
	keyspace string
	db       *sql.DB
}

func startSpark(b testing.TB, dsn string) *spark {
	s := &spark{b: b, cql: openCassandra(b, testenv.Cassandra(b)), db: openMySQL(b, dsn)}
	s.keyspace = newPeerKeyspace(b, s.cql)
	execute(b, s.db, `CREATE TABLE peer_events (user_id VARCHAR(64), time DATETIME(6), id VARCHAR(64), click_id VARCHAR(64), campaign_id INT,
		body TEXT, PRIMARY KEY (user_id, time, id), KEY (click_id), KEY (campaign_id, time)) CHARSET ascii COLLATE ascii_bin`)

	var options []string
	for _, pkg := range strings.Fields("java.lang java.lang.invoke java.io java.net java.nio java.util java.util.concurrent sun.nio.ch sun.util.calendar") {
		options = append(options, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	host, port, err := net.SplitHostPort(testenv.Cassandra(b)[0])
	must(b, err)
	server, err := mysql.ParseDSN(dsn)
	must(b, err)
	jdbc := fmt.Sprintf("jdbc:mysql://%s/%s?user=%s&sslMode=DISABLED&rewriteBatchedStatements=true", server.Addr, server.DBName, server.User)
	s.javaPeer = startJavaPeer(b, "spark", options, host, port, os.Getenv("CROSSFADE_CASSANDRA_JMX_PORT"), s.keyspace, strings.Join(testenv.Kafka(b), ","), jdbc)
	return s
}

// ask has the peer time one command, which leaves its start-up out.
func (s *spark) ask(command string, args ...any) cost {
	s.b.Helper()
	busy := machineCPU()
	fmt.Fprintf(s.commands, command+"\n", args...)
	for s.answers.Scan() {
		var took, cpu float64
		var differences int
		if _, err := fmt.Sscanf(s.answers.Text(), "done %g %g %d", &took, &cpu, &differences); err != nil {
			continue
		}
		if differences > 0 {
			s.b.Fatalf("Spark found %d differences in its own copy", differences)
		}
		own := time.Duration(cpu * 1e9)
		return cost{time.Duration(took * 1e9), own, machineCPU() - busy - own, peakMiB(s.pid)}
	}
	s.b.Fatal("Spark has ended")
	return cost{}
}

// checkAndEmpty checks that every event arrived, and removes them.
func (s *spark) checkAndEmpty(events int, inMySQL bool) {
	for table, key := range peerTables {
		expectRows(s.b, s.cql, s.keyspace+"."+table, strings.Fields(key)[0], events)
		must(s.b, s.cql.Query("TRUNCATE "+s.keyspace+"."+table).Exec())
	}
	if inMySQL {
		expectMySQLRows(s.b, s.db, "peer_events", events)
		execute(s.b, s.db, "TRUNCATE peer_events")
	}
}
