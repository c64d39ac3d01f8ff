package oldtable

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// anyRow gives every row of a table a user and a time.
const anyRow = "u VARCHAR(20) DEFAULT 'bob', at DATETIME DEFAULT '2025-01-02 10:00:00'"

func TestKeysAroundZeroAndFarApart(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id BIGINT PRIMARY KEY, " + anyRow + ")")
		table := f.table(Mapping{})
		spans := must[[]driver.Span](f)(table.Split(f.Context(), 4))
		f.exec("INSERT INTO t (id) VALUES (-1),(0),(1)")
		if got := ids(f.scanSpan(table, spans[0])); len(spans) != 1 || !slices.Equal(got, []string{"east/t/-1", "east/t/0", "east/t/1"}) {
			f.Errorf("%d spans of an empty table, then %q", len(spans), got)
		}

		f.exec("DELETE FROM t; INSERT INTO t (id) VALUES (1),(2),(638000000000000000)")
		spans = must[[]driver.Span](f)(table.Split(f.Context(), 64))
		f.exec("INSERT INTO t (id) VALUES (-9223372036854775808),(3),(9223372036854775807)")
		var rows int
		for _, span := range spans {
			rows += len(f.scanSpan(table, span).Entries)
		}
		if len(spans) > 3 || rows != 6 {
			f.Errorf("%d spans hold %d rows", len(spans), rows)
		}
	})
}

func TestEveryChunkSizeWithFourWorkers(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, " + anyRow + "); INSERT INTO t (id) SELECT i+1 FROM " + numbers(100))
		for size := 1; size <= 10; size++ {
			table := f.table(Mapping{})
			table.pageRows, table.countRows = size, int64(size)
			spans := must[[]driver.Span](f)(table.Split(f.Context(), 4))
			pages := make([]driver.ScanPage, len(spans))
			var workers sync.WaitGroup
			for i, span := range spans {
				workers.Go(func() { pages[i] = f.scanSpan(table, span) })
			}
			workers.Wait()
			var all driver.ScanPage
			for _, page := range pages {
				all.Entries = append(all.Entries, page.Entries...)
			}
			f.distinct(table, all, 100)
			if len(spans) != 4 {
				f.Errorf("%d spans", len(spans))
			}
		}
	})
}

// keys lists tables of awkward keys, with rows for them.
var keys = []struct{ columns, rows string }{
	{"k BIGINT UNSIGNED PRIMARY KEY", "(0),(9007199254740992),(9007199254740993),(9223372036854775808),(18446744073709551614),(18446744073709551615)"},
	{"k TINYINT(1) PRIMARY KEY", "(-128),(0),(1),(2),(127)"},
	{"k DECIMAL(38,19) PRIMARY KEY", "(-1),(0),(10),(9999999999999999999.9999999999999999998),(9999999999999999999.9999999999999999999)"},
	{"k FLOAT PRIMARY KEY", "(-3e38),(0),(1e-40),(0.1),(1.2345678),(1.2345679),(16777216)"},
	{"k FLOAT(7,3) PRIMARY KEY", "(-0.1),(0.1),(0.101),(0.3),(1234.567)"},
	{"k DOUBLE PRIMARY KEY", "(-1e308),(5e-324),(0.1),(0.3),(0.30000000000000004),(1e300)"},
	{"k BIT(64) PRIMARY KEY", "(0),(1),(256),(9223372036854775808),(18446744073709551615)"},
	{"k YEAR PRIMARY KEY", "(0),(1901),(2000),(2155)"},
	{"k DATE PRIMARY KEY", "('0000-00-00'),('0001-01-01'),('2025-00-15'),('2025-02-28'),('2025-02-31'),('2025-03-00'),('9999-12-31')"},
	{"k DATETIME(6) PRIMARY KEY", "(0),('2025-01-01'),('2025-01-01 00:00:00.000001'),('2025-01-01 00:00:00.5'),('2025-02-30 01:00:00'),('2025-02-30 01:00:00.1')"},
	{"k TIMESTAMP(3) PRIMARY KEY", "(0),('1970-01-01 00:00:01'),('2025-10-26 00:30:00.5'),('2025-10-26 01:30:00.5'),('2038-01-19 03:14:07')"},
	{"k TIME(2) PRIMARY KEY", "('-838:59:59'),('-00:00:00.01'),(0),('09:00'),('100:00:00.5'),('838:59:59')"},
	{"k VARBINARY(9) PRIMARY KEY", "(''),(X'00'),(X'0000'),('A'),('a'),('a '),(X'ffff'),(X'ffffff')"},
	{"k BINARY(3) PRIMARY KEY", "(''),('a'),('a '),(X'ff')"},
	{"k VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci PRIMARY KEY", `(''),('a'),('B'),('c'),('a\t'),('é'),('ß'),('a/b'),('a%2Fb'),('%%'),('''?\\'),('😀')`},
	{"k CHAR(9) CHARSET latin1 COLLATE latin1_swedish_ci PRIMARY KEY", "('a'),('B'),('z'),('å'),('Ä'),('ö'),('€')"},
	{"k VARCHAR(9) CHARSET utf16 PRIMARY KEY", "('a'),('B'),('z'),('😀')"},
	{"k VARCHAR(9) CHARSET cp932 PRIMARY KEY", "('a'),('日本'),(X'eee0'),('?')"},
	{"k ENUM('z','it''s','a,b','2','1') PRIMARY KEY", "('none of them'),('z'),('it''s'),('a,b'),('2'),('1')"},
	{"k SET('z','a','m') PRIMARY KEY", "(''),('z'),('a'),('z,a'),('z,a,m')"},
	{"k SET('l','k','j','i','h','g','f','e','d','c','b','a') PRIMARY KEY", "(''),('l'),('a'),('l,a'),('c')"},
	{"k TEXT, PRIMARY KEY (k(3))", "('a'),('abcdef'),('abd'),('B'),('zzzzzz')"},
	{"k VARCHAR(700) PRIMARY KEY", "(REPEAT('é',700)),(CONCAT(REPEAT('é',699),'x')),(REPEAT('/',300)),(CONCAT('a',REPEAT('%',300))),(REPEAT('!_',300))"},
	{"k VARBINARY(700) PRIMARY KEY", "(REPEAT(X'ff',700)),(REPEAT(X'ff',699)),(REPEAT('%_!',200)),('a')"},
	{"k INT NOT NULL, UNIQUE (k)", "(3),(1),(2)"},
	{"k VARCHAR(9), j VARCHAR(9), PRIMARY KEY (j,k)", "('a/b','c'),('b','c/a'),('','c'),('c',''),('x','C'),('y','c'),('b','a')"},
	{"k INT, j ENUM('z','a'), PRIMARY KEY (j,k)", "(1,'a'),(2,'a'),(1,'z'),(2,'z'),(3,'z'),(1,'')"},
	{"k INT, j SET('z','a'), PRIMARY KEY (j,k)", "(1,''),(2,''),(1,'z'),(2,'z'),(1,'z,a'),(2,'z,a')"},
	{"k INT, j DATE, PRIMARY KEY (k, j DESC)", "(1,'2025-01-01'),(1,'2025-01-02'),(1,'2025-01-03'),(2,'2025-01-01'),(2,'2025-01-02')"},
	{"k UUID PRIMARY KEY", "('00000002-0000-1000-8000-000000000001'),('00000001-0000-1000-8000-000000000002'),('f47ac10b-58cc-4372-a567-0e02b2c3d479')"},
	{"k INET6 PRIMARY KEY", "('::'),('::ffff:192.0.2.1'),('2001:db8::1'),('2001:db8::a'),('2001:db8::10')"},
}

func TestAnyKey(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		for i, key := range keys {
			if !f.mariaDB && (strings.Contains(key.columns, "UUID") || strings.Contains(key.columns, "INET6")) {
				continue
			}
			name, columns := fmt.Sprint(i, " ", strings.Fields(key.columns)[1][:3], "`/?"), "k"
			if strings.Contains(key.columns, " j ") {
				columns = "k,j"
			}
			f.exec(fmt.Sprintf("CREATE TABLE %s (%s, %s) CHARSET utf8mb4; INSERT INTO %[1]s (%[4]s) VALUES %s", mysql.QuoteName(name), anyRow, key.columns, columns, key.rows))
			table := f.table(Mapping{Name: name, Timezone: "Europe/Paris", Rename: map[string]string{"k": "key"}}, "key", "id")
			table.pageRows, table.countRows = 1, 2
			rows := strings.Count(key.rows, "),(") + 1
			f.distinct(table, f.scan(table, 1), rows)
			scanned := f.scan(table, 3)
			f.distinct(table, scanned, rows)
			f.agree(table, scanned)
		}
	})
}

func TestIDsKeepTheirForm(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (a INT, b VARCHAR(600), " + anyRow + ", PRIMARY KEY (b,a)); INSERT INTO t (a,b) VALUES (7,'a/5%'),(8,REPEAT('x',600))")
		want := []string{"east/t/a%2F5%25/7", "east/t/" + strings.Repeat("x", 439) + "%%ed5835eab8c970ca5664b656774ad92c658e6090a4c850362310b337b6735086"}
		if got := ids(f.scan(f.table(Mapping{}), 1)); !slices.Equal(got, want) {
			f.Errorf("got %q", got)
		}
		west := must[*Table](f)(New(Options{Server: "west", Primary: f.reader, Mapping: Mapping{Name: "t", UserID: "u", Time: "at"}}))
		if got := ids(f.scan(west, 1))[0]; got != "west/t/a%2F5%25/7" || f.holds(west, events.Key{ID: want[0]}) {
			f.Errorf("the same key on another server is %q", got)
		}
	})
}

func TestPagesAreIndexRanges(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		for i, key := range []string{"a,b,c", "e,c", "s,c", "b,c DESC"} {
			name := fmt.Sprint("t", i)
			f.exec("CREATE TABLE " + name + " (a INT, b VARCHAR(9) CHARSET latin1, c INT, e ENUM('z','a'), s SET('z','a'), " + anyRow + ", PRIMARY KEY (" + key + "), KEY (u));" +
				"INSERT INTO " + name + " (a,b,c,e,s) SELECT i%2, i%3, i, 1+i%2, 3*(i%2) FROM " + numbers(6000))
			table := f.table(Mapping{Name: name, Where: "u='nobody' -- a filter must not lengthen a query"})
			span := must[[]driver.Span](f)(table.Split(f.Context(), 1))[0]
			next := must[driver.ScanPage](f)(table.Scan(f.Context(), span, nil)).Next
			table.pageRows = 100
			if examined := f.rowsExamined(func() { must[driver.ScanPage](f)(table.Scan(f.Context(), span, next)) }); examined > 400 {
				f.Errorf("key (%s): a page of 100 examined %d rows", key, examined)
			}
		}
	})
}

func TestSplitIsEvenWithoutAScan(t *testing.T) {
	const rows, parts = 20_000, 4
	onEachServer(t, func(f *fixture) {
		for i, key := range []struct{ columns, values string }{
			{"k BIGINT PRIMARY KEY, j INT", "IF(i=0,638000000000000000,i),0"},
			{"k CHAR(32) PRIMARY KEY, j INT", "MD5(i),0"},
			{"k BINARY(16) PRIMARY KEY, j INT", "UNHEX(MD5(i)),0"},
			{"k INT, j DATETIME, PRIMARY KEY (k,j)", "1,FROM_UNIXTIME(1700000000+i)"},
		} {
			name := fmt.Sprint("t", i)
			f.exec(fmt.Sprintf("CREATE TABLE %s (%s, %s); INSERT INTO %[1]s (k,j) SELECT %[4]s FROM %s; ANALYZE TABLE %[1]s", name, anyRow, key.columns, key.values, numbers(rows)))
			table := f.table(Mapping{Name: name})
			var spans []driver.Span
			examined := f.rowsExamined(func() { spans = must[[]driver.Span](f)(table.Split(f.Context(), parts)) })
			var counts []int64
			for _, span := range spans {
				counts = append(counts, must[int64](f)(table.Count(f.Context(), span)))
			}
			if examined > rows/10 || len(spans) != parts || slices.Max(counts) > 2*rows/parts {
				f.Errorf("%s: examined %d rows for spans of %v", key.columns, examined, counts)
			}
		}
	})
}

func TestLargeRowsComeInSmallPages(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, v LONGTEXT, " + anyRow + "); INSERT INTO t (id,v) SELECT i, REPEAT('x',CASE i WHEN 20 THEN LEAST(7000000,@@max_allowed_packet) WHEN 21 THEN 960000 ELSE 900000 END) FROM " + numbers(22))
		table := f.table(Mapping{})
		page := must[driver.ScanPage](f)(table.Scan(f.Context(), must[[]driver.Span](f)(table.Split(f.Context(), 1))[0], nil))
		slice := must[driver.Slice](f)(table.Read(f.Context(), driver.History("bob"), driver.Everything(100)))
		if len(page.Entries) != 10 || page.Next == nil || len(slice.Rows) != 10 || !slice.More {
			f.Errorf("a page of %d rows and a slice of %d", len(page.Entries), len(slice.Rows))
		}
		scanned := f.scan(table, 1)
		f.distinct(table, scanned, 20)
		if len(scanned.Rejected) != 2 || len(f.read(table, driver.History("bob"), driver.Everything(100))) != 20 {
			f.Errorf("rejected %v", scanned.Rejected)
		}
	})
}

func TestBadSpansAndCursors(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, " + anyRow + ")")
		table := f.table(Mapping{})
		span := must[[]driver.Span](f)(table.Split(f.Context(), 1))[0]
		refused := func(span driver.Span, next []byte) {
			if _, err := table.Scan(f.Context(), span, next); !errors.Is(err, driver.ErrInvalid) {
				f.Errorf("cursor %s: %v", next, err)
			}
		}
		refused(span, []byte("junk"))
		refused(span, encode(cursor{After: position{[]byte("1 OR 1")}}))
		refused(span, encode(cursor{After: position{[]byte("1"), []byte("2")}}))
		refused(driver.Span{Server: "west", Table: "t", Bounds: span.Bounds}, nil)
		f.exec("ALTER TABLE t MODIFY id BIGINT")
		f.scanSpan(table, span)
		f.exec("ALTER TABLE t MODIFY id VARCHAR(20)")
		refused(span, nil)
	})
}

func BenchmarkScan(b *testing.B) {
	const rows = 200_000
	f := newFixture(b, testenv.MySQL(b)[0])
	f.exec(`CREATE TABLE clicks (id BIGINT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(64), created_at DATETIME(3), click_id VARCHAR(64),
		campaign_id INT, device VARCHAR(16), cost DECIMAL(10,2), keyword VARCHAR(100), url VARCHAR(500), country CHAR(2));
		INSERT INTO clicks SELECT NULL, CONCAT('u',LEFT(MD5(i%40000),16)), FROM_UNIXTIME(1796083200+i/100), LEFT(MD5(i),24), i%1000, 'mobile',
		i%300/100, 'cheap flights', CONCAT('https://shop.example/p/',i%100000,'?utm_source=search&utm_medium=cpc'), 'US' FROM ` + numbers(rows))
	table := f.table(Mapping{Name: "clicks", UserID: "visitor", Time: "created_at", TypeValue: "click"})
	span := must[[]driver.Span](f)(table.Split(b.Context(), 1))[0]
	b.ReportAllocs()
	var page driver.ScanPage
	scanned := 0
	for b.Loop() {
		page = must[driver.ScanPage](f)(table.Scan(b.Context(), span, page.Next))
		scanned += len(page.Entries)
	}
	b.ReportMetric(float64(scanned)/b.Elapsed().Seconds(), "rows/s")
}
