package oldtable

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

// newSampler takes another seed from CROSSFADE_TEST_SEED.
func newSampler() sampler {
	seed, _ := strconv.ParseUint(os.Getenv("CROSSFADE_TEST_SEED"), 10, 64)
	return sampler{rand.New(rand.NewPCG(17, seed))}
}

// inserts returns a statement for rows with the numbers from 0, each followed by what values returns.
func inserts(table string, rows int, values func() string) string {
	var tuples []string
	for n := range rows {
		tuples = append(tuples, fmt.Sprintf("(%d,%s)", n, values()))
	}
	return "INSERT IGNORE INTO " + table + " VALUES " + strings.Join(tuples, ",")
}

func TestImagesOfEveryTypeEqualScans(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		s := newSampler()
		var insert, update, remove []string
		var followers []*follower
		for i, c := range f.sampledTypes() {
			name := fmt.Sprintf("t%d_%.20s", i, regexp.MustCompile(`\W+|CHARSET`).ReplaceAllString(c.sqlType, ""))
			key := "n,k"
			if regexp.MustCompile(`JSON|GEOMETRY|COMPRESSED`).MatchString(c.sqlType) {
				key = "n"
			} else if regexp.MustCompile(`TEXT|BLOB`).MatchString(c.sqlType) {
				key = "n,k(9)"
			}
			f.exec(fmt.Sprintf("CREATE TABLE %s (n INT, k %s, v %[2]s NULL, %s, PRIMARY KEY (%s)) CHARSET utf8mb4", name, c.sqlType, anyRow, key))
			insert = append(insert, inserts(name+" (n,k,v)", 40, func() string { return c.draw(s) + "," + s.oneOf(c.draw(s), c.draw(s), c.draw(s), "NULL") }))
			update = append(update, "UPDATE IGNORE "+name+" SET n=n+100 WHERE n%2=0", "UPDATE IGNORE "+name+" SET v=k, u='amy' WHERE n%2")
			remove = append(remove, "DELETE FROM "+name+" WHERE n%3=0")
			followers = append(followers, f.follow(Mapping{Name: name, Timezone: "Europe/Paris"}))
			if c.sqlType != "JSON" {
				followers = append(followers, f.follow(Mapping{Name: name, UserID: "v", Type: "k"}), f.follow(Mapping{Name: name, ID: "v", Columns: []string{"n"}}))
			}
			if regexp.MustCompile(`^(INT|BIGINT|DECIMAL|DOUBLE|DATE|TIMESTAMP|TEXT|CHAR)`).MatchString(c.sqlType) {
				followers = append(followers, f.follow(Mapping{Name: name, Time: "v", Timezone: "Europe/Paris"}))
			}
		}
		for step, statements := range [][]string{insert, update, remove} {
			logged := f.logged(statements...)
			for _, r := range followers {
				if rows := r.apply(logged, step < 2); rows == 0 && r.table.mapping.Time == "at" && cmp.Or(r.table.mapping.Type, r.table.mapping.ID) == "" {
					f.Errorf("%v has no rows to compare", r)
				}
			}
			if f.Failed() {
				return
			}
		}
	})
}

// exercise follows a table through statements, of which the first must write every row.
func (f *fixture) exercise(m Mapping, statements ...string) {
	f.Helper()
	r := f.follow(m)
	for i, statement := range statements {
		if r.apply(f.logged(strings.ReplaceAll(statement, "$t", m.Name)), i == 0) == 0 {
			f.Errorf("%v has no rows after %.80s", r, statement)
		}
	}
}

func TestImagesOfUnusualTablesEqualScans(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		const start = "CREATE TABLE $t (id INT NOT NULL, x INT, " + anyRow + ", "
		tables := map[string]string{
			"computed":    start + "v INT AS (x*2), w VARCHAR(30) AS (CONCAT(u,v)), s INT AS (x+1) STORED, b TEXT AS (REPEAT('é',x)), PRIMARY KEY (id))",
			"indexed":     start + "v INT AS (x*2), KEY (v), PRIMARY KEY (id))",
			"unique_key":  start + "s SET('','é') CHARSET ucs2 DEFAULT 'é', UNIQUE (id))",
			"myisam":      start + "b BIT(3) DEFAULT 5, c CHAR(9) DEFAULT 'a ', PRIMARY KEY (id)) ENGINE=MyISAM",
			"partitioned": start + "PRIMARY KEY (id)) PARTITION BY HASH (id) PARTITIONS 2",
			"not_null":    start + "e ENUM('a') NOT NULL, j JSON, PRIMARY KEY (id))",
		}
		if f.mariaDB {
			tables["invisible"] = start + "h INT INVISIBLE DEFAULT 7, PRIMARY KEY (id))"
			tables["hashed"] = start + "b BLOB, c TEXT, UNIQUE (b), UNIQUE (c,x), PRIMARY KEY (id)); ALTER TABLE $t ADD later INT DEFAULT 3"
			tables["versioned"] = start + "b BLOB UNIQUE, PRIMARY KEY (id)) WITH SYSTEM VERSIONING;" +
				"SET system_versioning_alter_history=KEEP; ALTER TABLE $t ADD later INT DEFAULT 3"
			tables["versioned_parts"] = start + "PRIMARY KEY (id)) WITH SYSTEM VERSIONING PARTITION BY SYSTEM_TIME"
			tables["periods"] = start + "s TIMESTAMP(6) AS ROW START, e TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s,e), PRIMARY KEY (id)) WITH SYSTEM VERSIONING"
		} else {
			tables["empty_json"] = start + "PRIMARY KEY (id), j JSON NOT NULL)"
		}
		if !f.mariaDB && f.isMySQL8() {
			tables["invisible"] = start + "h INT DEFAULT 7 INVISIBLE, PRIMARY KEY (id))"
			tables["functional"] = start + "KEY ((x+1)), j JSON, KEY ((CAST(j->'$' AS UNSIGNED ARRAY))), PRIMARY KEY (id)); ALTER TABLE $t ADD later INT DEFAULT 3"
			tables["given_key"] = "SET sql_generate_invisible_primary_key=1;" + start + "KEY (x)); SET sql_generate_invisible_primary_key=0"
		}
		for name, create := range tables {
			f.exec(strings.ReplaceAll(create, "$t", name))
			f.exercise(Mapping{Name: name}, "INSERT INTO $t (id,x) VALUES (1,1),(2,2),(3,NULL),(4,4)",
				"UPDATE $t SET x=9 WHERE id=1; UPDATE $t SET u='amy', id=id+11 WHERE id>2; DELETE FROM $t WHERE id=2; REPLACE INTO $t (id,x) VALUES (1,5)")
		}
	})
}

func TestImagesOfLargeValuesEqualScans(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB, l LONGTEXT CHARSET latin1, c LONGTEXT CHARSET cp1251, j JSON, " + anyRow + ")")
		rows := `(1,'a','a','a','1'), (2,REPEAT('a',800000),'a','a','1'), (3,'a',REPEAT(X'80',2500000),'a','1'), (4,'a','a',REPEAT(X'e4',500000),'1'),
			(5,'a','a','a',JSON_ARRAY(REPEAT('a',970000),1)), (6,'a','a',REPEAT(X'e4',400000),JSON_ARRAY(REPEAT('a',70000),70000,-1,TRUE))`
		if must[record](f)(firstRecord(f.Context(), f.app, "SELECT @@max_allowed_packet n")).number("n") > 2*events.MaxRecordBytes {
			rows += ", (7,REPEAT('a',7000000),'a','a','1'), (8,'a',REPEAT(X'e9',6400000),'a','1')"
		}
		followers := []*follower{f.follow(Mapping{}), f.follow(Mapping{UserID: "l"}), f.follow(Mapping{UserID: "b"})}
		logged := f.logged("INSERT INTO t (id,b,l,c,j) VALUES " + rows)
		for _, r := range followers {
			if r.apply(logged, true) == 0 {
				f.Errorf("%v has no rows", r)
			}
		}
	})
}

func TestPartialUpdatesOfJSONEqualScans(t *testing.T) {
	t.Parallel()
	f, s := newFixture(t, testenv.MySQL(t)[0]), newSampler()
	f.logRows()
	f.exec("SET binlog_row_value_options=PARTIAL_JSON; CREATE TABLE t (id INT PRIMARY KEY, first JSON, j JSON, " + anyRow + ")")
	followers := []*follower{f.follow(Mapping{}), f.follow(Mapping{Where: "j->'$.a[0]' > 1"})}
	statements := []string{inserts("t (id,first,j)", 30, func() string {
		return `'[]', JSON_OBJECT('pad',SPACE(900),'a',JSON_ARRAY(1,2,JSON_ARRAY(3)),'b c',JSON_OBJECT('é',1,'q"',2),'bb',1.50)`
	})}
	for range 200 {
		expression := "j"
		for range 1 + s.IntN(3) {
			path := s.oneOf("'$.a[0]'", "'$.a[9]'", "'$.a[last]'", "'$.a[last-1]'", "'$.a[last-7]'", "'$.a[2][0]'", "'$.bb[0]'", "'$.bb'", "'$.z'", "'$.aaa'",
				`'$."b c".é'`, `'$."b c"."q\\""'`, `'$."b c".""'`, `'$[0].bb'`)
			value := s.oneOf(s.double(), s.decimal(), "'text'", "NULL", "JSON_ARRAY(1,2)", "CURDATE()")
			expression = s.oneOf("JSON_REMOVE("+expression+","+path+")", "JSON_SET("+expression+","+path+","+value+")", "JSON_REPLACE("+expression+","+path+","+value+")")
		}
		statements = append(statements, fmt.Sprintf("UPDATE t SET j=%s, first=%s WHERE id=%d", expression, s.oneOf("first", "JSON_SET(first,'$[0]',id)", "'[]'"), s.IntN(30)))
	}
	logged := f.logged(statements...)
	if !slices.ContainsFunc(logged["t"], func(e Images) bool { return e.Type == replication.PARTIAL_UPDATE_ROWS_EVENT }) {
		t.Error("the server logged no partial update")
	}
	for _, r := range followers {
		r.apply(logged, false)
	}
}

func TestCompressedImagesAndOldTimesEqualScans(t *testing.T) {
	testenv.MariaDB(t)
	t.Parallel()
	f, s := startOwnServer(t, "mariadb").fixture, newSampler()
	f.dsn = strings.TrimSuffix(f.dsn, "mysql") + "old"
	f.mariaDB, f.reader = true, f.open(func(*mysqldriver.Config) {})
	f.logRows()
	f.exec(`SET GLOBAL mysql56_temporal_format=0, GLOBAL log_bin_compress=1, GLOBAL log_bin_compress_min_len=10, GLOBAL binlog_row_metadata=FULL;
		SET sql_mode='ALLOW_INVALID_DATES', column_compression_zlib_wrap=1;
		CREATE TABLE t (id INT PRIMARY KEY, d DATETIME, s TIMESTAMP NULL, l TIME, u VARCHAR(20) DEFAULT 'bob', c TEXT COMPRESSED DEFAULT REPEAT('a',300));
		CREATE TABLE fine (id INT PRIMARY KEY, u INT, at DATETIME(3))`)
	f.exercise(Mapping{Name: "t", Time: "d"}, inserts("t (id,d,s,l)", 100, func() string { return s.date() + "," + s.timestamp() + "," + s.duration() }),
		"UPDATE t SET id=id+100; DELETE FROM t WHERE id%2")
	f.isUnfollowable(Mapping{Name: "fine"}, "column at has the type datetime(3)")
}

func (f *fixture) mismatches(err error, otherDefinition bool, want string) {
	f.Helper()
	if m, ok := errors.AsType[*Mismatch](err); !ok || m.OtherDefinition != otherDefinition || !strings.Contains(m.Reason, want) {
		f.Errorf("got %#v, want a mismatch with %q", err, want)
	}
}

func TestImagesThatDoNotFit(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		const create = "DROP TABLE IF EXISTS t; CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a'), v VARCHAR(9), b BLOB, " + anyRow + ");"
		f.exec(create)
		r, withoutBlob := f.follow(Mapping{}), f.follow(Mapping{Exclude: []string{"b"}})
		alterations := map[string]string{
			"ADD z INT": "had 7 columns, not 6", "MODIFY id BIGINT": "column id had another type", "MODIFY v VARCHAR(10)": "column v had another type",
			"MODIFY at DATETIME(1)": "column at had another type", "MODIFY e ENUM('a','b')": "column e had more members",
		}
		if !f.mariaDB && f.isMySQL8() {
			alterations["MODIFY id INT UNSIGNED"] = "column id had another sign"
		}
		for alteration, want := range alterations {
			_, err := r.convert(f.Context(), f.logged(create+"ALTER TABLE t "+alteration+"; INSERT INTO t (id,e) VALUES (1,'b')"))
			f.mismatches(err, true, want)
		}

		logged := f.logged(create + "SET binlog_row_image=NOBLOB; INSERT INTO t (id,b) VALUES (1,'b'); UPDATE t SET v='a'")
		_, err := r.convert(f.Context(), logged)
		f.mismatches(err, false, "without its column b")
		withoutBlob.apply(logged, true)
		_, err = withoutBlob.convert(f.Context(), f.logged("SET binlog_row_image=MINIMAL; DELETE FROM t"))
		f.mismatches(err, false, "binlog_row_image=FULL")
	})
}

func TestChangesOfATableThatIsGone(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9) CHARSET cp1251, " + anyRow + ")")
		r := f.follow(Mapping{Where: "v<>'test'"})
		logged := f.logged(`INSERT INTO t (id,v) VALUES (1,'да'),(2,'test'); UPDATE t SET v=IF(id=1,'test','нет'); UPDATE t SET u=NULL;
			UPDATE t SET u='amy'; DELETE FROM t; DROP TABLE t`)
		var got []string
		for _, c := range must[[]driver.RowChange](f)(r.convert(f.Context(), logged)) {
			show := func(row *driver.Row) string {
				if row == nil {
					return "-"
				}
				return row.Key.UserID + row.Attributes.JSON()
			}
			got = append(got, fmt.Sprintf("%s %s %s %t %v", c.Table, show(c.Before), show(c.After), c.Deleted, c.Rejected))
		}
		want := []string{
			`east/t - bob{"id":1,"v":"да"} false <nil>`, `east/t bob{"id":1,"v":"да"} - false <nil>`, `east/t - bob{"id":2,"v":"нет"} false <nil>`,
			`east/t bob{"id":2,"v":"нет"} - false &{east/t/2 user_id is missing: column u is NULL}`,
			`east/t - amy{"id":2,"v":"нет"} false <nil>`, `east/t amy{"id":2,"v":"нет"} - true <nil>`,
		}
		if !slices.Equal(got, want) {
			f.Errorf("\n got %q\nwant %q", got, want)
		}
	})
}

func TestDamagedImagesAreMismatches(t *testing.T) {
	onEachLog(t, func(f *fixture) {
		s := newSampler()
		var columns, stored []string
		for i, v := range values {
			if !strings.Contains(v.column, "CHARSET") { // which would ask the server
				columns, stored = append(columns, fmt.Sprintf("c%d %s", i, v.column)), append(stored, v.stored)
			}
		}
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, " + anyRow + ", j JSON, " + strings.Join(columns, ",") + ") CHARSET utf8mb4")
		r := f.follow(Mapping{})
		whole := f.logged("INSERT INTO t VALUES (1,DEFAULT,DEFAULT,JSON_OBJECT('a',JSON_ARRAY(1.5,NOW(),'b',1e3,TRUE))," + strings.Join(stored, ",") + ")")
		r.apply(whole, true)
		converter := must[*Converter](f)(r.database.Converter("t", r.definition))
		for range 5000 {
			damaged := whole["t"][0]
			damaged.Data = slices.Clone(damaged.Data)
			damaged.Data[s.IntN(1+s.IntN(len(damaged.Data)))] = byte(s.IntN(256))
			if _, err := converter.Convert(f.Context(), []Images{damaged}); err != nil && !errors.As(err, new(*Mismatch)) {
				f.Fatal(err)
			}
		}
		for end := 1; end < len(whole["t"][0].Data); end++ {
			cut := whole["t"][0]
			cut.Data = cut.Data[:end]
			_, err := converter.Convert(f.Context(), []Images{cut})
			f.mismatches(err, false, "cannot be decoded")
		}
	})
}

// ordinaryImages returns a converter whose server is gone, and the inserts of 1,000 rows.
func ordinaryImages(t testing.TB) (*Converter, []Images) {
	f := newFixture(t, testenv.MySQL(t)[0])
	f.logRows()
	f.exec("CREATE TABLE t (id BIGINT PRIMARY KEY, kind ENUM('click','buy'), url VARCHAR(200), city CHAR(20) CHARSET latin1, price DECIMAL(9,2), n INT, " + anyRow + ")")
	r := f.follow(Mapping{Type: "kind"})
	logged := f.logged("INSERT INTO t (id,kind,url,city,price,n) SELECT i,'buy',CONCAT('https://example.com/products/',i),'Orléans',i/7,i FROM " + numbers(1000))
	f.check(f.reader.Close())
	return must[*Converter](f)(r.database.Converter("t", r.definition)), logged["t"]
}

func TestOrdinaryImagesNeedNoServer(t *testing.T) {
	t.Parallel()
	converter, images := ordinaryImages(t)
	if changes, err := converter.Convert(t.Context(), images); err != nil || len(slices.Concat(changes...)) != 1000 {
		t.Errorf("%d changes: %v", len(slices.Concat(changes...)), err)
	}
}

func BenchmarkConvert1000Images(b *testing.B) {
	converter, images := ordinaryImages(b)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := converter.Convert(b.Context(), images); err != nil {
			b.Fatal(err)
		}
	}
}

func TestCompressedValuesAreBounded(t *testing.T) {
	const fourByteSize = 0x80 | 8 | 4
	if _, err := appendInflated(nil, []byte{fourByteSize, 0x40, 0, 0, 0}); !strings.Contains(fmt.Sprint(err), "16 MiB") {
		t.Error(err)
	}
}
