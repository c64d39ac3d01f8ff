package oldtable

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// fixture is a database with an old application, which may store anything, and an account that may only SELECT.
type fixture struct {
	testing.TB
	mariaDB     bool
	dsn         string
	app, reader *sql.DB
}

func onEachServer(t *testing.T, test func(*fixture)) {
	t.Parallel()
	testenv.OnEachMySQL(t, func(t *testing.T, dsn string) { t.Parallel(); test(newFixture(t, dsn)) })
}

func newFixture(t testing.TB, dsn string) *fixture {
	f := &fixture{TB: t, dsn: dsn}
	var database string
	f.app = f.open(func(c *mysqldriver.Config) {
		c.Params["sql_mode"], c.Params["wait_timeout"], c.MultiStatements, database = "'ALLOW_INVALID_DATES'", "600", true, c.DBName
	})
	f.mariaDB = strings.Contains(f.value(f.app, "SELECT VERSION() value"), "MariaDB")
	f.exec("CREATE USER " + database + "; GRANT SELECT ON " + database + ".* TO " + database)
	t.Cleanup(func() { _, _ = f.app.ExecContext(context.Background(), "DROP USER "+database) })
	f.reader = f.open(func(c *mysqldriver.Config) { c.User, c.Passwd = database, "" })
	f.exec("CREATE TABLE digits (i INT PRIMARY KEY); INSERT INTO digits VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9)")
	return f
}

func must[T any](f *fixture) func(T, error) T {
	return func(value T, err error) T {
		f.Helper()
		f.check(err)
		return value
	}
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) open(change func(*mysqldriver.Config)) *sql.DB {
	config := must[*mysqldriver.Config](f)(mysql.Server{Name: "east", DSN: f.dsn}.Config())
	change(config)
	db := must[*sql.DB](f)(mysql.OpenPool(config))
	f.Cleanup(func() { _ = db.Close() })
	return db
}

func (f *fixture) exec(statements string, args ...any) {
	if _, err := f.app.ExecContext(f.Context(), statements, args...); err != nil {
		f.Helper()
		f.Fatalf("%.300s: %v", statements, err)
	}
}

func (f *fixture) value(db querier, query string) string {
	f.Helper()
	return must[record](f)(firstRecord(f.Context(), db, query))["value"]
}

// numbers is a table of the numbers i from 0 to n-1.
func numbers(n int) string {
	sum, tables := "0", ""
	for scale := 1; scale < n; scale *= 10 {
		sum, tables = sum+fmt.Sprintf("+d%d.i*%[1]d", scale), tables+fmt.Sprintf(",digits d%d", scale)
	}
	return fmt.Sprintf("(SELECT %s i FROM %s WHERE %[1]s<%[3]d ORDER BY 1 LIMIT %[3]d) numbers", sum, tables[1:], n)
}

// table maps t, with the user in u and the time in at, unless m says otherwise. Each field has an index of its name.
func (f *fixture) table(m Mapping, fields ...string) *Table {
	f.Helper()
	for setting, usual := range map[*string]string{&m.Name: "t", &m.UserID: "u", &m.Time: "at"} {
		if *setting == "" {
			*setting = usual
		}
	}
	options := Options{Server: "east", Primary: f.reader, Mapping: m}
	for _, field := range fields {
		options.Indexes = append(options.Indexes, driver.Index{Name: field, Field: field})
	}
	return must[*Table](f)(New(options))
}

// scan reads a whole table, and checks each span's count and each row's form.
func (f *fixture) scan(table *Table, parts int) (all driver.ScanPage) {
	f.Helper()
	for _, span := range must[[]driver.Span](f)(table.Split(f.Context(), parts)) {
		page := f.scanSpan(table, span)
		all.Entries, all.Rejected = append(all.Entries, page.Entries...), append(all.Rejected, page.Rejected...)
	}
	return all
}

func (f *fixture) scanSpan(table *Table, span driver.Span) (all driver.ScanPage) {
	f.Helper()
	var saved driver.Span
	f.check(json.Unmarshal(must[[]byte](f)(json.Marshal(span)), &saved))
	for more := true; more; more = all.Next != nil {
		page := must[driver.ScanPage](f)(table.Scan(f.Context(), saved, all.Next))
		all = driver.ScanPage{Entries: append(all.Entries, page.Entries...), Rejected: append(all.Rejected, page.Rejected...), Next: page.Next}
	}
	if counted, scanned := must[int64](f)(table.Count(f.Context(), saved)), len(all.Entries)+len(all.Rejected); int(counted) != scanned {
		f.Errorf("%s: counted %d rows and scanned %d", table.Name(), counted, scanned)
	}
	for _, entry := range all.Entries {
		if parsed, err := events.ParseAttributes([]byte(entry.Attributes.JSON())); err != nil || parsed != entry.Attributes || !entry.Foreign() {
			f.Fatalf("not a canonical foreign row: %+v: %v", *entry.Row, err)
		}
	}
	return all
}

// read pages through a range.
func (f *fixture) read(table *Table, partition driver.Partition, r driver.Range) (rows []driver.Row) {
	f.Helper()
	for {
		slice := must[driver.Slice](f)(table.Read(f.Context(), partition, r))
		rows = append(rows, slice.Rows...)
		if len(slice.Rows) > r.Limit {
			f.Fatalf("%d rows for a limit of %d", len(slice.Rows), r.Limit)
		}
		if !slice.More {
			return rows
		}
		r.Before = slice.Rows[len(slice.Rows)-1].Key
	}
}

// partitions returns what a store would hold of the scanned rows.
func partitions(table *Table, scanned driver.ScanPage) map[driver.Partition][]driver.Row {
	all := map[driver.Partition][]driver.Row{}
	for _, scannedEntry := range scanned.Entries {
		for _, entry := range (driver.Schema{Indexes: table.indexes}).Place(nil, scannedEntry.Row) {
			all[entry.Partition] = append(all[entry.Partition], *entry.Row)
		}
	}
	for partition, rows := range all {
		slices.SortFunc(rows, func(a, b driver.Row) int { return b.Key.Compare(a.Key) })
		all[partition] = slices.Compact(rows)
	}
	return all
}

// agree checks that every scanned row is found again in each of its partitions, by its key, and by Holds.
func (f *fixture) agree(table *Table, scanned driver.ScanPage) {
	f.Helper()
	for partition, want := range partitions(table, scanned) {
		if got := f.read(table, partition, driver.Everything(50)); !slices.Equal(got, want) {
			f.Errorf("%s, %q:\n got %.500v\nwant %.500v", table.Name(), partition, got, want)
		}
	}
	for _, entry := range scanned.Entries {
		if got := f.read(table, entry.Partition, driver.Only(entry.Key)); len(got) != 1 || got[0] != *entry.Row {
			f.Errorf("%s: reading only %+v gave %.500v", table.Name(), entry.Key, got)
		}
	}
	var keys []events.Key
	for _, entry := range scanned.Entries {
		keys = append(keys, entry.Key)
	}
	held := must[map[events.Key]*driver.Row](f)(table.Holds(f.Context(), keys))
	for _, entry := range scanned.Entries {
		if row := held[entry.Key]; row == nil || *row != *entry.Row {
			f.Errorf("%s does not hold %q", table.Name(), entry.Key.ID)
		}
	}
}

func (f *fixture) holds(table *Table, copied events.Key) bool {
	return len(must[map[events.Key]*driver.Row](f)(table.Holds(f.Context(), []events.Key{copied}))) > 0
}

func ids(page driver.ScanPage) (all []string) {
	for _, entry := range page.Entries {
		all = append(all, entry.Key.ID)
	}
	return all
}

func (f *fixture) distinct(table *Table, page driver.ScanPage, want int) {
	f.Helper()
	if got := slices.Compact(slices.Sorted(slices.Values(ids(page)))); len(got) != want || len(page.Entries) != want {
		f.Errorf("%s: %d rows with %d ids, want %d; rejected %v", table.Name(), len(page.Entries), len(got), want, page.Rejected)
	}
}

// rowsExamined returns how many rows the server's engine reads for an action on f.reader.
func (f *fixture) rowsExamined(action func()) int64 {
	f.reader.SetMaxOpenConns(1)
	f.reader.SetConnMaxIdleTime(0)
	read := func() (sum int64) {
		for _, r := range must[[]record](f)(records(f.Context(), f.reader, "SHOW SESSION STATUS LIKE 'Handler\\_%'")) {
			if name := r["variable_name"]; strings.HasPrefix(name, "Handler_read") || name == "Handler_icp_attempts" {
				sum += r.number("value")
			}
		}
		return sum
	}
	action() // discovery is not counted
	before := read()
	action()
	examined := read() - before
	if examined <= 0 {
		f.Fatal("the connection was replaced")
	}
	return examined
}

func (f *fixture) refuses(err error, want string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		f.Errorf("got %v, want an error with %q", err, want)
	}
}
