package mysql

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var must = testenv.Must

func open(t testing.TB, servers ...Server) *Store {
	t.Helper()
	s, err := Open(Options{Servers: servers})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// newServers returns two servers with empty tables.
func newServers(t testing.TB) (east, west Server) {
	t.Helper()
	dsns := testenv.MySQL(t)
	east, west = Server{Name: "east", DSN: dsns[0]}, Server{Name: "west", DSN: dsns[1]}
	must(t, open(t, east, west).Init(t.Context()))
	return east, west
}

func exec(t *testing.T, s *server, text string) {
	t.Helper()
	_, err := s.db.ExecContext(t.Context(), text)
	must(t, err)
}

func count(t *testing.T, s *server, from string) (n int) {
	t.Helper()
	must(t, s.db.QueryRowContext(t.Context(), "SELECT COUNT(*) FROM "+from).Scan(&n))
	return n
}

// clicks returns events a second apart, of one campaign, that go round the users.
func clicks(total, users int) []events.Event {
	list := make([]events.Event, total)
	for i := range list {
		list[i] = repotest.Event(fmt.Sprint("u", i%users), fmt.Sprint(i), time.Duration(i)*time.Second,
			`{"campaign":"c","click":"%016x"}`, uint64(i)*0x9E3779B97F4A7C15)
	}
	return list
}

var campaign = driver.Lookup("campaign", "c")

func idsIn(t *testing.T, s *Store, p driver.Partition, pageSize int) (ids []string) {
	t.Helper()
	must(t, driver.EachRow(t.Context(), s, p, driver.Everything(pageSize), func(row *driver.Row) bool {
		ids = append(ids, row.Key.ID)
		return true
	}))
	return ids
}

func TestConformance(t *testing.T) {
	east, west := newServers(t)
	// None of this may reach a connection.
	east.DSN += "?charset=latin1&parseTime=false&loc=Asia%2FTokyo&TIME_ZONE=%27%2B09%3A00%27&autocommit=0&sql_mode=%27ANSI%27" +
		"&timeTruncate=1s&interpolateParams=true&clientFoundRows=false&character_set_results=latin1&maxAllowedPacket=2048"
	repotest.Run(t, func(t *testing.T) driver.Backend { return open(t, east, west) })
}

func TestConformanceOnMariaDB(t *testing.T) { testConformance(t, testenv.MariaDB(t)) }
func TestConformanceOnMySQL57(t *testing.T) { testConformance(t, testenv.MySQL57(t)) }

func testConformance(t *testing.T, dsn string) {
	server := Server{Name: "east", DSN: dsn}
	must(t, open(t, server).Init(t.Context()))
	repotest.Run(t, func(t *testing.T) driver.Backend { return open(t, server) })
}

func TestADatabasesNameNeedNotBeASCII(t *testing.T) {
	for _, dsn := range []string{testenv.MySQL(t)[0], testenv.MySQL57(t), testenv.MariaDB(t)} {
		s := open(t, Server{Name: "east", DSN: dsn + "_données"})
		must(t, s.Init(t.Context()))
		must(t, s.Put(t.Context(), repotest.Batch(clicks(3, 1)...)))
		if n := count(t, s.servers[0], "crossfade_latest"); n != 3 {
			t.Errorf("the view shows %d events", n)
		}
		exec(t, s.servers[0], "DROP DATABASE "+QuoteName(s.servers[0].config.DBName))
	}
}

func TestOpenRefusesBadOptionsAndKeepsSecrets(t *testing.T) {
	good := Server{Name: "east", DSN: "app:hunter2@tcp(unused.invalid)/db"}
	for _, servers := range [][]Server{
		{}, {good, good}, {{Name: "", DSN: good.DSN}},
		{{Name: "east", DSN: "app:hunter2/db"}}, {{Name: "east", DSN: "app:hunter2(x)/db"}}, {{Name: "east", DSN: "mysql://app:hunter2@unused.invalid:3306/db"}},
		{{Name: "east", DSN: "app:hunter2@tcp(unused.invalid)/"}}, {{Name: "east", DSN: good.DSN + "?tls=preferred"}},
	} {
		if _, err := Open(Options{Servers: servers}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: %v", servers, err)
		}
	}
}

func TestLifeOfADatabase(t *testing.T) {
	east := Server{Name: "east", DSN: testenv.MySQL(t)[0]}
	batch := repotest.Batch(clicks(1, 1)...)
	expect := func(s *Store, want error) {
		t.Helper()
		_, readErr := s.Read(t.Context(), campaign, driver.Everything(1))
		if putErr := s.Put(t.Context(), batch); !errors.Is(putErr, want) || !errors.Is(readErr, want) {
			t.Fatalf("got %v and %v, want %v", putErr, readErr, want)
		}
	}
	first := open(t, east)
	expect(first, driver.ErrNotInitialised)
	exec(t, first.servers[0], "DROP DATABASE "+first.servers[0].config.DBName)

	s := open(t, east)
	expect(s, driver.ErrNotInitialised)
	for range 2 {
		must(t, s.Init(t.Context()))
		expect(s, nil)
	}
	exec(t, s.servers[0], "DROP TABLE crossfade_lookups")
	expect(s, driver.ErrNotInitialised)

	exec(t, s.servers[0], "ALTER TABLE crossfade_cells COMMENT 'crossfade format 2'")
	expect(open(t, east), driver.ErrNewerFormat)
	if err := s.Init(t.Context()); !errors.Is(err, driver.ErrNewerFormat) {
		t.Errorf("Init on a newer format: %v", err)
	}
}

func TestViewShowsLatestVersions(t *testing.T) {
	east, _ := newServers(t)
	s := open(t, east)
	event := func(id string, version int64, after time.Duration, n int) events.Event {
		return repotest.Version(version, repotest.Event("böb", id, after, `{"n":%d}`, n))
	}
	retraction := event("retracted", 2, 0, 0)
	retraction.Retracted = true
	winner, loser := event("twin", 1, 0, 1), event("twin", 1, 0, 2)
	if winner.Key().Digest < loser.Key().Digest {
		winner, loser = loser, winner
	}
	repo := repository.New(s, s.Table(), repotest.Schema)
	must(t, repo.Write(t.Context(), []events.Event{event("changed", 1, 0, 0), event("moved", 1, time.Hour, 0), event("retracted", 1, 0, 0), winner, loser}))
	must(t, repo.Write(t.Context(), []events.Event{event("changed", 2, 0, 7), event("moved", 2, 0, 8), retraction}))

	var got string
	must(t, s.servers[0].db.QueryRowContext(t.Context(), `SELECT GROUP_CONCAT(CONCAT_WS(' ', UPPER(user_id), id, version, attributes) ORDER BY id)
		FROM crossfade_latest WHERE user_key = 'böb'`).Scan(&got))
	if want := `BÖB changed 2 {"n":7},BÖB moved 2 {"n":8},BÖB twin 1 ` + winner.Attributes.JSON(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEachServerHasItsOwnTable(t *testing.T) {
	east, west := newServers(t)
	s, at := open(t, east, west), driver.Address{Family: "f"}
	must(t, s.TableOn("west").Set(t.Context(), at, []driver.Cell{{Field: "a", Value: []byte("x")}}, 0))
	got := []int{count(t, s.servers[0], "crossfade_cells"), count(t, s.servers[1], "crossfade_cells")}
	if !slices.Equal(got, []int{0, 1}) || s.TableOn("north") != nil {
		t.Errorf("the servers hold %v cells, or an unknown one has a table", got)
	}
}

func TestExpiredCellsAreClearedAway(t *testing.T) {
	east, _ := newServers(t)
	s, at := open(t, east), driver.Address{Family: "f"}
	var cells []driver.Cell
	for i := range 600 {
		cells = append(cells, driver.Cell{Field: fmt.Sprint(i), Value: []byte("x")})
	}
	must(t, s.Table().Set(t.Context(), at, cells, time.Microsecond))
	must(t, open(t, east).Table().Set(t.Context(), at, cells[:1], time.Hour))
	testenv.AwaitNoError(t, func() error {
		if n := count(t, s.servers[0], "crossfade_cells"); n != 1 {
			return fmt.Errorf("%d cells are left", n)
		}
		return nil
	})
}
