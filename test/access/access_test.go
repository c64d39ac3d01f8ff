// Package access tests the commands against servers that insist on TLS, passwords and rights.
package access

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/app/cli"
	"github.com/crossfade/crossfade/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSecuredServers(t *testing.T) {
	s := start(t)
	t.Setenv("PASSWORD", password)
	if t.Run("set up", s.setUp) {
		t.Run("connections", s.testConnections)
		t.Run("tracker with wrong passwords", s.testRefusedTracker)
		t.Run("migration", s.testMigration)
	}
}

// setUp makes a site with exactly the rights that the manual grants.
func (s *servers) setUp(t *testing.T) {
	manual, err := os.ReadFile("../../docs/security.md")
	must(t, err)
	blocks := func(language string) (found []string) {
		for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(manual, -1) {
			found = append(found, string(block[1]))
		}
		return found
	}
	for _, account := range []string{"setup", "writer", "operator", "viewer", "copier"} {
		s.createAccount(t, account)
	}
	s.allow(t, string(manual))
	s.onMySQL(t, `CREATE DATABASE tracking;
		CREATE TABLE tracking.clicks (id INT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(20), created_at DATETIME, campaign INT, KEY (visitor), KEY (campaign));
		INSERT INTO tracking.clicks VALUES (1, 'u', '2020-01-01', 7), (2, 'v', '2020-01-02', 7);`+blocks("sql")[0]+blocks("sql")[2])
	s.onCassandra(t, createKeyspace+blocks("cql")[0])
	s.run(t, s.as("copier"), "migrator copy --state "+filepath.Join(s.dir, "copy.db"), cli.ExitDone, "equal")
	s.onCassandra(t, "DROP KEYSPACE tracking\n"+createKeyspace+blocks("cql")[0])
	s.run(t, s.as("setup"), "migrator init", cli.ExitDone, "created the topic events.dead")
	s.run(t, s.as("setup"), "migrator init", cli.ExitDone, "nothing has changed")
	s.onMySQL(t, blocks("sql")[1])
	s.onCassandra(t, blocks("cql")[1])
}

const createKeyspace = "CREATE KEYSPACE tracking WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': 1}\n"

// testMigration runs each command under the account that the manual names for it.
func (s *servers) testMigration(t *testing.T) {
	run := func(account, line, want string) {
		t.Helper()
		s.run(t, s.as(account), line, cli.ExitDone, want)
	}
	tr := s.serve(t, s.as("writer")+httpSection)
	track := func(id, more string) {
		t.Helper()
		tr.await(t, "write", fmt.Sprintf(`POST /v1/events {"user_id":"u","id":%q,"time":1600000000,"campaign":7%s}`, id, more), "202 Accepted")
		tr.await(t, "read", "GET /v1/lookup/campaign/7", id)
	}
	track("before", "")
	file := filepath.Join(s.dir, "events.jsonl")
	must(t, os.WriteFile(file, []byte(`{"user_id":"u","id":"before","time":1600000001,"event_version":2,"type":"corrected","campaign":7}`), 0o600))
	run("writer", "tracker import --json "+file, `"accepted":1`)

	testenv.AwaitNoError(t, func() error { // the administrator's client may not have heard of the topic yet
		record := kafka.Record{Value: kafka.NewBytes([]byte(`{"who":"w"}`))}
		_, err := s.kafka.Produce(t.Context(), &kafka.ProduceRequest{Topic: "events", RequiredAcks: kafka.RequireAll, Records: kafka.NewRecordReader(record)})
		return err
	})
	tr.await(t, "operate", "GET /metrics", "crossfade_dead_letters_total 1")
	run("operator", "tracker dead-letters list", "user_id is missing")
	s.run(t, s.as("writer")+"\nevents: {fields: {user_id: who}}", "tracker dead-letters replay", cli.ExitDone, "1 replayed")

	run("writer", "migrator check", "it holds every change to this table")
	run("operator", "migrator phase dual-write", "moved")
	run("operator", "migrator throttle --rate 100000", "limited")
	run("writer", "migrator backfill", " written")
	run("operator", "verifier run", "equal")
	s.onCassandra(t, "TRUNCATE tracking.events")
	for _, server := range []string{s.primary, s.replica} { // so that no follower sees it
		_, err := s.root(t, server).ExecContext(t.Context(), "SET sql_log_bin = 0; DELETE FROM tracking.clicks WHERE id = 2")
		must(t, err)
	}
	s.onMySQL(t, "INSERT INTO tracking.clicks VALUES (3, NULL, '2020-01-03', 7)")
	run("writer", "verifier run --repair --prune", "1 extra")
	run("operator", "migrator quarantine list", "east/clicks/3")
	run("operator", "migrator quarantine accept --reason test", "stay in their tables")
	run("writer", "migrator run --steps 100 --soak 0s", "cassandra-read")
	track("during", "")
	s.onMySQL(t, "UPDATE tracking.clicks SET campaign = 8 WHERE id = 1")
	tr.await(t, "read", "GET /v1/lookup/campaign/8", "east/clicks/1") // from Cassandra, so the log was read over TLS
	run("viewer", "migrator status", "of log left before a gap")
	run("operator", "verifier run", "equal")
	run("operator", "verifier user u", "during")
	run("operator", "tracker user u", "corrected")
	run("operator", "tracker lookup campaign 7", "during")
	run("operator", "tracker export", "during")
	run("viewer", "migrator status", "cassandra-read")
	run("viewer", "migrator mismatches", "no mismatches")

	run("operator", "migrator phase cassandra", "moved")
	track("after", "")
	s.onMySQL(t, "UPDATE tracking.clicks SET campaign = 9 WHERE id = 1")
	tr.await(t, "read", "GET /v1/lookup/campaign/9", "east/clicks/1")
	run("writer", "migrator backfill --reverse", " written")
	run("operator", "migrator phase cassandra", "moved")
	run("operator", "migrator retire --quiet-for 0s", "retired")
	track("retired", "")
	run("viewer", "migrator status --json", `"phase":"cassandra"`)
	run("viewer", "migrator history", "retire")
	run("operator", "tracker user u", "retired")
	if log := tr.log.String(); strings.Contains(log, "denied") || strings.Contains(log, "permission") || strings.Contains(log, "Authorization") {
		t.Errorf("the tracker lacked a right:\n%s", log)
	}
}
