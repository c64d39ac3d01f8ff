package binlog

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait, for servers and heartbeats
	testenv.Main(m)
}

// columns are those of most tables here.
const columns = " (id INT PRIMARY KEY, u INT NOT NULL DEFAULT 1, at DATETIME NOT NULL DEFAULT '2024-01-02 03:04:05', v INT)"

// fixture is a database whose tables t and m_* are mapped, with an application and a follower.
type fixture struct {
	*testing.T
	dsn, name string
	app       *sql.DB
	version   string

	log    *Log
	reader driver.LogReader
	at     driver.LogPosition
	last   driver.LogBatch
	// reasons are those of the events that read returned last.
	reasons string
}

func onEach(t *testing.T, test func(f *fixture)) {
	t.Parallel()
	testenv.OnEachMySQL(t, func(t *testing.T, dsn string) {
		t.Parallel()
		test(newFixture(t, dsn))
	})
}

func newFixture(t *testing.T, dsn string) *fixture {
	f := &fixture{T: t}
	f.use(dsn)
	t.Cleanup(f.close)
	return f
}

// use points the application and the log at a server.
func (f *fixture) use(dsn string) {
	config, err := mysqldriver.ParseDSN(dsn)
	f.check(err)
	f.dsn, f.name, config.MultiStatements = dsn, config.DBName, true
	app, err := sql.Open("mysql", config.FormatDSN())
	f.check(err)
	app.SetMaxIdleConns(0) // each exec is a session of its own
	f.Cleanup(func() { _ = app.Close() })
	f.app = app
	f.version = f.value("SELECT VERSION()")
	f.log = f.newLog(mysql.Server{DSN: dsn}, nil)
}

func (f *fixture) mariaDB() bool { return strings.Contains(f.version, "MariaDB") }
func (f *fixture) mySQL8() bool  { return !f.mariaDB() && !strings.HasPrefix(f.version, "5.") }

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) pool(server mysql.Server) *sql.DB {
	config, err := server.Config()
	f.check(err)
	db, err := mysql.OpenPool(config)
	f.check(err)
	f.Cleanup(func() { _ = db.Close() })
	return db
}

// newLog reads the replica's log, if there is one.
func (f *fixture) newLog(primary mysql.Server, replica *mysql.Server, ignore ...string) *Log {
	options := Options{Primary: f.pool(primary), Source: primary}
	if replica != nil {
		options.Replica, options.Source, options.OnReplica = f.pool(*replica), *replica, true
	}
	var err error
	options.Database, err = oldtable.NewDatabase(oldtable.Options{Server: "east", Primary: options.Primary, Replica: options.Replica},
		[]oldtable.Mapping{{Name: "t", UserID: "u", Time: "at"}, {Name: "m_*", UserID: "u", Time: "at"}}, ignore)
	f.check(err)
	l, err := New(options)
	f.check(err)
	return l
}

func (f *fixture) exec(statements string) {
	f.Helper()
	if _, err := f.app.ExecContext(f.Context(), statements); err != nil {
		f.Fatalf("%.200s: %v", statements, err)
	}
}

func (f *fixture) value(query string) (value string) {
	f.Helper()
	f.check(f.app.QueryRowContext(f.Context(), query).Scan(&value))
	return value
}

// session returns a way to run statements in one session, which lasts as long as the test.
func (f *fixture) session() func(statements string) {
	conn, err := f.app.Conn(f.Context())
	f.check(err)
	f.Cleanup(func() { _ = conn.Close() })
	return func(statements string) {
		f.Helper()
		_, err := conn.ExecContext(f.Context(), statements)
		f.check(err)
	}
}

// start takes a position, and reads until the definitions are in no doubt.
func (f *fixture) start() {
	f.Helper()
	f.close()
	var err error
	f.at, err = f.log.Start(f.Context())
	f.check(err)
	f.unread("")
}

func (f *fixture) close() {
	if f.reader != nil {
		f.check(f.reader.Close())
		f.reader = nil
	}
}

// next returns a batch, from the open reader or a new one.
func (f *fixture) next() (batch driver.LogBatch, err error) {
	if f.reader == nil {
		if f.reader, err = f.log.Open(f.Context(), f.at); err != nil {
			return batch, err
		}
	}
	if batch, err = f.reader.Next(f.Context()); err == nil {
		f.at, f.last = batch.Next, batch
	}
	return batch, err
}

// catchUp visits batches until the reader says that it has all that was logged before.
func (f *fixture) catchUp(visit func(driver.LogBatch)) {
	f.Helper()
	for began := time.Now(); time.Since(began) < 3*testenv.Timeout; {
		batch, err := f.next()
		f.check(err)
		visit(batch)
		if batch.CaughtUp.After(began) && !strings.Contains(string(batch.Next.Tables), "doubt_until") {
			return
		}
	}
	f.Fatalf("the reader stays at %s", f.at.Offset)
}

// read returns the changes and events up to now, as in "t/1{"v":1} > t/1{"v":2}, gap t".
func (f *fixture) read() string {
	f.Helper()
	var lines []string
	f.reasons = ""
	show := func(row *driver.Row) string {
		return strings.TrimPrefix(row.Key.ID, "east/") + strings.ReplaceAll(row.Attributes.JSON(), `"`, "")
	}
	f.catchUp(func(batch driver.LogBatch) {
		for _, c := range batch.Changes {
			switch {
			case c.Rejected != nil:
				lines = append(lines, "rejected "+c.Rejected.Row)
			case c.Before == nil:
				lines = append(lines, "+"+short(show(c.After)))
			case c.Deleted:
				lines = append(lines, "-"+short(show(c.Before)))
			default:
				lines = append(lines, short(show(c.Before))+">"+short(show(c.After)))
			}
		}
		for _, e := range batch.Events {
			kind := map[driver.TableEventKind]string{driver.Gap: "gap", driver.Rewritten: "rewritten", driver.Dropped: "dropped"}[e.Kind]
			lines = append(lines, strings.TrimSpace(kind+" "+strings.TrimPrefix(e.Table, "east/")))
			f.reasons += e.Reason + "\n"
		}
	})
	return strings.Join(slices.CompactFunc(lines, func(a, b string) bool { return a == b && strings.HasPrefix(a, "gap") }), ", ")
}

// short leaves out the attribute id, which the event's id repeats.
func short(row string) string {
	name, attributes, _ := strings.Cut(strings.TrimSuffix(row, "}"), "{")
	kept := slices.DeleteFunc(strings.Split(attributes, ","), func(a string) bool { return a == "" || strings.HasPrefix(a, "id:") || strings.HasSuffix(a, ":null") })
	if len(kept) == 0 {
		return name
	}
	return fmt.Sprintf("%s{%s}", name, strings.Join(kept, " "))
}

// expect reads with the reader that is open.
func (f *fixture) expect(want string, reasons ...string) {
	f.Helper()
	if got := f.read(); got != want {
		f.Errorf("got  %s\nwant %s\n%s", got, want, f.reasons)
	}
	for _, reason := range reasons {
		if !strings.Contains(f.reasons, reason) {
			f.Errorf("%q is not among the reasons:\n%s", reason, f.reasons)
		}
	}
}

// unread is expect, after which the reader is closed. So whatever is run next is all logged before any of it is read.
func (f *fixture) unread(want string, reasons ...string) {
	f.Helper()
	f.expect(want, reasons...)
	f.close()
}

// fails reads until the reader fails, which it must do without delivering anything, and closes it.
func (f *fixture) fails() error {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), testenv.Timeout)
	defer cancel()
	defer f.close()
	for ctx.Err() == nil {
		batch, err := f.next()
		if err != nil {
			return err
		}
		if len(batch.Changes)+len(batch.Events) > 0 {
			f.Fatalf("delivered %+v", batch)
		}
	}
	f.Fatal("the reader goes on")
	return nil
}
