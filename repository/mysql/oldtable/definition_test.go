package oldtable

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/repository/driver"
)

func TestDefinitionsOfAPattern(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE m_1" + anyTable + "CREATE TABLE m_2" + anyTable + "INSERT INTO m_2 () VALUES (); CREATE TABLE m_sums (n INT)")
		d := must[*Database](f)(NewDatabase(Options{Server: "east", Primary: f.reader},
			[]Mapping{{Name: "m_*", UserID: "u", Time: "at"}, {Name: "Orders", UserID: "u", Time: "at"}}, []string{"*_old"}))
		if first, second := must[Definition](f)(d.Define(f.Context(), "m_1")), must[Definition](f)(d.Define(f.Context(), "m_2")); first != second {
			f.Errorf("tables that are alike have the definitions %v and %v", first, second)
		}
		for _, name := range []string{"m_3", "m_sums", "Orders", "digits"} {
			if _, err := d.Define(f.Context(), name); !errors.Is(err, driver.ErrTableGone) {
				f.Errorf("%s: %v", name, err)
			}
		}
		for name, want := range map[string]bool{"m_3": true, "m_3_old": false, "Orders": true, "orders": false, "digits": false} {
			if table, ok := d.Mapped(name, false); ok != want || table != name {
				f.Errorf("%s is mapped as %s: %t", name, table, ok)
			}
		}
		if table, ok := d.Mapped("orders", true); !ok || table != "Orders" {
			f.Errorf("where case does not matter, orders is mapped as %s: %t", table, ok)
		}
		_, err := d.Converter("m_1", Definition{})
		f.refuses(err, "definition is missing")
		f.refuses(json.Unmarshal([]byte(`{"version":2}`), new(Definition)), "later release")
	})
}

func (f *fixture) isUnfollowable(m Mapping, want string) {
	f.Helper()
	if got := f.follow(m).definition.Unfollowable(); !strings.Contains(got, want) || want == "" && got != "" {
		f.Errorf("%s: got %q, want %q", m.Definition(), got, want)
	}
}

func TestUnfollowableTables(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		const parent = "x INT, FOREIGN KEY (x) REFERENCES digits (i) "
		type table struct{ rest, want, wantWithoutX string }
		tables := []table{
			{parent + ")", "", ""},
			{parent + "ON DELETE RESTRICT ON UPDATE NO ACTION) COMMENT 'ON DELETE CASCADE ENGINE=MEMORY WITH SYSTEM VERSIONING'", "", ""},
			{parent + "ON DELETE CASCADE)", "(`x`) has ON DELETE CASCADE", "ON DELETE CASCADE"},
			{parent + "ON DELETE SET NULL, y INT, FOREIGN KEY (y) REFERENCES digits (i))", "ON DELETE SET NULL", ""},
			{parent + "ON DELETE RESTRICT ON UPDATE CASCADE)", "ON UPDATE CASCADE", ""},
			{"x INT) ENGINE=MEMORY", "engine is MEMORY", "MEMORY"},
			{"x INT) ENGINE=MERGE", "engine is MRG_", "MRG_"},
			{"x ENUM('😀','a') CHARSET utf8mb4)", "members of column x", ""},
			{"x SET('a','é') CHARSET binary)", "members of column x", ""},
			{"ts TIMESTAMP NULL, x DATE AS (DATE(ts)))", "virtual column x", ""},
			{"ts TIMESTAMP NULL, d DATE AS (DATE(ts)), x INT AS (DAY(d)))", "virtual column d", "virtual column d"},
			{"x CHAR(9) AS (DAYNAME(at)))", "virtual column x", ""},
		}
		if f.mariaDB {
			tables = append(tables, table{"x DATETIME AS (NOW()))", "virtual column x", ""},
				table{"x BIGINT UNSIGNED AS ROW START, e BIGINT UNSIGNED AS ROW END, PERIOD FOR SYSTEM_TIME (x,e)) WITH SYSTEM VERSIONING", "by transaction", "by transaction"})
		} else if !f.isMySQL8() {
			tables = append(tables, table{`x ENUM('a\0b'))`, "members of column x", ""})
		}
		for i, c := range tables {
			name := fmt.Sprint("t", i)
			f.exec("CREATE TABLE " + name + " (id INT PRIMARY KEY, " + anyRow + ", " + c.rest)
			f.isUnfollowable(Mapping{Name: name}, c.want)
			f.isUnfollowable(Mapping{Name: name, Exclude: []string{"x"}}, c.wantWithoutX)
		}
	})
}

func TestUnfollowableFilters(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		database := f.value(f.app, "SELECT DATABASE() value")
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a'), y YEAR, b BIT, f FLOAT, m DOUBLE(9,2), z INT ZEROFILL, s TEXT, FULLTEXT (s), " + anyRow + ");" +
			"CREATE FUNCTION wanted (n INT) RETURNS INT READS SQL DATA RETURN (SELECT COUNT(*) FROM digits WHERE i=n);" +
			"GRANT EXECUTE ON " + database + ".* TO " + database)
		for want, filters := range map[string][]string{
			"more than the row":      {"at > NOW() - INTERVAL 1 DAY", "at < CURRENT_DATE", "id < UNIX_TIMESTAMP( )", "id IN (SELECT i FROM digits)", "id > @least", "id /*! +1 */"},
			"plain constants":        {"e = 1", "e", "e = id", "e BETWEEN 'a' AND 2", "y = 25", "b = '1'", "CONCAT(f) = 1", "m > 1", "z LIKE '0%'"},
			"stored function wanted": {"wanted(id)"},
			"server cannot filter":   {"MATCH (s) AGAINST ('a')"},
		} {
			for _, filter := range filters {
				f.isUnfollowable(Mapping{Where: filter}, want)
			}
		}
	})
}

func TestCompare(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec(`CREATE TABLE model (id INT PRIMARY KEY, u VARCHAR(20), at DATETIME, kind CHAR(5), n INT, big INT UNSIGNED, s VARCHAR(9) CHARSET utf8, b VARBINARY(9),
			d DECIMAL(6,2), e ENUM('a','b'), wanted VARCHAR(9), secret INT, hidden INT, twice BIGINT AS (hidden*2)) CHARSET utf8mb4`)
		mapping := Mapping{Type: "kind", Where: "wanted='yes'", Exclude: []string{"secret", "hidden", "wanted"}}
		for want, alterations := range map[Difference][]string{
			SameEvents: {
				"ADD KEY (u,at), ADD UNIQUE (n)", "ADD later INT FIRST, ADD note TEXT", "MODIFY id BIGINT, MODIFY big BIGINT, MODIFY u VARCHAR(300), MODIFY kind VARCHAR(5)",
				"MODIFY s TEXT CHARSET utf8mb4, MODIFY b BLOB, MODIFY d DECIMAL(9,2), MODIFY e ENUM('a','b','c')", "MODIFY secret TEXT, MODIFY n INT DEFAULT 5 AFTER e",
			},
			OtherContent: {
				"ADD later INT DEFAULT 0", "ADD later CHAR(9) DEFAULT ''", "ADD later CHAR(9) DEFAULT 'NULL'", "ADD later INT NOT NULL", "ADD later INT AS (n+1)", "DROP n",
				"CHANGE n N INT", "CHANGE n m INT", "MODIFY n SMALLINT", "MODIFY n BIGINT UNSIGNED", "MODIFY n INT NOT NULL", "MODIFY big INT", "MODIFY n VARCHAR(20)",
				"MODIFY s VARCHAR(8) CHARSET utf8", "MODIFY s CHAR(9) CHARSET utf8", "MODIFY s VARCHAR(9) CHARSET latin1", "MODIFY b BINARY(9)", "MODIFY d DECIMAL(9,3)",
				"MODIFY e ENUM('b','c')", "MODIFY kind CHAR(1)", "MODIFY hidden TINYINT", "MODIFY twice BIGINT AS (hidden*3)",
			},
			OtherIdentity: {
				"MODIFY u VARCHAR(2)", "MODIFY at TIMESTAMP NULL", "MODIFY id TINYINT", "MODIFY id INT AUTO_INCREMENT", "DROP PRIMARY KEY, ADD PRIMARY KEY (id,u)",
				"MODIFY wanted VARCHAR(9) COLLATE utf8mb4_bin",
			},
		} {
			for _, alteration := range alterations {
				f.exec(`DROP TABLE IF EXISTS t; CREATE TABLE t LIKE model;
					INSERT INTO t (id,u,at,kind,n,big,s,b,d,e,wanted,hidden) VALUES (1,'bob',NOW(),'buy',-1,4000000000,'é ','b',1.5,'b','YES',300)`)
				r := f.follow(mapping)
				before := partitions(r.table, f.scan(r.table, 1))
				f.exec("ALTER TABLE t " + alteration)
				got, reason := r.database.Compare("t", r.definition, must[Definition](f)(r.database.Define(f.Context(), "t")))
				if got != want || (reason == "") != (want == SameEvents) {
					f.Errorf("%s: got %d (%s), want %d", alteration, got, reason, want)
				}
				if want == SameEvents && !maps.EqualFunc(before, partitions(r.table, f.scan(r.table, 1)), slices.Equal) {
					f.Errorf("%s changed the events", alteration)
				}
			}
		}
	})
}
