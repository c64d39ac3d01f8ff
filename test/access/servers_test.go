package access

import (
	"bufio"
	"bytes"
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"hash"
	"io"
	"log"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/gocql/gocql"
	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"

	"github.com/crossfade/crossfade/internal/testenv"
)

// servers is a private set that insists on TLS and accounts, and its administrators' connections.
type servers struct {
	dir                                 string // of certificates and configs
	tls                                 *tls.Config
	primary, replica, cassandra, broker string

	mysql *sql.DB
	cql   *gocql.Session
	kafka *kafka.Client
}

func start(t *testing.T) *servers {
	if os.Getenv("CROSSFADE_TEST_REQUIRE") == "" {
		testenv.Missing(t, "secured servers of their own: run `make test`")
	}
	offset, _ := strconv.Atoi(os.Getenv("CROSSFADE_SERVERS_OFFSET")) // 0 if unset
	offset += 300
	address := func(port int) string { return fmt.Sprint("127.0.0.1:", port+offset) }
	s := &servers{dir: t.TempDir(), primary: address(21001), replica: address(21002), cassandra: address(21003), broker: address(21005)}
	s.tls = writeCertificates(t, s.dir)

	// The script removes the servers when cat's input closes, so also if this process is killed.
	script := exec.CommandContext(context.Background(), "../../dev/servers.sh", "run", "sh", "-c", "echo started; exec cat")
	script.Env = append(os.Environ(), "CROSSFADE_SERVERS_CERTS="+s.dir, fmt.Sprint("CROSSFADE_SERVERS_OFFSET=", offset),
		"CROSSFADE_TEST_MYSQL=", "CROSSFADE_TEST_CASSANDRA=", "CROSSFADE_TEST_KAFKA=")
	var complaints bytes.Buffer
	script.Stderr = &complaints
	input, err := script.StdinPipe()
	must(t, err)
	output, err := script.StdoutPipe()
	must(t, err)
	must(t, script.Start())
	t.Cleanup(func() {
		if err := errors.Join(input.Close(), script.Wait()); err != nil {
			t.Errorf("dev/servers.sh: %v\n%s", err, &complaints)
		}
	})
	_, err = bufio.NewReader(output).ReadString('\n')
	must(t, err)
	s.administer(t)
	return s
}

func (s *servers) administer(t *testing.T) {
	s.mysql = s.root(t, s.primary)
	host, port, _ := strings.Cut(s.primary, ":")
	_, err := s.root(t, s.replica).ExecContext(t.Context(), fmt.Sprintf(
		"CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%s, SOURCE_USER='root', SOURCE_SSL=1; START REPLICA", host, port))
	must(t, err)

	cluster := gocql.NewCluster(s.cassandra)
	cluster.SslOpts, cluster.Authenticator = &gocql.SslOptions{Config: s.tls}, gocql.PasswordAuthenticator{Username: "cassandra", Password: "cassandra"}
	cluster.ProtoVersion, cluster.Timeout, cluster.Logger = 4, time.Minute, log.New(io.Discard, "", 0)
	testenv.AwaitNoError(t, func() (err error) {
		s.cql, err = cluster.CreateSession()
		return err
	})
	t.Cleanup(s.cql.Close)

	transport := &kafka.Transport{TLS: s.tls, SASL: plain.Mechanism{Username: "admin", Password: "admin"}}
	t.Cleanup(transport.CloseIdleConnections)
	s.kafka = &kafka.Client{Addr: kafka.TCP(s.broker), Transport: transport}
	testenv.AwaitNoError(t, func() error {
		_, err := s.kafka.Metadata(t.Context(), &kafka.MetadataRequest{})
		return err
	})
}

func (s *servers) root(t *testing.T, address string) *sql.DB {
	settings := mysql.NewConfig()
	settings.User, settings.Addr, settings.TLS, settings.MultiStatements = "root", address, s.tls, true
	connector, err := mysql.NewConnector(settings)
	must(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { db.Close() })
	return db
}

// onMySQL runs statements on the primary, and waits for the replica.
func (s *servers) onMySQL(t *testing.T, statements string) {
	t.Helper()
	_, err := s.mysql.ExecContext(t.Context(), statements)
	must(t, err)
	var file, position, rest string
	must(t, s.mysql.QueryRowContext(t.Context(), "SHOW BINARY LOG STATUS").Scan(&file, &position, &rest, &rest, &rest))
	var awaited uint
	must(t, s.root(t, s.replica).QueryRowContext(t.Context(), "SELECT SOURCE_POS_WAIT(?, ?, 120)", file, position).Scan(&awaited))
}

func (s *servers) onCassandra(t *testing.T, statements string) {
	t.Helper()
	for statement := range strings.Lines(statements) {
		must(t, s.cql.Query(statement).Exec())
	}
}

// createAccount gives it a login on every server, and no rights.
func (s *servers) createAccount(t *testing.T, name string) {
	quoted := "'" + strings.ReplaceAll(password, "'", "''") + "'"
	s.onMySQL(t, fmt.Sprintf("CREATE USER %s IDENTIFIED BY %s REQUIRE X509", name, strings.ReplaceAll(quoted, `\`, `\\`)))
	s.onCassandra(t, fmt.Sprintf("CREATE ROLE %s WITH LOGIN = true AND PASSWORD = %s", name, quoted))
	for mechanism, digest := range map[kafka.ScramMechanism]func() hash.Hash{kafka.ScramMechanismSha256: sha256.New, kafka.ScramMechanismSha512: sha512.New} {
		login := kafka.UserScramCredentialsUpsertion{Name: name, Mechanism: mechanism, Iterations: 4096, Salt: []byte(name)}
		var err error
		login.SaltedPassword, err = pbkdf2.Key(digest, password, login.Salt, login.Iterations, digest().Size())
		must(t, err)
		response, err := s.kafka.AlterUserScramCredentials(t.Context(), &kafka.AlterUserScramCredentialsRequest{Upsertions: []kafka.UserScramCredentialsUpsertion{login}})
		must(t, err)
		must(t, response.Results[0].Error)
	}
}

// allow applies the manual's table of Kafka rights, and waits until the broker has them.
func (s *servers) allow(t *testing.T, manual string) {
	var rights []kafka.ACLEntry
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (topic|group) \\| `(.+)` \\| (.+) \\|$").FindAllStringSubmatch(manual, -1) {
		for operation := range strings.SplitSeq(row[4], ", ") {
			right := kafka.ACLEntry{
				Principal: "User:" + row[1], ResourceName: row[3], Host: "*",
				ResourcePatternType: kafka.PatternTypeLiteral, PermissionType: kafka.ACLPermissionTypeAllow,
			}
			must(t, errors.Join(right.ResourceType.UnmarshalText([]byte(row[2])), right.Operation.UnmarshalText([]byte(operation))))
			rights = append(rights, right)
		}
	}
	response, err := s.kafka.CreateACLs(t.Context(), &kafka.CreateACLsRequest{ACLs: rights})
	must(t, err)
	must(t, errors.Join(response.Errors...))
	testenv.AwaitNoError(t, func() error {
		known, err := s.kafka.DescribeACLs(t.Context(), &kafka.DescribeACLsRequest{Filter: kafka.ACLFilter{
			ResourceTypeFilter: kafka.ResourceTypeAny, ResourcePatternTypeFilter: kafka.PatternTypeAny,
			Operation: kafka.ACLOperationTypeAny, PermissionType: kafka.ACLPermissionTypeAny,
		}})
		if err == nil && len(known.Resources) == 0 {
			err = errors.New("the broker knows no rights")
		}
		return err
	})
}
