package oldtable

import (
	"fmt"
	"strings"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/repository/driver"
)

var values = []struct{ column, stored, want string }{
	{"TINYINT(1)", "127", `127`},
	{"INT(5) ZEROFILL", "17", `17`},
	{"BIGINT UNSIGNED", "18446744073709551615", `18446744073709551615`},
	{"DECIMAL(38,19)", "9999999999999999999.9999999999999999999", `9999999999999999999.9999999999999999999`},
	{"DECIMAL(8,2) ZEROFILL", "0.3", `0.30`},
	{"DECIMAL(65)", strings.Repeat("9", 65), strings.Repeat("9", 65)},
	{"FLOAT", "1.2345678", `1.2345678`},
	{"FLOAT", "0.1", `0.1`},
	{"DOUBLE", "0.30000000000000004", `0.30000000000000004`},
	{"DOUBLE", "1e300", `1e+300`},
	{"BIT(64)", "18446744073709551615", `18446744073709551615`},
	{"YEAR", "2025", `2025`},
	{"DATE", "'2025-01-02'", `"2025-01-02"`},
	{"DATE", "'0000-00-00'", `"0000-00-00"`},
	{"DATE", "'2025-00-15'", `"2025-00-15"`},
	{"DATETIME(3)", "'0000-00-00'", `"0000-00-00 00:00:00"`},
	{"DATETIME", "'2025-02-31 10:00:00'", `"2025-02-31 10:00:00"`},
	{"DATETIME", "'1970-01-01'", `"1970-01-01T00:00:00+01:00"`},
	{"DATETIME", "'0001-01-01'", `"0001-01-01T00:00:00+00:09:21"`},
	{"DATETIME(6)", "'2025-07-01 12:00:00.12'", `"2025-07-01T12:00:00.120+02:00"`},
	{"TIMESTAMP(6) NULL", "FROM_UNIXTIME(1751371200.000001)", `"2025-07-01T12:00:00.000001Z"`},
	{"TIME(1)", "'-838:59:58.5'", `"-838:59:58.5"`},
	{"CHAR(5)", "'a '", `"a"`},
	{"VARCHAR(20)", `'"\\\0\n<😀\t '`, `"\"\\\u0000\n<😀\t "`},
	{"VARCHAR(9)", "''", `""`},
	{"VARCHAR(9) CHARSET latin1", "X'e98081'", "\"é€\u0081\""},
	{"TEXT CHARSET cp1251", "X'e4e03f'", `"да?"`},
	{"MEDIUMTEXT CHARSET sjis", "X'93fa967b'", `"日本"`},
	{"VARCHAR(9) CHARSET ucs2", "'é?'", `"é?"`},
	{"VARCHAR(9) CHARSET utf32", "'😀'", `"😀"`},
	{"VARCHAR(400)", "REPEAT('é',400)", `"` + strings.Repeat("é", 400) + `"`},
	{"ENUM('b','é')", "'é'", `"é"`},
	{"SET('b','a')", "'a,b'", `"b,a"`},
	{"BINARY(3)", "X'ff'", `"/wAA"`},
	{"LONGBLOB", "REPEAT(X'00',300)", `"` + strings.Repeat("A", 400) + `"`},
	{"POINT", "POINT(0,0)", `"AAAAAAEBAAAAAAAAAAAAAAAAAAAAAAAAAA=="`},
	{"JSON", `'{"b":15.0, "a":9007199254740993, "aa":["\\u00e9",null]}'`, `{"a":9007199254740993,"aa":["é",null],"b":15.0}`},
	{"JSON", `'"text"'`, `"text"`},
	{"JSON", `'17.0'`, `17.0`},
	{"JSON", `'null'`, `null`},
	{"DATETIME", "NULL", ""},
}

func TestAnyColumnType(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		var columns, stored, names, members []string
		for i, v := range values {
			name := fmt.Sprintf("c%02d", i)
			columns, stored, names = append(columns, name+" "+v.column), append(stored, v.stored), append(names, name)
			if v.want != "" {
				members = append(members, fmt.Sprintf("%q:%s", name, v.want))
			}
		}
		f.exec("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, " + anyRow + "," + strings.Join(columns, ",") + ") CHARSET utf8mb4;" +
			"INSERT INTO t VALUES (1,DEFAULT,DEFAULT," + strings.Join(stored, ",") + ")")
		mapping := Mapping{Timezone: "Europe/Paris", Exclude: []string{"ID"}}
		table := f.table(mapping, names...)
		scanned := f.scan(table, 1)
		f.distinct(table, scanned, 1)
		if f.Failed() {
			return
		}
		row := *scanned.Entries[0].Row
		want := "{" + strings.Join(members, ",") + "}"
		if f.value(f.app, `SELECT JSON_EXTRACT('17.0', '$') value`) == "17" { // as early releases of MySQL 5.7 spell it
			want = strings.NewReplacer(":15.0", ":15", ":17.0", ":17").Replace(want)
		}
		if got := row.Attributes.JSON(); got != want {
			f.Errorf("\n got %s\nwant %s", got, want)
		}
		f.agree(table, scanned)
		for _, name := range names {
			for _, absent := range []string{"nothing", "😀😀", "017", "1e999", "NaN", "0.5", "2025-13-01", "2025-04-31", "99999999999999999999", "\xff", "' OR ''='", strings.Repeat("9", 300)} {
				if got := f.read(table, driver.Lookup(name, absent), driver.Everything(1)); got != nil {
					f.Errorf("%s = %q gave a row", name, absent)
				}
			}
		}

		f.reader = f.open(func(c *mysqldriver.Config) {
			c.ParseTime, c.InterpolateParams, c.Loc = false, true, time.FixedZone("", 3600)
		})
		table = f.table(mapping)
		tail := f.scanSpan(table, must[driver.Span](f)(table.Tail(f.Context(), f.mark(table))))
		if len(tail.Entries) != 1 || *tail.Entries[0].Row != row {
			f.Errorf("the tail, under other driver settings, is %+v", tail)
		}
	})
}

func TestTimeColumns(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		for i, c := range []struct{ zone, column, stored, want string }{
			{"", "DATETIME(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31T23:59:59.999999Z"},
			{"", "DATETIME", "'0001-01-01 00:00:01'", "0001-01-01T00:00:01Z"},
			{"", "DATETIME", "'1970-01-01'", "1970-01-01T00:00:00Z"},
			{"Europe/Paris", "DATETIME", "'2025-03-30 02:30:00'", "2025-03-30T01:30:00Z"}, // skipped
			{"Europe/Paris", "DATETIME", "'2025-03-30 03:00:00'", "2025-03-30T01:00:00Z"},
			{"Europe/Paris", "DATETIME", "'2025-10-26 02:30:00'", "2025-10-26T00:30:00Z"}, // repeated
			{"America/New_York", "DATETIME", "'2025-03-09 02:30:00'", "2025-03-09T07:30:00Z"},
			{"America/New_York", "DATETIME", "'2025-11-02 01:30:00'", "2025-11-02T05:30:00Z"},
			{"Pacific/Apia", "DATETIME", "'2011-12-30 12:00:00'", "2011-12-30T22:00:00Z"}, // a skipped day
			{"Asia/Tokyo", "DATE", "'2025-01-02'", "2025-01-01T15:00:00Z"},
			{"Asia/Tokyo", "TIMESTAMP(3) NULL", "FROM_UNIXTIME(1735812000.123)", "2025-01-02T10:00:00.123Z"},
			{"Asia/Tokyo", "TIMESTAMP NULL", "FROM_UNIXTIME(1)", "1970-01-01T00:00:01Z"},
			{"Asia/Tokyo", "INT", "1735812000", "2025-01-02T10:00:00Z"},
			{"", "INT", "-1", "1969-12-31T23:59:59Z"},
			{"", "BIGINT", "1735812000123", "2025-01-02T10:00:00.123Z"},
			{"", "BIGINT UNSIGNED", "1735812000123456", "2025-01-02T10:00:00.123456Z"},
			{"", "DOUBLE", "1735812000.1234", "2025-01-02T10:00:00.1234Z"},
			{"", "DECIMAL(20,7)", "1735812000.1234567", "2025-01-02T10:00:00.123456Z"},
			{"Asia/Tokyo", "TEXT", "'2025-01-02 19:00'", "2025-01-02T10:00:00Z"},
			{"Asia/Tokyo", "TEXT", "'2025-01-02T10:00:00Z'", "2025-01-02T10:00:00Z"},
			{"Asia/Tokyo", "TEXT", "'2025-01-02 11:00+01'", "2025-01-02T10:00:00Z"},
			{"Asia/Tokyo", "TEXT", "'1735812000'", "2025-01-02T10:00:00Z"},
		} {
			name := fmt.Sprint("t", i)
			f.exec(fmt.Sprintf("CREATE TABLE %s (id INT PRIMARY KEY, u INT, at %s, KEY (u,at%s)); INSERT INTO %[1]s VALUES (1,1,%[4]s)",
				name, c.column, map[bool]string{true: "(9)"}[c.column == "TEXT"], c.stored))
			table := f.table(Mapping{Name: name, Timezone: c.zone})
			scanned := f.scan(table, 1)
			if len(scanned.Entries) != 1 || scanned.Entries[0].Event().Time.Format(time.RFC3339Nano) != c.want {
				f.Errorf("%v: got %+v", c, scanned)
			}
			f.agree(table, scanned)
		}
	})
}

func TestRowsThatCannotBeEvents(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec(`CREATE TABLE t (id INT PRIMARY KEY, u VARCHAR(600), at DATETIME, v VARCHAR(9) CHARSET cp1251, w VARCHAR(9) CHARSET ucs2);
			INSERT INTO t (id,u,at) VALUES (0,'bob',NOW()), (1,'bob','0000-00-00'), (2,'bob','2025-00-15'), (3,'bob',NULL), (4,'bob','0001-01-01'),
				(5,NULL,NOW()), (6,'',NOW()), (7,REPEAT('x',513),NOW());
			INSERT INTO t VALUES (8,'bob',NOW(),X'98',NULL), (9,'bob',NOW(),NULL,X'd800')`)
		table := f.table(Mapping{})
		scanned := f.scan(table, 1)
		causes := []string{
			`"0000-00-00 00:00:00" is not on the calendar`, `"2025-00-15 00:00:00" is not`, "column at is NULL", "0001-01-01",
			"column u is NULL", "column u is empty", "user_id takes 513 bytes", "column v: it holds bytes", "column w: it holds bytes",
		}
		if len(scanned.Rejected) != len(causes) {
			f.Fatalf("rejected %v", scanned.Rejected)
		}
		for i, got := range scanned.Rejected {
			if got.Row != fmt.Sprint("east/t/", i+1) || !strings.Contains(got.Cause, causes[i]) {
				f.Errorf("got %v, want %s", got, causes[i])
			}
		}
		f.agree(table, scanned)
	})
}
