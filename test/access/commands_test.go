package access

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/app/cli"
	"github.com/crossfade/crossfade/internal/testenv"
)

const (
	// secret is part of every password and token, right or wrong, and survives any quoting.
	secret = "hunter2"
	// password has what a DSN, YAML, SQL or SASLprep would take for syntax, or alter.
	password = secret + "@tcp(x)/:?&=%41 #,'\"\\${X}\tª\u00a0é"

	ownTLS = "tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}"
)

func token(right string) string { return right + strings.Repeat(secret, 5) }

func (s *servers) mysqlSection(account string) string {
	return fmt.Sprintf(`
mysql:
  servers:
    - {name: east, dsn: "%[1]s:${PASSWORD}@tcp(%[2]s)/tracking", replica: "%[1]s:${PASSWORD}@tcp(%[3]s)/tracking", %[4]s}
  tables:
    - {name: clicks, user_id: visitor, time: created_at}`, account, s.primary, s.replica, ownTLS)
}

func (s *servers) cassandraSection(account string) string {
	return fmt.Sprintf(`
cassandra: {hosts: %q, keyspace: tracking, username: %s, password: "${PASSWORD}", %s}`, s.cassandra, account, ownTLS)
}

func (s *servers) kafkaSection(account string) string {
	return fmt.Sprintf(`
kafka: {brokers: %q, sasl: {mechanism: SCRAM-SHA-512, username: %s, password: "${PASSWORD}"}, %s}`, s.broker, account, ownTLS)
}

const indexSection = "\nindexes: [{name: campaign, bucket: 24h}]"

// as returns the whole config of an account.
func (s *servers) as(account string) string {
	return s.mysqlSection(account) + s.cassandraSection(account) + s.kafkaSection(account) + indexSection
}

// transcript is all that a command prints.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *transcript) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *transcript) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// launch starts a command line. Wait returns its exit code, and fails the test if it showed a secret.
func (s *servers) launch(ctx context.Context, t *testing.T, config, line string) (output *transcript, wait func() int) {
	path := filepath.Join(s.dir, testenv.Name()+".yaml")
	must(t, os.WriteFile(path, []byte(config), 0o600))
	words := strings.Fields(line)
	program := map[string]cli.Program{"tracker": cli.Tracker, "migrator": cli.Migrator, "verifier": cli.Verifier}[words[0]]
	output, code := &transcript{}, make(chan int, 1)
	go func() {
		code <- (&cli.App{Out: output, Err: output}).Run(ctx, program, append(words[1:], "--config", path))
	}()
	return output, func() int {
		defer func() { keepsSecrets(t, line, output.String()) }()
		return <-code
	}
}

// run checks a command's exit code, and that it prints want.
func (s *servers) run(t *testing.T, config, line string, code int, want string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	began := time.Now()
	output, wait := s.launch(ctx, t, config, line)
	got := wait()
	t.Logf("%s (%.1f s)\n%s", line, time.Since(began).Seconds(), output)
	if got != code || !strings.Contains(output.String(), want) {
		t.Fatalf("%s exited with %d; want %d and %q", line, got, code, want)
	}
}

func keepsSecrets(t *testing.T, what, text string) {
	t.Helper()
	if strings.Contains(text, secret) || strings.Contains(text, "PRIVATE KEY") {
		t.Errorf("%s shows a secret:\n%s", what, text)
	}
}

var must = testenv.Must
