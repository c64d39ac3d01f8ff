package oldtable

import (
	"errors"
	"slices"
	"strings"
	"testing"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/repository/driver"
)

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		a, b             string
		matches, overlap bool
	}{
		{"clicks_*", "clicks_2026_11", true, true},
		{"clicks_*", "clicks_", true, true},
		{"clicks_*", "clicksX1", false, false},
		{"clicks_*", "_clicks_1_gho", false, false},
		{"_*_gho", "_Clicks_1_GHO", true, true},
		{"c??", "cé1", true, true},
		{"c??", "c1", false, false},
		{"a%[b]", "ax[b]", false, false},
		{"clicks_1", "clicks_*", false, true},
		{"clicks_*", "*_old", false, true},
		{"clicks_*", "orders_*", false, false},
		{"*_a", "*_b", false, false},
		{"c_??", "c_????", false, false},
	} {
		if Matches(c.a, c.b) != c.matches || Overlap(c.a, c.b) != c.overlap || Overlap(c.b, c.a) != c.overlap {
			t.Errorf("%+v does not hold", c)
		}
	}
}

const anyTable = " (id INT AUTO_INCREMENT PRIMARY KEY, " + anyRow + ");"

// set maps these names, with the user in u and the time in at, and ignores gh-ost's tables.
func (f *fixture) set(names ...string) Set {
	var mappings []Mapping
	for _, name := range names {
		mappings = append(mappings, Mapping{Name: name, UserID: "u", Time: "at", TypeValue: name})
	}
	return Set{must[*Database](f)(NewDatabase(Options{Server: "east", Primary: f.reader}, mappings, []string{"_*_gho"}))}
}

func (f *fixture) lists(s Set, want string) {
	f.Helper()
	var names []string
	for _, table := range must[[]driver.ForeignTable](f)(s.List(f.Context())) {
		names = append(names, strings.TrimPrefix(table.Name(), "east/"))
	}
	if got := strings.Join(names, " "); got != want {
		f.Errorf("listed %q, want %q", got, want)
	}
}

func TestTablesComeAndGo(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		s := f.set("c_exact", "*c*")
		f.lists(s, "")
		f.exec("CREATE TABLE c_1" + anyTable + "CREATE TABLE c_exact" + anyTable + "CREATE TABLE _c_1_gho" + anyTable + "CREATE TABLE crossfade_x" + anyTable +
			"CREATE VIEW c_view AS SELECT * FROM c_1; CREATE TABLE c_totals (day DATE PRIMARY KEY); CREATE TABLE c_backup AS SELECT * FROM c_1;" +
			"INSERT INTO c_1 (id) VALUES (7); INSERT INTO c_exact (id) VALUES (8)")
		f.lists(s, "c_exact c_1")
		for name, want := range map[string]string{"c_1": "east/c_1/7 *c*", "c_exact": "east/c_exact/8 c_exact"} {
			row := f.read(s[0].table(name), driver.History("bob"), driver.Everything(1))[0]
			if got := row.Key.ID + " " + row.Type; got != want {
				f.Errorf("read %q, want %q", got, want)
			}
		}
		if unfit := must[Survey](f)(s.Survey(f.Context())).Unfit; len(unfit) != 2 || !strings.Contains(unfit[0], "east/c_backup: it has no primary key") {
			f.Errorf("the unfit tables are %q", unfit)
		}

		before := s[0].table("c_1")
		f.exec("RENAME TABLE c_1 TO c_2; DROP TABLE c_exact")
		f.lists(s, "c_2")
		if _, err := before.Mark(f.Context()); !errors.Is(err, driver.ErrTableGone) {
			f.Errorf("marking a table that is gone: %v", err)
		}

		f.exec("ALTER TABLE c_2 CHANGE u visitor VARCHAR(20)") // it has had events, so they must not just disappear
		f.lists(s, "c_2")
		if _, err := s[0].table("c_2").Mark(f.Context()); err == nil || errors.Is(err, driver.ErrTableGone) {
			f.Errorf("marking a table that has lost its user: %v", err)
		}
	})
}

func TestADenialOrAFailureIsNotAMissingTable(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE c_1" + anyTable + "CREATE TABLE c_2" + anyTable)
		running := f.set("c_*")
		f.lists(running, "c_1 c_2")
		name := f.value(f.app, "SELECT DATABASE() value")
		f.exec("REVOKE SELECT ON " + name + ".* FROM " + name + "; GRANT SELECT ON c_1 TO " + name)
		f.reader.SetMaxIdleConns(0) // a connection keeps its rights to a database
		_, err := running.List(f.Context())
		f.refuses(err, "c_2")
		_, err = f.set("c_*").List(f.Context())
		f.refuses(err, "a pattern needs SELECT on the whole database")
		f.lists(f.set("c_1", "c_2"), "c_1 c_2")
		if survey := must[Survey](f)(f.set("c_1").Survey(f.Context())); len(survey.Partial) != 1 {
			f.Errorf("the survey claims to be whole: %+v", survey)
		}

		f.reader = f.open(func(c *mysqldriver.Config) { c.Passwd = "wrong" })
		_, err = f.set("c_*").List(f.Context())
		f.refuses(err, "list the tables of east")
		f.lists(f.set("c_1"), "c_1")
	})
}

func TestAViewInPlaceOfANamedTableIsNotAMissingTable(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + anyTable)
		running := f.set("t")
		f.lists(running, "t")
		f.exec("RENAME TABLE t TO moved; CREATE VIEW t AS SELECT * FROM moved")
		for _, s := range []Set{running, f.set("t")} {
			if _, err := s[0].table("t").Mark(f.Context()); err == nil || errors.Is(err, driver.ErrTableGone) {
				f.Errorf("marking it: %v", err)
			}
		}
	})
}

func TestATableThatOnlyTheReplicaLacksIsNotGone(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + anyTable)
		replica := f.open(func(c *mysqldriver.Config) { c.DBName = "mysql" })
		table := must[*Table](f)(New(Options{Server: "east", Primary: f.app, Replica: replica, Mapping: Mapping{Name: "t", UserID: "u", Time: "at"}}))
		if _, err := table.Split(f.Context(), 1); err == nil || errors.Is(err, driver.ErrTableGone) {
			f.Errorf("while the primary has it: %v", err)
		}
		f.exec("DROP TABLE t")
		if _, err := table.Split(f.Context(), 1); !errors.Is(err, driver.ErrTableGone) {
			f.Errorf("once it is dropped: %v", err)
		}
	})
}

func TestAReplacedTableIsFollowedFromItsFirstRow(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + anyTable + "INSERT INTO t (id) SELECT i+1 FROM " + numbers(21_000))
		table := f.table(Mapping{})
		before := f.mark(table)
		f.exec("DROP TABLE t; CREATE TABLE t" + anyTable + "INSERT INTO t (id) VALUES (1)")
		for _, since := range []driver.Mark{before, nil} {
			if got := f.tail(table, since); !slices.Equal(got, []string{"east/t/1"}) {
				f.Errorf("the tail is %v", got)
			}
		}
	})
}

func TestWhichUnmappedTablesMayHoldEvents(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE c_1" + anyTable + "CREATE TABLE archive" + anyTable + "CREATE TABLE _c_1_gho" + anyTable + `
			CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, created_at DATETIME);
			CREATE TABLE campaigns (id INT PRIMARY KEY, name VARCHAR(9), created_at DATETIME);
			CREATE TABLE users (user_id INT PRIMARY KEY, name VARCHAR(9), created_at DATETIME);
			CREATE TABLE profiles (id INT PRIMARY KEY, user_id INT UNIQUE, created_at DATETIME);
			CREATE TABLE settings (id INT PRIMARY KEY, user_id INT, updated_at DATETIME);
			CREATE VIEW recent AS SELECT * FROM orders`)
		if got := must[Survey](f)(f.set("c_*").Survey(f.Context())).Unmapped; !slices.Equal(got, []string{"east/archive", "east/orders"}) {
			f.Errorf("they are %v", got)
		}
	})
}
