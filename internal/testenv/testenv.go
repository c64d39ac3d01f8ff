// Package testenv hands tests the real servers that `make test` starts, or skips them if there are none.
// It also has the one way for a test to wait, Await, and the check for leaked goroutines, Main.
package testenv

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
)

// Name returns a fresh lower-case name for a database, keyspace, topic or group.
func Name() string { return "t_" + strings.ToLower(rand.Text()[:12]) }

// Kafka returns the brokers' addresses.
func Kafka(t testing.TB) []string { return servers(t, "CROSSFADE_TEST_KAFKA", "Kafka") }

// Cassandra returns the nodes' addresses. Their data centre is datacenter1.
func Cassandra(t testing.TB) []string { return servers(t, "CROSSFADE_TEST_CASSANDRA", "Cassandra") }

// MySQL returns the DSN of a new, empty database on each of two servers, and drops them after the test.
func MySQL(t testing.TB) []string {
	t.Helper()
	admins := servers(t, "CROSSFADE_TEST_MYSQL", "MySQL")
	return []string{newDatabase(t, admins[0]), newDatabase(t, admins[len(admins)-1])}
}

// MariaDB returns the DSN of a new, empty database, and drops it after the test.
func MariaDB(t testing.TB) string {
	t.Helper()
	return newDatabase(t, servers(t, "CROSSFADE_TEST_MARIADB", "MariaDB")[0])
}

// MySQL57 returns the DSN of a new, empty database on MySQL 5.7, and drops it after the test.
func MySQL57(t testing.TB) string {
	t.Helper()
	return newDatabase(t, servers(t, "CROSSFADE_TEST_MYSQL57", "MySQL 5.7")[0])
}

// OnEachMySQL runs a subtest on MySQL 8, on MySQL 5.7 and on MariaDB, with the DSN of a new, empty database.
func OnEachMySQL(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Run("MySQL", func(t *testing.T) { test(t, MySQL(t)[0]) })
	t.Run("MySQL57", func(t *testing.T) { test(t, MySQL57(t)) })
	t.Run("MariaDB", func(t *testing.T) { test(t, MariaDB(t)) })
}

// Numbers returns a derived table whose column n runs from 1 to count. MySQL 5.7 has no recursive queries.
func Numbers(count int) string {
	const digits = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4" +
		" UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	sum, tables := "1+d1.d", digits+" d1"
	for scale := 10; scale < count; scale *= 10 {
		sum += fmt.Sprintf("+d%d.d*%[1]d", scale)
		tables += fmt.Sprintf(", %s d%d", digits, scale)
	}
	return fmt.Sprintf("(SELECT %s n FROM %s WHERE %[1]s <= %[3]d ORDER BY 1 LIMIT %[3]d) numbers", sum, tables, count)
}

func newDatabase(t testing.TB, adminDSN string) string {
	t.Helper()
	dsn, err := mysql.ParseDSN(adminDSN)
	if err != nil {
		t.Fatal(err)
	}
	db, err := sql.Open("mysql", adminDSN)
	if err != nil {
		t.Fatal(err)
	}
	dsn.DBName = Name()
	t.Cleanup(func() {
		_, _ = db.ExecContext(context.Background(), "DROP DATABASE IF EXISTS "+dsn.DBName)
		_ = db.Close()
	})
	if _, err := db.ExecContext(t.Context(), "CREATE DATABASE "+dsn.DBName); err != nil {
		t.Fatal(err)
	}
	return dsn.FormatDSN()
}

func servers(t testing.TB, variable, kind string) []string {
	t.Helper()
	list := os.Getenv(variable)
	if list == "" {
		Missing(t, fmt.Sprintf("%s: run `make test`, or set %s", kind, variable))
	}
	return strings.Split(list, ",")
}

// Must ends a test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var announced sync.Map

// Missing skips a test that lacks something, or fails it where CROSSFADE_TEST_REQUIRE is set.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CROSSFADE_TEST_REQUIRE") != "" {
		t.Fatalf("this test needs %s", what)
	}
	// Without -v, `go test ./...` hides all that a passing package prints, so tell the terminal itself.
	if _, done := announced.LoadOrStore(what, true); !done {
		if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			_, _ = fmt.Fprintf(terminal, "skipping the tests that need %s\n", what)
			_ = terminal.Close()
		}
	}
	t.Skipf("needs %s", what)
}
