package oldtables

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	wiring "github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// noteColumns gives each row a note, by which a test knows its copy. All rows share a lookup.
const noteColumns = "(id INT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(8) DEFAULT 'ann', at DATETIME, note VARCHAR(16), campaign_id INT DEFAULT 1, KEY (visitor, at))"

func notesMapping(name, more string) string {
	return fmt.Sprintf("{name: '%s', user_id: visitor, time: at, type_value: order%s}", name, more)
}

// insertAged returns a statement that inserts a row for each of some ages in days. Its note is the prefix and that age.
func insertAged(table, prefix string, days ...int) string {
	values := make([]string, len(days))
	for i, age := range days {
		values[i] = fmt.Sprintf("(CURDATE() - INTERVAL %d DAY, '%s%[1]d')", age, prefix)
	}
	return fmt.Sprintf("INSERT INTO %s (at, note) VALUES %s;", table, strings.Join(values, ", "))
}

// following is a site whose followers run only while a test awaits them, so the test decides how far behind they are.
type following struct {
	site
	*reconcile.Worker
}

func (s site) follow(mapping string) *following {
	s.T.Helper()
	s.dualWrite(mapping)
	f := &following{site: s}
	f.restart(mapping)
	f.catchUp()
	return f
}

// restart takes up a mapping.
func (f *following) restart(mapping string) {
	f.T.Helper()
	f.mapTables(mapping)
	text, err := yaml.Marshal(f.Config)
	must(f.T, err)
	tables := "mysql:\n    tables: [" + mapping + "]\n"
	cfg, err := config.Parse("crossfade.yaml", []byte(strings.Replace(string(text), "mysql:\n", tables, 1)))
	must(f.T, err)
	stores, err := wiring.OpenStores(cfg)
	must(f.T, err)
	f.T.Cleanup(func() { stores.Close() })
	wired := wiring.New(cfg, stores, slog.New(slog.DiscardHandler))
	_, err = wired.Open(f.T.Context())
	must(f.T, err)
	f.Worker = wired.Worker()
}

func (f *following) catchUp() {
	f.T.Helper()
	must(f.T, f.AwaitFollowers(f.T.Context()))
}

func (f *following) change(statements string) {
	f.T.Helper()
	f.east.exec(statements)
	f.catchUp()
}

func (f *following) copyAll() {
	f.T.Helper()
	_, err := f.Backfill(f.T.Context(), composite.New, false)
	must(f.T, err)
}

// runTasks runs what a tracker would, until a condition holds.
func (f *following) runTasks(until string, holds func() bool) {
	f.T.Helper()
	stop := periodic.Start(f.T.Context(), f.FollowTasks(func(err error) { f.T.Log(err) })...)
	defer stop()
	testenv.Await(f.T, until, holds)
}

func (f *following) state() phase.State {
	f.T.Helper()
	state, err := f.Control.State(f.T.Context())
	must(f.T, err)
	return state
}

func noteOf(row *driver.Row) string {
	_, rest, _ := strings.Cut(row.Attributes.JSON(), `"note":"`)
	note, _, _ := strings.Cut(rest, `"`)
	return note
}

func sorted(notes []string) string { return strings.Join(slices.Sorted(slices.Values(notes)), " ") }

func (f *following) notesIn(partition driver.Partition) string {
	f.T.Helper()
	var notes []string
	must(f.T, driver.EachRow(f.T.Context(), f.Stores[composite.New], partition, driver.Everything(1000), func(row *driver.Row) bool {
		notes = append(notes, noteOf(row))
		return true
	}))
	return sorted(notes)
}

// expect checks the notes in Cassandra's history and lookup, and those of the kept rows.
func (f *following) expect(served, kept string) {
	f.T.Helper()
	for _, partition := range []driver.Partition{driver.History("ann"), driver.Lookup("campaign_id", "1")} {
		equal(f.T, fmt.Sprint("the rows in ", partition), f.notesIn(partition), sorted(strings.Fields(served)))
	}
	var notes []string
	must(f.T, f.EachKept(f.T.Context(), f.state(), func(c vanished.Copy) error {
		notes = append(notes, noteOf(&c.Row))
		return nil
	}))
	equal(f.T, "the kept rows", sorted(notes), sorted(strings.Fields(kept)))
}

// repair expects a verification to find so many differences, and to leave none.
func (f *following) repair(differences int64) {
	f.T.Helper()
	verdict, err := f.Verify(f.T.Context(), reconcile.VerifyOptions{Repair: true})
	must(f.T, err)
	if verdict.Verdict != reconcile.Equal || verdict.Repaired != differences {
		f.T.Fatalf("%s: %s", verdict.Verdict, verdict)
	}
}

func withNotes(t *testing.T, tables ...string) site {
	t.Helper()
	s := newSite(t)
	for _, table := range tables {
		s.east.exec("CREATE TABLE " + table + noteColumns)
	}
	return s
}
