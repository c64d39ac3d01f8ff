//go:build linux

package rollups

import (
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// onOneServer returns a site with one MySQL server, and a way to run SQL there.
func onOneServer(t *testing.T) (*rig.Site, oldTable) {
	config := rig.SharedStores(t)
	config.Cassandra, config.MySQL.Servers = rig.Cassandra{}, config.MySQL.Servers[:1]
	old := newOldTable(t, &config)
	site := rig.NewSite(t, config)
	configure(site, func(*rig.Config) {})
	site.Run("migrator init")
	site.Run("tracker rollup")
	return site, old
}

func clicks(count, campaigns int) (batch []rig.Event) {
	for i := range count {
		batch = append(batch, rig.Event{
			ID: fmt.Sprint(i), UserID: rig.User(i), Time: today.Add(-day + time.Duration(i)*time.Second), Type: "click", Version: 1,
			Attributes: rig.Attributes{CampaignID: i % campaigns, Cost: 1},
		})
	}
	return batch
}

func TestAKilledImportIsCounted(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	config.Cassandra = rig.Cassandra{}
	east := newOldTable(t, &config)
	site := rig.NewSite(t, config)
	configure(site, func(*rig.Config) {})
	site.Run("migrator init")
	site.Run("tracker rollup")
	stored := func(db *sql.DB) (count int) {
		must(t, db.QueryRowContext(t.Context(), "SELECT COUNT(*) FROM crossfade_lookups").Scan(&count))
		return count
	}

	t.Log("the import is killed when one server has its rows, while it waits for the other")
	west, err := sql.Open("mysql", config.MySQL.Servers[1].DSN)
	must(t, err)
	defer west.Close()
	west.SetMaxOpenConns(1)
	oldTable{t, west}.do("LOCK TABLES crossfade_events READ")
	site.WriteFile("clicks.jsonl", rig.JSONLines(clicks(200, 1)...))
	importing := site.Start("tracker import clicks.jsonl")
	testenv.Await(t, "some rows to be stored", func() bool { return stored(east.db) > 0 })
	importing.Kill()
	killed := time.Now()
	oldTable{t, west}.do("UNLOCK TABLES")

	testenv.Await(t, "the rollup to count what is stored", func() bool {
		got := rig.Object[answer](site.Run("tracker rollup spend 0 --step 1d --json"))
		want := stored(east.db) + stored(west)
		exact := got.String() == fmt.Sprintf("1:%d:%[1]d", want)
		if !exact && got.FreshUntil.After(killed) {
			t.Fatalf("%d events are stored, and a fresh rollup has %q", want, got)
		}
		return exact
	})
}

func TestTheVerifierChecksRollups(t *testing.T) {
	t.Parallel()
	site, server := onOneServer(t)
	site.WriteFile("clicks.jsonl", rig.JSONLines(clicks(4, 2)...))
	site.Run("tracker import clicks.jsonl")
	site.Run("tracker rollup")
	server.do("DELETE FROM crossfade_cells WHERE family = 'rollup-heads' AND row_key LIKE '%/1'")
	site.Try("verifier run").Exits(1).Says(`rollup spend, key "1": 5 buckets missing`, "the rollups differ")
	site.Try("migrator status").Says(`key "1" of rollup spend does not answer`)
	site.Run("verifier run --repair --json").Says(`"rollups":{"verdict":"equal","keys":2,"wrong":1,"repaired":1`)

	server.do("UPDATE crossfade_cells SET value = 'garbage' WHERE family = 'rollup-heads' AND row_key LIKE '%/1'")
	site.Try("verifier run --json").Exits(1).Says(`"verdict":"differs"`, `"damage":`)
	tracker := site.StartTracker("a")
	expect(t, tracker, 0, "1:2:2")
	expect(t, tracker, 1, "1:2:2")
}
