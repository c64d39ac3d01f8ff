//go:build linux

package formats

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/test/rig"
)

// newFollowingSite makes a site whose old tables are followed through the binary log.
func (f folder) newFollowingSite(t *testing.T) *rig.Site {
	t.Helper()
	site := f.newSite(t, rig.SharedStores(t))
	text, err := yaml.Marshal(site.Config)
	must(t, err)
	const mapped = "mysql:\n    tables: [{name: 'orders*', user_id: buyer, time: at, servers: [east]}]\n"
	site.WriteFile("crossfade.yaml", []byte(strings.Replace(string(text), "mysql:\n", mapped, 1)))
	return site
}

// serverInOffsets matches a server's id. With another in its place, a stored position is a gap on every server, also on its own.
var serverInOffsets = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

func renewFollowing(t *testing.T) {
	site := current.newFollowingSite(t)
	config := site.Config
	east := openMySQL(t, config.MySQL.Servers[0])
	execute(t, east, "CREATE TABLE orders (id INT PRIMARY KEY, buyer VARCHAR(20), at DATETIME, campaign_id INT, views INT, KEY (buyer, at))")
	execute(t, east, "CREATE TABLE orders_2019 LIKE orders")
	execute(t, east, "INSERT INTO orders VALUES (1, 'ann', '2020-01-01', 17, 0), (2, 'ann', '2020-01-02', 17, 0), (3, 'bob', '2020-01-03', 18, 0)")
	execute(t, east, "INSERT INTO orders_2019 VALUES (1, 'ann', '2019-01-01', 17, 0)")
	for _, command := range []string{"migrator init", "migrator phase dual-write", "migrator backfill", "verifier run"} {
		site.Run(command)
	}
	execute(t, east, "DELETE FROM orders WHERE id = 2")
	execute(t, east, "TRUNCATE orders_2019")
	for range 2500 { // enough for Cassandra to store a sample of the removed keys
		execute(t, east, "UPDATE orders SET views = views + 1 WHERE id = 3")
	}
	site.Run("verifier run")

	anonymous := strings.NewReplacer(config.Cassandra.Keyspace, keyspaceInDumps, site.History()[0].Actor, "operator@host")
	dumps := map[string]string{"cassandra.cql": dumpCassandra(t, config.Cassandra)}
	for _, server := range config.MySQL.Servers {
		dumps[server.Name+".sql"] = serverInOffsets.ReplaceAllString(dumpMySQL(t, openMySQL(t, server)), "00000000-0000-0000-0000-000000000001")
	}
	for name, dump := range dumps {
		current.writeBytes(t, "following/"+name, []byte(shorten(anonymous.Replace(dump))))
	}
	for _, f := range []family.Family{family.Followers, family.LogDefinitions, family.CopiedTables, family.Kept, family.KeptLists, family.RemovedKeys} {
		if !strings.Contains(dumps["east.sql"]+dumps["cassandra.cql"], fmt.Sprintf("'%s'", f.Name)) {
			t.Errorf("the fixture has no cell in %s", f.Name)
		}
	}
}

func TestFollowingGoesOn(t *testing.T) {
	eachFolder(t, func(t *testing.T, f folder) {
		if _, err := os.Stat(filepath.Join(string(f), "following")); f != current && os.IsNotExist(err) {
			return // release 0.1.0 did not read the binary log
		}
		site := f.newFollowingSite(t)
		f.restoreMySQL(t, site.Config, "following")
		f.restoreCassandra(t, site.Config.Cassandra, "following")
		f.play(t, site, "following/script.txt")

		execute(t, openMySQL(t, site.Config.MySQL.Servers[0]), "DELETE FROM orders WHERE id = 1")
		site.Run("verifier run --changes").Says("1 checked", "1 changes since")
		followers := rig.Object[rig.Status](site.Try("migrator status --json")).Following()
		if len(followers) != 1 || followers[0].Changes != 2502 || len(followers[0].Gaps) > 0 {
			t.Fatalf("the follower did not go on from its 2501 stored changes: %+v", followers)
		}
	})
}
