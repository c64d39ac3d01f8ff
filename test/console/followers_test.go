//go:build linux

package console

import (
	"database/sql"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestFollowers(t *testing.T) {
	t.Parallel()
	browserPath(t)
	stores := rig.SharedStores(t)
	on := func(server int, statement string) {
		db, err := sql.Open("mysql", stores.MySQL.Servers[server].DSN+"?multiStatements=true")
		must(t, err)
		defer db.Close()
		_, err = db.Exec(statement) //nolint:noctx // it also runs after the test's context has ended
		must(t, err)
	}
	const east, west = 0, 1
	for server := range stores.MySQL.Servers {
		on(server, "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, at DATETIME, total INT); INSERT INTO orders VALUES (1, 1, NOW(), 5)")
	}
	limited, err := mysql.ParseDSN(stores.MySQL.Servers[west].DSN) // it may not read the log
	must(t, err)
	limited.User = testenv.Name()
	on(west, fmt.Sprintf("CREATE USER %[1]s; GRANT ALL ON %s.* TO %[1]s", limited.User, limited.DBName))
	t.Cleanup(func() { on(west, "DROP USER "+limited.User) })
	s := configured(t, fmt.Sprintf(`
mysql:
  servers: [{name: east, dsn: %q}, {name: west, dsn: %q}]
  tables: [{name: orders, user_id: customer, time: at}]
cassandra: {hosts: [%s], keyspace: %s}
`, stores.MySQL.Servers[east].DSN, limited.FormatDSN(), strings.Join(stores.Cassandra.Hosts, ","), stores.Cassandra.Keyspace)).initialise().serve()
	serves := func(series ...string) {
		t.Helper()
		for _, want := range series {
			testenv.Await(t, want, func() bool {
				_, metrics := s.expect(http.StatusOK, http.MethodGet, "/metrics", "", "")
				return strings.Contains(metrics, want+"\n")
			})
		}
	}

	s.move(phase.At(phase.DualWrite))
	b := open(t, s.url())
	b.sees("#followers", "east current", "unread", "the next clean verification closes it", "west unavailable", "ON *.* TO `"+limited.User+"`@`%`")
	b.sees(".hero", "All is well")
	b.fits("followers")
	b.isLegible()

	s.complete()
	s.move(phase.At(phase.Cassandra))
	on(east, "UPDATE orders SET total = 0")
	serves(`crossfade_follower_changes{consumer="cassandra",server="east"} 1`, "crossfade_old_tables_uncovered 0", `{store="cassandra",verdict="equal"} 1`)
	b.sees("#stores", "complete")
	b.sees(".hero", "All is well")

	on(west, "UPDATE orders SET total = 0")
	b.sees(".hero", "attention", "west/orders", "GRANT REPLICATION")
	b.sees("#stores", "may lack changes")
	serves("crossfade_old_tables_uncovered 1", `{store="cassandra",verdict="equal"} 0`)
	b.fits("uncovered")

	on(west, "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO "+limited.User)
	b.sees("#followers", "west current") // with no restart
	_, err = s.Worker().Verify(t.Context(), reconcile.VerifyOptions{Repair: true})
	must(t, err)
	b.sees(".hero", "All is well")

	b.overlay(`if (body.status) Object.assign(body.status.followers[0], { position: %[1]s, gaps: [{ table: %[1]s, reason: %[1]s, found: body.time, next: "wait" }] })`, markup)
	b.sees("#followers", "gap in "+markup)
	b.hasNoMarkup()
}

func TestFindingsGiveTheVerdictsRemedy(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	b := open(t, s.url())
	b.sees(".hero", "All is well")
	const remedy = "verifier run --repair --prune, if the extra rows are not wanted"
	s.edit(func(state *phase.State) { state.Cassandra = phase.Evidence{Differs: true, Remedy: remedy} })
	b.overlay(`if (path.endsWith("mismatches")) Object.assign(body, { total: 1, items: [{ time: new Date(), value: "u-1", rows: [] }] })`)
	b.click(`a.tile[href$=findings]`)
	b.sees("#results", "if the extra rows are not wanted")
	b.awaitTrue(`document.querySelector("#results code").innerText === "verifier run --repair --prune"`)
}
