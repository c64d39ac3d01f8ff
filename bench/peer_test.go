//go:build linux

package bench

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/testenv"
)

// peerTables gives the partition key of each table in which a peer stores a click.
var peerTables = map[string]string{"events": "user_id text", "by_click": "click_id text", "by_campaign": "campaign_id int"}

func newPeerKeyspace(b testing.TB, cql *gocql.Session) string {
	keyspace := testenv.Name()
	must(b, cql.Query("CREATE KEYSPACE "+keyspace+" WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': 1}").Exec())
	b.Cleanup(func() { _ = cql.Query("DROP KEYSPACE " + keyspace).Exec() })
	for table, key := range peerTables {
		must(b, cql.Query(fmt.Sprintf("CREATE TABLE %s.%s (%s, time timestamp, id text, body text, PRIMARY KEY (%s, time, id))", keyspace, table, key, strings.Fields(key)[0])).Exec())
	}
	return keyspace
}

// javaPeer is a running Peer.java, which takes commands and gives answers a line at a time.
type javaPeer struct {
	pid      int
	commands io.Writer
	answers  *bufio.Scanner
}

// startJavaPeer fetches the jars of a folder's pom.xml, compiles its Peer.java, and runs that.
func startJavaPeer(b testing.TB, folder string, options []string, args ...string) javaPeer {
	dir := b.TempDir()
	for _, build := range [][]string{
		{"mvn", "-B", "-q", "-f", folder + "/pom.xml", "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=" + dir},
		{"javac", "-nowarn", "-proc:none", "-d", dir, "-cp", filepath.Join(dir, "*"), folder + "/Peer.java"},
	} {
		if output, err := exec.CommandContext(b.Context(), build[0], build[1:]...).CombinedOutput(); err != nil {
			b.Fatalf("%s: %v\n%s", build[0], err, output)
		}
	}
	cmd := exec.CommandContext(b.Context(), "java", "-Xmx4G", "-XX:+UseParallelGC", "-Ddatastax-java-driver.basic.request.timeout=60 seconds", "-cp", dir+":"+filepath.Join(dir, "*"))
	cmd.Args = append(append(append(cmd.Args, options...), "Peer"), args...)
	log, err := os.Create(filepath.Join(dir, "log"))
	must(b, err)
	cmd.Env, cmd.Stderr = append(os.Environ(), "SPARK_LOCAL_IP=127.0.0.1"), log
	commands, err := cmd.StdinPipe()
	must(b, err)
	answers, err := cmd.StdoutPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if text, _ := os.ReadFile(log.Name()); b.Failed() {
			fmt.Printf("the log of %s ends:\n%s\n", folder, text[max(0, len(text)-3000):])
		}
	})
	return javaPeer{cmd.Process.Pid, commands, bufio.NewScanner(answers)}
}
