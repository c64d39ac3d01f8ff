//go:build linux

package bench

import (
	"bufio"
	"database/sql"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/testenv"
)

// spark is a running spark/Peer.java, with a keyspace of its own.
type spark struct {
	b        testing.TB
	pid      int
	commands io.Writer
	answers  *bufio.Scanner
	cql      *gocql.Session
	keyspace string
	db       *sql.DB
}

var sparkTables = map[string]string{"events": "user_id text", "by_click": "click_id text", "by_campaign": "campaign_id int"}

func startSpark(b testing.TB, dsn string) *spark {
	s := &spark{b: b, cql: openCassandra(b, testenv.Cassandra(b)), keyspace: testenv.Name(), db: openMySQL(b, dsn)}
	must(b, s.cql.Query("CREATE KEYSPACE "+s.keyspace+" WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': 1}").Exec())
	b.Cleanup(func() { _ = s.cql.Query("DROP KEYSPACE " + s.keyspace).Exec() })
	for table, key := range sparkTables {
		must(b, s.cql.Query(fmt.Sprintf("CREATE TABLE %s.%s (%s, time timestamp, id text, body text, PRIMARY KEY (%s, time, id))", s.keyspace, table, key, strings.Fields(key)[0])).Exec())
	}
	execute(b, s.db, `CREATE TABLE peer_events (user_id VARCHAR(64), time DATETIME(6), id VARCHAR(64), click_id VARCHAR(64), campaign_id INT,
		body TEXT, PRIMARY KEY (user_id, time, id), KEY (click_id), KEY (campaign_id, time)) CHARSET ascii COLLATE ascii_bin`)

	dir := b.TempDir()
	for _, build := range [][]string{
		{"mvn", "-B", "-q", "-f", "spark/pom.xml", "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=" + dir},
		{"javac", "-nowarn", "-proc:none", "-d", dir, "-cp", filepath.Join(dir, "*"), "spark/Peer.java"},
	} {
		if output, err := exec.CommandContext(b.Context(), build[0], build[1:]...).CombinedOutput(); err != nil {
			b.Fatalf("%s: %v\n%s", build[0], err, output)
		}
	}
	args := []string{"-Xmx4G", "-XX:+UseParallelGC", "-Ddatastax-java-driver.basic.request.timeout=60 seconds", "-cp", dir + ":" + filepath.Join(dir, "*")}
	for _, pkg := range strings.Fields("java.lang java.lang.invoke java.io java.net java.nio java.util java.util.concurrent sun.nio.ch sun.util.calendar") {
		args = append(args, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	host, port, err := net.SplitHostPort(testenv.Cassandra(b)[0])
	must(b, err)
	server, err := mysql.ParseDSN(dsn)
	must(b, err)
	jdbc := fmt.Sprintf("jdbc:mysql://%s/%s?user=%s&sslMode=DISABLED&rewriteBatchedStatements=true", server.Addr, server.DBName, server.User)
	args = append(args, "Peer", host, port, os.Getenv("CROSSFADE_CASSANDRA_JMX_PORT"), s.keyspace, strings.Join(testenv.Kafka(b), ","), jdbc)
	cmd := exec.CommandContext(b.Context(), "java", args...)
	log, err := os.Create(filepath.Join(dir, "log"))
	must(b, err)
	cmd.Env, cmd.Stderr = append(os.Environ(), "SPARK_LOCAL_IP=127.0.0.1"), log
	s.commands, err = cmd.StdinPipe()
	must(b, err)
	answers, err := cmd.StdoutPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if text, _ := os.ReadFile(log.Name()); b.Failed() {
			fmt.Printf("Spark's log ends:\n%s\n", text[max(0, len(text)-3000):])
		}
	})
	s.pid, s.answers = cmd.Process.Pid, bufio.NewScanner(answers)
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
	for table, key := range sparkTables {
		expectRows(s.b, s.cql, s.keyspace+"."+table, strings.Fields(key)[0], events)
		must(s.b, s.cql.Query("TRUNCATE "+s.keyspace+"."+table).Exec())
	}
	if inMySQL {
		expectMySQLRows(s.b, s.db, "peer_events", events)
		execute(s.b, s.db, "TRUNCATE peer_events")
	}
}
