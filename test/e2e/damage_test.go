//go:build linux

package e2e

import (
	"database/sql"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestDamagedMySQL(t *testing.T) {
	takeTurn(t)
	site := rig.NewSite(t, rig.SharedStores(t))
	site.Run("migrator init")
	var events []rig.Event
	for i := range 20 {
		events = append(events, site.Ledger.New("ann", time.Now().Add(-time.Duration(i)*time.Hour)))
	}
	site.Import(events...)
	site.Run("migrator phase dual-write")
	site.Backfill("")
	site.Verify()
	site.Run("migrator phase cassandra-read --percent 1")
	intact := site.Run("tracker user ann --json").Stdout

	for _, server := range site.Config.MySQL.Servers {
		db, err := sql.Open("mysql", server.DSN)
		testenv.Must(t, err)
		_, err = db.ExecContext(t.Context(), "UPDATE crossfade_events SET type = 'altered'")
		testenv.Must(t, err)
		testenv.Must(t, db.Close())
	}
	equal(t, "the history before anybody knows", site.Run("tracker user ann --json").Stdout, intact)
	site.Try("verifier run").Exits(1).Says("altered in mysql")
	site.Run("migrator status").Says("MySQL was found to differ", "Next       verifier run --repair")
	site.Run("migrator history").Says("verified MySQL: differs; verified Cassandra: equal")
	site.Refused("migrator phase dual-write", "verifier run --repair", "verify")

	site.Run("verifier run --repair")
	equal(t, "the problems after the repair", site.Status().Problems, []string{})
	site.Run("migrator phase mysql")
	equal(t, "the history back on MySQL", site.Run("tracker user ann --json").Stdout, intact)
}
