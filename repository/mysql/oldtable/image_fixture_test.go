package oldtable

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"testing"

	logtypes "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/repository/driver"
)

// onEachLog gives the application one session, which logs rows and is not in UTC.
func onEachLog(t *testing.T, test func(*fixture)) {
	onEachServer(t, func(f *fixture) {
		f.logRows()
		test(f)
	})
}

func (f *fixture) logRows() {
	f.app.SetMaxOpenConns(1)
	f.app.SetConnMaxIdleTime(0)
	f.app.SetConnMaxLifetime(0)
	f.exec("SET binlog_format='ROW', time_zone='+05:30'")
}

func (f *fixture) isMySQL8() bool { return f.value(f.app, "SELECT 0 /*!80000 +1 */ value") == "1" }

func (f *fixture) logEnd() logtypes.Position {
	statement := "SHOW MASTER STATUS"
	if !f.mariaDB && f.isMySQL8() {
		statement = "SHOW BINARY LOG STATUS"
	}
	r := must[record](f)(firstRecord(f.Context(), f.app, statement))
	return logtypes.Position{Name: r["file"], Pos: uint32(r.number("position"))}
}

// logged runs statements, and returns the rows events that they logged, by table.
func (f *fixture) logged(statements ...string) map[string][]Images {
	f.Helper()
	at := f.logEnd()
	for _, statement := range statements {
		f.exec(statement)
	}
	end := f.logEnd()

	server := must[*mysqldriver.Config](f)(mysqldriver.ParseDSN(f.dsn))
	host, portText, err := net.SplitHostPort(server.Addr)
	f.check(err)
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: 1<<20 + rand.Uint32N(1<<30), Flavor: map[bool]string{true: "mariadb", false: "mysql"}[f.mariaDB],
		Host: host, Port: uint16(must[int](f)(strconv.Atoi(portText))), User: server.User, Password: server.Passwd,
		Logger: slog.New(slog.DiscardHandler), DisableRetrySync: true,
		RowsEventDecodeFunc: func(e *replication.RowsEvent, data []byte) error {
			start, err := e.DecodeHeader(data)
			e.Rows = [][]any{{data[start:]}}
			return err
		},
	})
	defer syncer.Close()
	stream := must[*replication.BinlogStreamer](f)(syncer.StartSync(at))
	images := map[string][]Images{}
	for at.Compare(end) < 0 {
		event := must[*replication.BinlogEvent](f)(stream.GetEvent(f.Context()))
		switch e := event.Event.(type) {
		case *replication.RotateEvent:
			at = logtypes.Position{Name: string(e.NextLogName), Pos: uint32(e.Position)}
			continue
		case *replication.RowsEvent:
			if table := string(e.Table.Table); string(e.Table.Schema) == server.DBName {
				images[table] = append(images[table], Images{Type: event.Header.EventType, Event: e, Data: e.Rows[0][0].([]byte)})
			}
		}
		at.Pos = max(at.Pos, event.Header.LogPos)
	}
	return images
}

// follower keeps the rows of a table from its images alone.
type follower struct {
	*fixture
	database   *Database
	table      *Table
	definition Definition
	rows       map[driver.Row]int
}

// follow maps a table as fixture.table does, and takes its definition through JSON.
func (f *fixture) follow(m Mapping) *follower {
	f.Helper()
	table := f.table(m)
	database := must[*Database](f)(NewDatabase(Options{Server: "east", Primary: f.reader}, []Mapping{table.mapping}, nil))
	defined := must[Definition](f)(database.Define(f.Context(), table.mapping.Name))
	var stored Definition
	f.check(json.Unmarshal(must[[]byte](f)(json.Marshal(defined)), &stored))
	if stored != defined {
		f.Fatalf("stored %v, and got %v", defined, stored)
	}
	return &follower{f, database, table, stored, map[driver.Row]int{}}
}

func (r *follower) String() string { return r.table.mapping.Definition() }

func (r *follower) convert(ctx context.Context, logged map[string][]Images) ([]driver.RowChange, error) {
	converter, err := r.database.Converter(r.table.mapping.Name, r.definition)
	if err != nil {
		return nil, err
	}
	changes, err := converter.Convert(ctx, logged[r.table.mapping.Name])
	return slices.Concat(changes...), err
}

// apply checks that the images lead to the rows that a scan gives. If every row was written, they must also name the
// rejected ones as a scan does. It returns the number of rows.
func (r *follower) apply(logged map[string][]Images, everyRow bool) int {
	r.Helper()
	changes, err := r.convert(r.Context(), logged)
	if err != nil || r.definition.Unfollowable() != "" {
		r.Errorf("%v: %v %s", r, err, r.definition.Unfollowable())
		return 0
	}
	rejected := map[driver.Rejected]int{}
	for _, change := range changes {
		if change.Before != nil {
			if r.rows[*change.Before]--; r.rows[*change.Before] == 0 {
				delete(r.rows, *change.Before)
			}
		}
		if change.After != nil {
			r.rows[*change.After]++
		}
		if change.Rejected != nil {
			rejected[*change.Rejected]++
		}
	}
	scannedRows, scannedRejected := map[driver.Row]int{}, map[driver.Rejected]int{}
	for _, span := range must[[]driver.Span](r.fixture)(r.table.Split(r.Context(), 1)) {
		for page, more := (driver.ScanPage{}), true; more; more = page.Next != nil {
			page = must[driver.ScanPage](r.fixture)(r.table.Scan(r.Context(), span, page.Next))
			for _, entry := range page.Entries {
				scannedRows[*entry.Row]++
			}
			for _, row := range page.Rejected {
				scannedRejected[row]++
			}
		}
	}
	if !maps.Equal(r.rows, scannedRows) {
		r.Errorf("%v:\n only from images %s\n only from a scan %s", r, surplus(r.rows, scannedRows), surplus(scannedRows, r.rows))
		r.rows = scannedRows
	}
	if everyRow && !maps.Equal(rejected, scannedRejected) {
		r.Errorf("%v:\n only images reject %s\n only a scan rejects %s", r, surplus(rejected, scannedRejected), surplus(scannedRejected, rejected))
	}
	return len(scannedRows)
}

// surplus shows the first few that a has more or less often than b.
func surplus[T comparable](a, b map[T]int) string {
	var shown []string
	for value, n := range a {
		if b[value] != n {
			var item any = value
			if row, ok := item.(driver.Row); ok {
				item = []any{row.Key.ID, row.Key.UserID, row.Key.Time, row.Attributes.JSON()}
			}
			shown = append(shown, fmt.Sprintf("%.400s", fmt.Sprint(item)))
		}
	}
	slices.Sort(shown)
	return fmt.Sprintf("(%d) %q", len(shown), shown[:min(len(shown), 2)])
}
