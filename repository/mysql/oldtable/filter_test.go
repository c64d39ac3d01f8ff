package oldtable

import (
	"strings"
	"testing"
)

func TestFiltersOnImagesEqualScans(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		s := newSampler()
		f.exec(`CREATE TABLE t (id INT PRIMARY KEY, i INT, big BIGINT UNSIGNED, z INT(5) ZEROFILL, b BIT(4), y YEAR, d DECIMAL(30,10), f FLOAT, g DOUBLE,
			day DATE, dt DATETIME(3), ts TIMESTAMP(2) NULL, tm TIME(1), s VARCHAR(20), exact VARCHAR(20) COLLATE utf8mb4_bin, c CHAR(5) CHARSET latin1,
			wide TEXT CHARSET utf16, bin BINARY(3), e ENUM('paid','Refunded','7'), tags SET('a','b','c'), j JSON, p POINT,` +
			"`odd ``name` INT, twice INT AS (i*2), " + anyRow + ") CHARSET utf8mb4")
		filters := []string{
			"i > 0", "NOT i", "t.i IS NULL -- none", "i % 2 = 0 OR `odd ``name` = 1", "i <=> NULL", "twice > 2 /* i */", "id IN (1,2,3)", "i = '1'", "i / 3 > 0.33333",
			"big > 9007199254740992", "big = '9007199254740993'", "big & 1", "CONCAT(big) LIKE '18%'", "z = 7", "z BETWEEN 1 AND 7 AND i = 1", "b = 1", "b & 4", "NOT b", "b = b'101'",
			"y = 2025", "t.y < 2000", "d = 1.1", "d > '1.1'", "CONCAT(d) LIKE '%1000000000'", "d * i < 0", "f = 1.1 OR f = 0.5", "f > 1.1", "g = 1.1", "CONCAT(g) = '1e300'",
			"day = '2025-01-02'", "day = 20250102", "day < '2025-01-02 00:00:01'", "day = 0", "YEAR(day) = 2025", "day IS NULL", "dt > '2025-01-02 10:00:00'", "dt LIKE '%.500'",
			"DATE(dt) = day", "ts >= '2025-01-02 04:30:00.5'", "ts < '1971-01-01'", "HOUR(ts) = 4", "ts < dt - INTERVAL 1 HOUR", "tm < 0", "tm > '10:00'",
			"s = 'a'", "s = 'a '", "s > 'b'", "s LIKE '_'", "s = '😀'", "s REGEXP '^a'", "s = 0", "BINARY s = 'A'", "s = 'a' COLLATE utf8mb4_bin", "LENGTH(s) = 2", "s <> 'now() select @?'",
			"s LIKE BINARY 'a%'", "s = CAST('A' AS BINARY)", "s = bin OR s = c", "exact = 'a'", "s = exact", "c = 'É'", "c = s", "LENGTH(c) = 1", "wide = 'a'", "LENGTH(wide) = 4", "bin = 'a'  OR bin = X'410000'", "COALESCE(s,c) = 'a'",
			"e = 'PAID'", "e <> 'refunded' AND i > 0", "e IN ('7','')", "e > 'q'", "e IS NULL", "t.e LIKE 'r%'", "FIND_IN_SET('b',tags)", "tags = 'a,b'", "tags = ''",
			"JSON_EXTRACT(j,'$.a') = 1.1", "JSON_UNQUOTE(JSON_EXTRACT(j,'$.a')) = 'x'", "JSON_UNQUOTE(JSON_EXTRACT(j,'$.a')) = '1.10'", "JSON_TYPE(JSON_EXTRACT(j,'$.a')) IN ('DATE','DOUBLE','UNSIGNED INTEGER')",
			"JSON_CONTAINS(j,'true','$.a')", "j IS NULL", "ST_X(p) > 0", "CASE WHEN i > 0 THEN s ELSE c END = 'a'",
		}
		if f.mariaDB {
			f.exec("ALTER TABLE t ADD uu UUID DEFAULT (IF(id%2,'123e4567-e89b-12d3-a456-426655440000',NULL)), ADD ip INET6 DEFAULT (IF(id%3,'::1','1::'))")
			filters = append(filters, "uu = '123E4567E89B12D3A456426655440000'", "ip > '::2'")
		} else {
			filters = append(filters, "j->>'$.a' = 'x'", "j->'$.a' > 1", "s = IF(j->>'$.a' = 'x','a',j->>'$.a')")
		}
		var followers []*follower
		for _, filter := range filters {
			followers = append(followers, f.follow(Mapping{Where: filter, Columns: []string{"i"}}))
		}
		text := []string{"'a'", "'A'", "'a '", "'é'", "'😀'", "'😁'", "''", "'c'", "'1'"}
		dates := []string{"'2025-01-02'", "'2025-01-02 10:00:00.5'", "'2025-01-02 10:00:00'", "'0000-00-00'", "'2025-00-15'", "'1999-12-31'"}
		fractions := []string{"1.1", "0.5", "-1", "1e300", "1.1000001"}
		pools := [][]string{
			{"0", "1", "2", "-3"}, {"9007199254740992", "9007199254740993", "18446744073709551615"}, {"0", "7", "123456"}, {"0", "1", "5"}, {"0", "1999", "2025"},
			fractions, fractions, fractions, dates, dates, dates, {"'-00:00:00.5'", "'100:00:00'", "'09:00:00'"}, text, text, text, text, text,
			{"0", "1", "2", "3"}, {"0", "1", "3", "6"},
			{"JSON_OBJECT('a',1.10)", "JSON_OBJECT('a',1.1e0)", "JSON_OBJECT('a','x')", "JSON_OBJECT('a',TRUE)", "JSON_OBJECT('a',DATE'2025-01-02')", "JSON_OBJECT('a',18446744073709551615)", "'[]'", "'null'"},
			{"POINT(1,1)", "POINT(-1,1)"}, {"0", "1"},
		}
		insert := inserts("t (id,i,big,z,b,y,d,f,g,day,dt,ts,tm,s,exact,c,wide,bin,e,tags,j,p,`odd ``name`)", 300, func() string {
			var row []string
			for _, pool := range pools {
				row = append(row, s.oneOf(append([]string{"NULL"}, pool...)...))
			}
			return strings.Join(row, ",")
		})
		logged := f.logged(insert, "UPDATE IGNORE t SET i=1-i, s=exact, e=1+id%3, dt=day WHERE id<50", "DELETE FROM t WHERE id>=280")
		for _, r := range followers {
			if rows := r.apply(logged, false); rows == 0 || rows == 280 {
				f.Errorf("%v passes %d rows, which proves little", r, rows)
			}
		}
	})
}

// The server refuses these rows each time, and quotes them.
func TestValuesThatTheFilterFailsOn(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, n BIGINT, s TEXT, " + anyRow + ")")
		filters := []string{"n*n*n*n*n > 0"}
		if !f.mariaDB && f.isMySQL8() {
			filters = append(filters, "BIN_TO_UUID(s) <> ''", "'a' REGEXP s")
		}
		logged := f.logged("INSERT INTO t (id,n,s) VALUES (1,31337,'(31337')")
		f.exec("DELETE FROM t")
		for _, filter := range filters {
			_, err := f.follow(Mapping{Where: filter}).convert(f.Context(), logged)
			if f.mismatches(err, false, "the server cannot filter"); err != nil && strings.Contains(err.Error(), "31337") {
				f.Error(err)
			}
		}
	})
}

func TestValuesThatNoLiteralStandsFor(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, day DATE, ts TIMESTAMP NULL, s TEXT, j JSON, " + anyRow + ")")
		cases := map[string]string{"day > 0": "a day that its month does not have", "UNIX_TIMESTAMP(ts) < 5": "the zero time"}
		if !f.mariaDB {
			cases["j IS NOT NULL"], cases["JSON_LENGTH(s) > 0"] = "holds binary data", "the server cannot filter"
		}
		logged := f.logged("INSERT INTO t (id,day,ts,s,j) VALUES (1,'2025-02-31',0,'{',JSON_ARRAY(X'61'))")
		f.exec("DELETE FROM t")
		for filter, want := range cases {
			_, err := f.follow(Mapping{Where: filter}).convert(f.Context(), logged)
			f.mismatches(err, false, want)
		}
	})
}
