//go:build linux

// Package oldtables runs the commands on tables that an application had before Crossfade, on real servers.
package oldtables

import (
	"database/sql"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var must = testenv.Must

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// database is the old application's connection.
type database struct {
	*sql.DB
	t   testing.TB
	dsn *mysql.Config
}

func openDatabase(t testing.TB, dsn string) database {
	t.Helper()
	config, err := mysql.ParseDSN(dsn)
	must(t, err)
	application := config.Clone()
	application.MultiStatements = true
	application.Params = map[string]string{"sql_mode": "''", "time_zone": "'+00:00'"}
	db, err := sql.Open("mysql", application.FormatDSN())
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return database{db, t, config}
}

func (d database) exec(statements string, args ...any) {
	d.t.Helper()
	_, err := d.ExecContext(d.t.Context(), statements, args...)
	must(d.t, err)
}

func (d database) count(query string, args ...any) (n int) {
	d.t.Helper()
	must(d.t, d.QueryRowContext(d.t.Context(), query, args...).Scan(&n))
	return n
}

// begin runs a statement in a transaction that stays open.
func (d database) begin(statement string) *sql.Tx {
	d.t.Helper()
	tx, err := d.BeginTx(d.t.Context(), nil)
	must(d.t, err)
	_, err = tx.ExecContext(d.t.Context(), statement)
	must(d.t, err)
	return tx
}

// fill inserts a row for each n from 1 to rows.
func (d database) fill(table string, rows int, selection string) {
	d.t.Helper()
	d.exec(fmt.Sprintf("INSERT INTO %s SELECT %s FROM %s", table, selection, testenv.Numbers(rows)))
}

// reader returns the DSN of a new account that has only SELECT.
func (d database) reader() string {
	d.t.Helper()
	account := d.dsn.Clone()
	account.User, account.Passwd = testenv.Name(), testenv.Name()
	d.exec(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%s'; GRANT SELECT ON %s.* TO %[1]s", account.User, account.Passwd, account.DBName))
	d.t.Cleanup(func() {
		_, err := d.Exec("DROP USER " + account.User) //nolint:noctx // the test's context has ended
		must(d.t, err)
	})
	return account.FormatDSN()
}

const clicksMapping = `{name: clicks, user_id: visitor, time: created_at, type_value: click, exclude: [id]}`

// addClicks makes the table clicks, with ids from 1 and the visitors v0 to v9. Its campaigns are not the traffic's.
func (d database) addClicks(rows int) {
	d.t.Helper()
	d.exec(`CREATE TABLE clicks (id BIGINT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(64), created_at DATETIME, click_id VARCHAR(32), campaign_id INT,
		device VARCHAR(16), KEY (visitor, created_at), KEY (click_id, created_at), KEY (campaign_id, created_at))`)
	d.fill("clicks", rows, "n, CONCAT('v', n % 10), NOW() - INTERVAL 1 DAY - INTERVAL n SECOND, CONCAT('old-', n), 100 + n % 5, CONCAT('model-', n % 4)")
}

// site is a site whose config has old tables.
type site struct {
	*rig.Site
	east, west database
}

func newSite(t *testing.T) site {
	t.Helper()
	t.Parallel()
	return siteOn(t, rig.SharedStores(t))
}

func siteOn(t *testing.T, config rig.Config) site {
	t.Helper()
	east, west := openDatabase(t, config.MySQL.Servers[0].DSN), openDatabase(t, config.MySQL.Servers[1].DSN)
	return site{rig.NewSite(t, config), east, west}
}

// newSiteWithoutLog returns a site where only polling, marks and verifications see changes.
func newSiteWithoutLog(t *testing.T) site {
	t.Helper()
	s := newSite(t)
	for i := range s.Config.MySQL.Servers {
		s.Config.MySQL.Servers[i].Binlog = "off"
	}
	return s
}

func appendOnly(mapping string) string {
	return strings.TrimSuffix(mapping, "}") + ", append_only: true}"
}

// onEast limits a mapping to that server.
func onEast(mapping string) string { return strings.TrimSuffix(mapping, "}") + ", servers: [east]}" }

// mapTables writes s.Config with these mappings.
func (s site) mapTables(mappings ...string) {
	s.T.Helper()
	text, err := yaml.Marshal(s.Config)
	must(s.T, err)
	tables := "mysql:\n    tables: [" + strings.Join(mappings, ", ") + "]\n"
	s.WriteFile("crossfade.yaml", []byte(strings.Replace(string(text), "mysql:\n", tables, 1)))
}

// dualWrite starts a site on these mappings.
func (s site) dualWrite(mappings ...string) {
	s.T.Helper()
	s.mapTables(mappings...)
	s.Run("migrator init")
	s.Run("migrator phase dual-write")
}

func (s site) backfill(flags string) rig.Totals {
	s.T.Helper()
	return rig.Object[rig.Totals](s.Run("migrator backfill --json " + flags))
}

// move waits out the debt that any slow moment leaves.
func (s site) move(to string) {
	s.T.Helper()
	testenv.Await(s.T, "the move to "+to, func() bool {
		result := s.Try("migrator phase --json " + to)
		if result.Code == 1 && slices.ContainsFunc(rig.Object[rig.Failure](result).Blockers, func(b rig.Blocker) bool { return b.Gate == "debt" }) {
			return false
		}
		return result.Exits(0).Code == 0
	})
}

// job is an entry of the status.
type job struct {
	Read, Workers int
	Waiting       string
}

func (s site) awaitJob(what string, holds func(job) bool) (found job) {
	s.T.Helper()
	testenv.Await(s.T, what, func() bool {
		jobs := rig.Object[struct {
			Jobs []job `json:"jobs"`
		}](s.Try("migrator status --json")).Jobs
		if len(jobs) > 0 {
			found = jobs[0]
		}
		return len(jobs) > 0 && holds(found)
	})
	return found
}

// ids returns the sorted ids of a list of up to 1,000 events.
func ids(t testing.TB, tracker *rig.Tracker, list rig.List) (found []string) {
	t.Helper()
	var page rig.Page
	testenv.Await(t, "an answer to "+list.Path(), func() bool {
		page = tracker.Page(list, 1000, "")
		return page.Code != http.StatusServiceUnavailable
	})
	if page.Code != http.StatusOK || page.Next != "" {
		t.Fatalf("%s: %s", list.Path(), page.Response)
	}
	for _, event := range page.Events {
		found = append(found, event.ID)
	}
	slices.Sort(found)
	return found
}
