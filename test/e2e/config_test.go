//go:build linux

package e2e

import (
	"database/sql"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestRollingChanges(t *testing.T) {
	takeTurn(t)
	config := rig.SharedStores(t)
	west := config.MySQL.Servers[1]
	config.MySQL.Servers = slices.Clone(config.MySQL.Servers[:1])
	f := startFleet(t, config)
	f.Run("migrator phase dual-write")
	f.completeCassandra()
	f.Run("migrator phase cassandra-read --percent 50")

	f.addServer(west)
	f.addIndex("region")
	f.refuseHarmfulChanges()
	f.shortenRetention(150)
	f.Verify()
	f.lengthenRetention()

	f.Run("migrator phase cassandra")
	f.Audit()
	f.Run("migrator retire")
	f.Edit(func(c *rig.Config) { c.MySQL = rig.MySQL{} })
	f.RestartTrackers()

	f.addIndex("device")
	f.shortenRetention(100)
	f.Edit(func(c *rig.Config) { c.Retention = "300d" })
	f.Run("migrator init").Says("still expire after 100d")
	f.RestartTrackers()
	f.flowsFrom("cassandra")
	f.Verify()
	f.Finish()
}

// refusesToStart checks that a tracker does not run on a config, and says why.
func (f fleet) refusesToStart(config rig.Config, why ...string) {
	f.T.Helper()
	f.WriteConfig("other.yaml", config)
	f.Try("tracker serve --listen 127.0.0.1:0 --config other.yaml").Exits(1).Says(why...)
}

func (f fleet) addServer(server rig.Server) {
	db, err := sql.Open("mysql", server.DSN)
	if err != nil {
		f.T.Fatal(err)
	}
	defer db.Close()
	rows := func() (count int) {
		if err := db.QueryRowContext(f.T.Context(), "SELECT COUNT(*) FROM crossfade_events").Scan(&count); err != nil {
			f.T.Fatal(err)
		}
		return count
	}
	stale := f.Config
	f.Edit(func(c *rig.Config) { c.MySQL.Servers = append(c.MySQL.Servers, server) })
	f.refusesToStart(f.Config, "MySQL server west", "next: migrator init")
	f.Run("migrator init").Says("added MySQL server west")

	f.Trackers()[0].Restart()
	f.Flow()
	equal(f.T, "the rows on a server that one tracker does not read yet", rows(), 0)
	f.Run("migrator status").Says("west waits for every tracker")
	f.Trackers()[0].Restart()
	testenv.Await(f.T, "the new server to take writes", func() bool { return rows() > 0 })
	f.Flow()
	f.refusesToStart(stale, "lacks MySQL server west")
}

func (f fleet) addIndex(name string) {
	stale := f.Config
	list := rig.List{Index: name, Value: name[:1] + "-1"}
	f.Watch(name)
	f.Edit(func(c *rig.Config) { c.Indexes = append(c.Indexes, rig.Index{Name: name}) })
	f.Run("migrator init").Says("added index " + name)

	f.Trackers()[0].Restart()
	f.Flow()
	equal(f.T, "the status of a lookup on the old config", f.Trackers()[0].Page(list, 1, "").Code, http.StatusNotFound)
	equal(f.T, "the status of a lookup on the new config", f.Trackers()[1].Page(list, 1, "").Code, http.StatusConflict)
	f.Refused("migrator backfill", "restart those trackers with the current config", "rollout")

	f.Trackers()[0].Restart()
	f.AwaitStatus("the index to await its build", func(s rig.Status) bool { return s.Next == "migrator backfill" })
	f.refusesToStart(stale, "lacks index "+name)
	for _, tracker := range f.Trackers() {
		equal(f.T, "the status of a lookup before the build", tracker.Page(list, 1, "").Code, http.StatusConflict)
	}
	f.Run("migrator backfill").Says("built the index " + name)
	f.Audit()
}

func (f fleet) refuseHarmfulChanges() {
	refused := func(next string, change func(*rig.Config)) {
		config := f.Config
		config.Indexes, config.MySQL.Servers = slices.Clone(config.Indexes), slices.Clone(config.MySQL.Servers)
		change(&config)
		f.refusesToStart(config)
		f.Refused("migrator init --config other.yaml", next, "config")
	}
	refused("put it back in the config", func(c *rig.Config) { c.MySQL.Servers = c.MySQL.Servers[:1] })
	refused("put it back in the config", func(c *rig.Config) { c.Cassandra = rig.Cassandra{} })
	refused("give the changed index a new name", func(c *rig.Config) { c.Indexes[0].Field = "device" })
	refused("correct the config", func(c *rig.Config) { c.MySQL.Servers[0].Name, c.MySQL.Servers[1].Name = "west", "east" })
}

// archiveShown counts the events from before today that a tracker shows, through the histories.
func (f fleet) archiveShown(tracker *rig.Tracker) (count int) {
	for n := range rig.Users {
		for _, event := range tracker.Page(rig.History(rig.User(n)), 10_000, "").Events {
			if time.Since(event.Time) > day/4 {
				count++
			}
		}
	}
	return count
}

func (f fleet) awaitArchive(days int) {
	f.T.Helper()
	for _, tracker := range f.Trackers() {
		testenv.Await(f.T, fmt.Sprintf("tracker %s to show %d days", tracker.Name, days), func() bool { return f.archiveShown(tracker) == days })
	}
}

func (f fleet) shortenRetention(days int) {
	f.Ledger.MayExpire(time.Now().Add(-time.Duration(days) * day))
	f.Edit(func(c *rig.Config) { c.Retention = fmt.Sprint(days, "d") })
	f.refusesToStart(f.Config, "retention", "next: migrator init")
	f.Run("migrator init").Says("older events are hidden now")
	f.awaitArchive(days) // before any restart
	f.RestartTrackers()
	f.Flow()
}

// lengthenRetention undoes a shorter retention, which brings the hidden events back.
func (f fleet) lengthenRetention() {
	f.Edit(func(c *rig.Config) { c.Retention = "400d" })
	f.Run("migrator init").Says("voids Cassandra's backfill")
	f.RestartTrackers()
	f.awaitArchive(archived)
	f.Ledger.MayExpire(time.Time{})
	f.flowsFrom("mysql")
	f.Refused("migrator phase cassandra", "migrator backfill", "backfill", "verify")
	f.completeCassandra()
}
