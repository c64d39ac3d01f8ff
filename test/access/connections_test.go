package access

import (
	"fmt"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/app/cli"
	"github.com/crossfade/crossfade/internal/testenv"
)

// works stands for a connection's error where there is none.
const works = ""

// link is a config that works, and a command that connects with its last section.
type link struct{ name, before, section, line string }

// try changes one thing in the section.
func (s *servers) try(t *testing.T, l link, name, old, replacement, want string) {
	t.Run(l.name+"/"+name, func(t *testing.T) {
		if !strings.Contains(l.section, old) {
			t.Fatalf("%s is not in %s", old, l.section)
		}
		code := cli.ExitFailed
		if want == works {
			code = cli.ExitDone
		}
		s.run(t, l.before+strings.Replace(l.section, old, replacement, 1), l.line, code, want)
	})
}

func (s *servers) testConnections(t *testing.T) {
	mysql := link{"mysql", "", s.mysqlSection("viewer"), "migrator history"}
	cassandra := link{"cassandra", s.mysqlSection("setup") + indexSection, s.cassandraSection("setup"), "migrator init"}
	kafka := link{"kafka", "", s.kafkaSection("operator"), "tracker dead-letters list"}
	// A server that just hangs up leaves no more to say than this.
	const noCassandra, noKafka = "unable to connect", "cannot reach Kafka"

	for i, l := range []link{mysql, cassandra, kafka} {
		s.try(t, l, "right host name", "tls: {", "tls: {server_name: "+serverName+", ", works)
		s.try(t, l, "wrong host name", "tls: {", "tls: {server_name: other.test, ", "not other.test")
		s.try(t, l, "unknown authority", "ca.pem", "stranger.pem", "unknown authority")
		s.try(t, l, "system's authorities", "ca_file: ca.pem, ", "", "unknown authority")
		s.try(t, l, "missing file", "ca.pem", "none.pem", "tls.ca_file: open")
		s.try(t, l, "no client certificate", ", cert_file: client.pem, key_file: client.key", "", []string{"Access denied", noCassandra, noKafka}[i])
		s.try(t, l, "plaintext", ", "+ownTLS, "", []string{"Access denied", noCassandra, "expecting TLS"}[i])
		s.try(t, l, "wrong password", "${PASSWORD}", "${PASSWORD}!", []string{"Access denied", "password are incorrect", "Authentication Failed"}[i])
	}

	s.try(t, mysql, "tls=true beside a section", "/tracking", "/tracking?tls=true", works)
	root := link{"mysql", "", fmt.Sprintf(`mysql: {servers: [{name: east, dsn: "root@tcp(%s)/tracking?"}]}`, s.primary), mysql.line}
	s.try(t, root, "tls=true", "?", "?tls=true", "unknown authority")
	s.try(t, root, "tls=skip-verify", "?", "?tls=skip-verify", works)
	s.try(t, root, "tls=preferred", "?", "?tls=preferred", "use tls=true")
	s.try(t, root, "tls=false", "?", "?tls=false", "insecure transport")

	const login = `username: setup, password: "${PASSWORD}", `
	s.try(t, cassandra, "no login", login, "", "authentication required")

	const scram = `SCRAM-SHA-512, username: operator, password: "${PASSWORD}"`
	s.try(t, kafka, "SCRAM-SHA-256", "SHA-512", "SHA-256", works)
	s.try(t, kafka, "PLAIN", scram, "PLAIN, username: admin, password: admin", works)
	s.try(t, kafka, "wrong PLAIN password", scram, "PLAIN, username: admin, password: "+secret, "Authentication Failed")
	s.try(t, kafka, "no login", "sasl: {mechanism: "+scram+"}, ", "", noKafka)
	s.try(t, kafka, "no right to the topic", "operator", "viewer", "Topic Authorization Failed")
}

// testRefusedTracker follows a failed login into the log, the metrics and the status that other people read.
func (s *servers) testRefusedTracker(t *testing.T) {
	wrong := strings.ReplaceAll(s.cassandraSection("writer")+s.kafkaSection("writer"), "${PASSWORD}", "${PASSWORD}!")
	config := s.mysqlSection("writer") + wrong + indexSection
	tr := s.serve(t, config+httpSection)
	tr.awaitLog(t, "Authentication Failed")
	tr.await(t, "operate", "GET /metrics", "crossfade_ready 1")
	testenv.AwaitNoError(t, func() error {
		output, wait := s.launch(t.Context(), t, config, "migrator status")
		wait()
		if !strings.Contains(output.String(), "Authentication Failed") {
			return fmt.Errorf("the status does not show the failure:\n%s", output)
		}
		return nil
	})
}
