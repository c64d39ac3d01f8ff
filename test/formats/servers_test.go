//go:build linux

package formats

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
	"github.com/crossfade/crossfade/test/rig"
)

// mapOldTable writes a config that has the old table of the fixtures.
func (f folder) mapOldTable(site *rig.Site, name string, config rig.Config) {
	text, err := yaml.Marshal(config)
	must(site.T, err)
	if f == current { // a position in a binary log is a gap on any other server, and its verification would not resume
		text = regexp.MustCompile(`(?m)^( *)- name: east$`).ReplaceAll(text, []byte("$0\n$1  binlog: \"off\""))
	}
	const mapped = "mysql:\n    tables: [{name: clicks, user_id: visitor, time: at, servers: [east]}]\n"
	site.WriteFile(name, []byte(strings.Replace(string(text), "mysql:\n", mapped, 1)))
}

// markOldTable returns the old table's present mark, as a job's plan stores it.
func markOldTable(t *testing.T, server rig.Server) []byte {
	t.Helper()
	settings, err := mysql.Server{Name: server.Name, DSN: server.DSN}.Config()
	must(t, err)
	pool, err := mysql.OpenPool(settings)
	must(t, err)
	defer pool.Close()
	table, err := oldtable.New(oldtable.Options{Server: server.Name, Primary: pool, Mapping: oldtable.Mapping{Name: "clicks", UserID: "visitor", Time: "at"}})
	must(t, err)
	mark, err := table.Mark(t.Context())
	must(t, err)
	stored, err := json.Marshal(map[string][]byte{table.Name(): mark})
	must(t, err)
	return stored
}

func (f folder) restoreMigration(t *testing.T) *rig.Site {
	t.Helper()
	site := f.newSite(t, rig.SharedStores(t))
	f.mapOldTable(site, "crossfade.yaml", site.Config)
	f.restoreMySQL(t, site.Config, "migrating")
	f.restoreCassandra(t, site.Config.Cassandra, "migrating")
	return site
}

func TestMigrationGoesOn(t *testing.T) {
	eachFolder(t, func(t *testing.T, f folder) {
		site := f.restoreMigration(t)
		east := openMySQL(t, site.Config.MySQL.Servers[0])
		checkpoints := func(stage, condition string) (cells []string) {
			for _, row := range query(t, east, fmt.Sprintf("SELECT CONCAT_WS(' ', row_key, field, value) FROM crossfade_cells WHERE family = '%s' AND %s", stage, condition)) {
				cells = append(cells, string(row[0]))
			}
			return cells
		}
		f.play(t, site, "migrating/script.txt")

		const isDone = `value LIKE '%"done":true%'`
		kept := func(stage string, cells []string) []string {
			return checkpoints(stage, "CONCAT_WS(' ', row_key, field, value) IN ('"+strings.Join(cells, "','")+"')")
		}
		// A job that began afresh would remove these checkpoints, and one that did their ranges again would change them.
		resumes := func(stage, script string) {
			done := checkpoints(stage, isDone)
			f.play(t, site, script)
			if diff := cmp.Diff(done, kept(stage, done)); diff != "" || len(done) == 0 || len(checkpoints(stage, "TRUE")) == len(done) {
				t.Fatalf("the stage %s did not resume after its %d finished ranges:\n%s", stage, len(done), diff)
			}
		}
		if hasJournal := len(checkpoints("journal", "TRUE")) > 0; hasJournal {
			// The first range is scanned again, which must give its stored sketch once more.
			const firstRange = "family = 'fingerprint' AND field = '0'"
			const itsSketch = "SELECT SHA2(value, 256) FROM crossfade_cells WHERE family = 'sketches' AND " +
				"LOCATE(field, (SELECT value FROM crossfade_cells WHERE " + firstRange + "))"
			stored := query(t, east, itsSketch)
			execute(t, east, "DELETE FROM crossfade_cells WHERE "+firstRange)
			// Restoring the old table has changed it, which would start the verification afresh. So the plan gets a new mark.
			renewed := fmt.Sprintf(`"marks":%s,"former_marks":`, markOldTable(t, site.Config.MySQL.Servers[0]))
			execute(t, east, `UPDATE crossfade_cells SET value = REPLACE(value, '"marks":', '`+renewed+`') WHERE family = 'jobs' AND field = 'verification'`)
			resumes("fingerprint", "migrating/verification.txt")
			if again := query(t, east, itsSketch); len(stored) != 1 || len(again) != 1 || !bytes.Equal(stored[0][0], again[0][0]) {
				t.Fatalf("the first range's sketch was %s, and is now %s", stored, again)
			}
		} else {
			// Nothing says what was written since the stored verification began, so its scans must not be used.
			scanned := checkpoints("fingerprint", isDone)
			f.play(t, site, "migrating/verification.txt")
			if left := kept("fingerprint", scanned); len(scanned) == 0 || len(left) > 0 {
				t.Fatalf("the verification kept %d of its %d finished ranges", len(left), len(scanned))
			}
		}
		resumes("copy", "migrating/backfill.txt")
		f.play(t, site, "migrating/finish.txt")
	})
}

func TestRetiredSite(t *testing.T) {
	eachFolder(t, func(t *testing.T, f folder) {
		config := rig.SharedStores(t)
		config.MySQL = rig.MySQL{}
		site := f.newSite(t, config)
		f.restoreCassandra(t, config.Cassandra, "retired")
		f.play(t, site, "retired/script.txt")

		// The body [99], which no release has written.
		session, table := config.Cassandra.Connect(t), config.Cassandra.Keyspace+".events"
		var key []byte
		must(t, session.Query("SELECT key FROM "+table+" WHERE partition = textAsBlob('ann') LIMIT 1").Scan(&key))
		_, body, err := events.CutKey(key)
		must(t, err)
		must(t, session.Query("INSERT INTO "+table+" (partition, key) VALUES (textAsBlob('ann'), ?)", append(key[:len(key)-len(body)], 0x91, 99)).Exec())
		for _, command := range []string{"tracker user ann", "tracker export", "verifier run --repair"} {
			site.Try(command).Exits(2).Says(newer, "an event has format 99")
		}

		must(t, session.Query("ALTER TABLE "+table+" WITH comment = 'crossfade format 99'").Exec())
		for _, command := range []string{"tracker serve --listen 127.0.0.1:0", "migrator init"} {
			site.Try(command).Exits(2).Says(newer, "the table events has format 99")
		}
	})
}

const newer = "newer than this release"

func TestNewerFormatsInMySQLAreRefused(t *testing.T) {
	t.Parallel()
	site := folder(fixtures + "/v1").restoreMigration(t) // in which every cell is at version 1
	east, west := openMySQL(t, site.Config.MySQL.Servers[0]), openMySQL(t, site.Config.MySQL.Servers[1])

	const document, formatByte = `{"format":1,`, "\x01"
	for _, cell := range []struct{ family, start, command string }{
		{"control", document, "tracker serve --listen 127.0.0.1:0"},
		{"control", document, "migrator init"},
		{"site", document, "tracker import late.jsonl"},
		{"history", document, "migrator history"},
		{"debt", document, "migrator status"},
		{"jobs", document, "migrator status"},
		{"copy", document, "migrator status"},
		{"unsettled", formatByte, "tracker import no-ids.csv"},
	} {
		replaceStart := func(from, to string) {
			const update = "UPDATE crossfade_cells SET value = CONCAT(0x%[2]x, SUBSTRING(value, %[3]d + 1)) WHERE family = '%[4]s' AND LEFT(value, %[3]d) = 0x%[1]x"
			if execute(t, east, fmt.Sprintf(update, from, to, len(from), cell.family)) == 0 {
				t.Fatalf("the fixture has no cell in %s", cell.family)
			}
		}
		later := map[string]string{document: `{"format":99,`, formatByte: "\x63"}[cell.start]
		replaceStart(cell.start, later)
		site.Try(cell.command).Exits(2).Says(newer)
		replaceStart(later, cell.start)
	}

	execute(t, west, "ALTER TABLE crossfade_lookups COMMENT = 'crossfade format 99'")
	for _, command := range []string{"tracker serve --listen 127.0.0.1:0", "tracker export", "migrator init"} {
		site.Try(command).Exits(2).Says(newer, "west", "crossfade_lookups has format 99")
	}
}
