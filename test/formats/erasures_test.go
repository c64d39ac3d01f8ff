//go:build linux

package formats

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/test/rig"
)

// newErasingSite has an old table, in which only the list of erasures hides a row.
func (f folder) newErasingSite(t *testing.T) *rig.Site {
	t.Helper()
	site := f.newSite(t, rig.SharedStores(t))
	f.mapOldTable(site, "crossfade.yaml", site.Config)
	site.WriteFile("ahead.jsonl", []byte(`{"id":"ahead","user_id":"ann","time":"2200-01-01T00:00:00Z"}`))
	site.WriteFile("afterwards.jsonl", []byte(`{"id":"new","user_id":"ann","time":"2201-01-01T00:00:00Z"}
{"id":"new","user_id":"böb","time":"2201-01-01T00:00:00Z"}`))
	return site
}

func renewErasures(t *testing.T) {
	site := current.newErasingSite(t)
	config := site.Config
	east := openMySQL(t, config.MySQL.Servers[0])
	execute(t, east, "CREATE TABLE clicks (id INT PRIMARY KEY, visitor VARCHAR(20), at DATETIME, KEY (visitor, at))")
	execute(t, east, "INSERT INTO clicks VALUES (1, 'ann', '2020-01-01'), (2, 'old', '2020-01-02')")
	for _, command := range []string{
		"migrator init", "migrator phase dual-write", "tracker import events.jsonl ahead.jsonl",
		"tracker erase ann --reason 'the fixture' --wait 1m", "tracker erase böb --suppress --wait 0s", "migrator throttle --pause",
	} {
		site.Run(command)
	}
	site.Try("tracker erase cy").Exits(1)

	anonymous := strings.NewReplacer(config.Cassandra.Keyspace, keyspaceInDumps, site.History()[0].Actor, "operator@host")
	dumps := map[string]string{"cassandra.cql": dumpCassandra(t, config.Cassandra)}
	for _, server := range config.MySQL.Servers {
		dumps[server.Name+".sql"] = dumpMySQL(t, openMySQL(t, server))
	}
	for name, dump := range dumps {
		current.writeBytes(t, "erasures/"+name, []byte(shorten(anonymous.Replace(dump))))
	}
	for _, f := range []family.Family{
		family.ErasureList, family.ErasureListCopies, family.OpenErasures, family.ErasureUsers, family.ErasureReceipts, family.UnsweptErasures, family.ErasureSweep,
	} {
		if !strings.Contains(dumps["east.sql"]+dumps["cassandra.cql"], fmt.Sprintf("'%s'", f.Name)) {
			t.Errorf("the fixture has no cell in %s", f.Name)
		}
	}
}

func TestErasuresHoldAndGoOn(t *testing.T) {
	eachFolder(t, func(t *testing.T, f folder) {
		if _, err := os.Stat(filepath.Join(string(f), "erasures")); f != current && os.IsNotExist(err) {
			return // release 0.1.0 could not erase
		}
		site := f.newErasingSite(t)
		f.restoreMySQL(t, site.Config, "erasures")
		f.restoreCassandra(t, site.Config.Cassandra, "erasures")
		f.play(t, site, "erasures/script.txt")
	})
}

func TestAnErasureOfANewerFormatIsAProblemInTheStatus(t *testing.T) {
	t.Parallel()
	site := current.newErasingSite(t)
	current.restoreMySQL(t, site.Config, "erasures")
	current.restoreCassandra(t, site.Config.Cassandra, "erasures")
	execute(t, openMySQL(t, site.Config.MySQL.Servers[0]), `UPDATE crossfade_cells SET value = '{"format":99}' WHERE family = 'erasures-open'`)
	site.Run("migrator status").Says("Problem    The erasures cannot be read", newer)
	site.Run("migrator status --json").Says(`"erasures":null`)
}

// Release 0.1.0 renews its lease and then reads the state, and exits if that has a later format than 1.
func TestTheFirstReleaseCannotRunBesideAnErasure(t *testing.T) {
	t.Parallel()
	site := folder(fixtures + "/v1").restoreMigration(t)
	east := openMySQL(t, site.Config.MySQL.Servers[0])
	expectStateFormat := func(want string) {
		t.Helper()
		state := query(t, east, "SELECT value FROM crossfade_cells WHERE family = 'control' AND field = 'state'")[0][0]
		if !strings.HasPrefix(string(state), `{"format":`+want+",") {
			t.Fatalf("the state is %.40s, want format %s", state, want)
		}
	}
	const itsLease = `{"format":1,"value":{"instance":"old","flags":4,"parts":[],"role":"serve","beat":%d,"renewed":"2027-01-02T15:45:26Z","health":{},"written":0,"lag":0}}`
	beats := 0
	renew := func(ctx context.Context) error {
		beats++
		_, err := east.ExecContext(ctx, "REPLACE INTO crossfade_cells (family, row_key, field, value) VALUES ('leases', '', 'old', ?)", fmt.Sprintf(itsLease, beats))
		return err
	}
	must(t, renew(t.Context()))
	stop := periodic.Start(t.Context(), periodic.Task{Interval: 500 * time.Millisecond, Do: renew})
	refused := site.Try("tracker erase ann")
	stop()
	refused.Exits(1).Says("old runs an earlier release", "upgrade or stop it")
	site.Run("tracker erasures list").Says("no erasures")
	expectStateFormat("1")

	site.Run("tracker erase ann") // the lease is left to run out, as after a kill
	expectStateFormat("2")
}
