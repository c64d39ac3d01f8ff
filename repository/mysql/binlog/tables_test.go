package binlog

import (
	"strings"
	"testing"

	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

func TestAlter(t *testing.T) {
	onEach(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + columns)
		f.start()
		f.exec("INSERT INTO t (id, v) VALUES (1, 1); ALTER TABLE t ADD w INT DEFAULT 5 FIRST; UPDATE t SET v=2")
		f.unread("+t/1{v:1}, rewritten t, t/1{v:1 w:5}>t/1{v:2 w:5}")
		f.exec("ALTER TABLE t ADD INDEX (u); UPDATE t SET v=3; CREATE INDEX x ON t (at); ALTER TABLE t COMMENT 'drop, rename'; UPDATE t SET v=4")
		f.unread("t/1{v:2 w:5}>t/1{v:3 w:5}, t/1{v:3 w:5}>t/1{v:4 w:5}")
		f.exec("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, u)")
		f.unread("gap t")
		f.exec("ALTER TABLE t DROP w, ADD w INT DEFAULT 5 FIRST")
		f.unread("gap t", "column's name")
	})
}

func TestTwoUnreadAlters(t *testing.T) {
	onEach(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + columns)
		f.start()
		// The row has the same form under either name.
		f.exec("ALTER TABLE t CHANGE v w INT; INSERT INTO t (id, w) VALUES (1, 1); ALTER TABLE t CHANGE w v INT")
		f.unread("+t/1{v:1}, gap t", "twice")
		f.exec("ALTER TABLE t DROP v; ALTER TABLE t ADD v INT")
		f.unread("gap t", "twice")
		f.exec("ALTER TABLE t ADD a INT DEFAULT 1; ALTER TABLE t ADD b INT DEFAULT 2; DELETE FROM t")
		f.unread("rewritten t, -t/1{a:1 b:2}")
		// As Django adds a column. The rows have its default, of which the last definition shows nothing.
		f.exec("ALTER TABLE t ADD c INT DEFAULT 3; ALTER TABLE t ALTER c SET DEFAULT NULL")
		f.unread("gap t", "twice")
		f.exec("ALTER TABLE t ADD d INT DEFAULT NULL; ALTER TABLE t ADD e INT")
		f.unread("")
		f.exec("SET sql_log_bin=0; ALTER TABLE t DROP a, DROP b, DROP c; SET sql_log_bin=1; INSERT INTO t (id) VALUES (2)")
		f.unread("gap t")
		f.exec("INSERT INTO t (id) VALUES (3)")
		f.unread("+t/3")

		// A table map does not show an ENUM's members.
		f.exec("ALTER TABLE t ADD kind ENUM('a')")
		f.unread("")
		f.exec("SET sql_log_bin=0; ALTER TABLE t MODIFY kind ENUM('a','b'); SET sql_log_bin=1; INSERT INTO t (id, kind) VALUES (4, 'b')")
		f.unread("gap t", "members")
		f.exec("INSERT INTO t (id, kind) VALUES (5, 'b')")
		f.unread("+t/5{kind:b}")
	})
}

func TestTablesComeAndGo(t *testing.T) {
	onEach(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + columns + "; CREATE TABLE m_1 LIKE t; CREATE TABLE m_2 LIKE t; INSERT INTO t (id) VALUES (1)")
		f.start()
		f.exec(`CREATE TABLE m_3 LIKE t; INSERT INTO m_3 (id) VALUES (3); CREATE TABLE IF NOT EXISTS m_3 LIKE t;
			CREATE TABLE m_4 (PRIMARY KEY (id)) SELECT * FROM t;
			CREATE TABLE m_totals (n INT); INSERT INTO m_totals VALUES (1); DROP TABLE IF EXISTS m_never;
			INSERT INTO m_1 (id) VALUES (1); RENAME TABLE m_1 TO archive; INSERT INTO archive (id) VALUES (2);
			INSERT INTO m_2 (id) VALUES (2); DROP TABLE archive, m_2; TRUNCATE m_3`)
		f.unread("+m_3/3, +m_4/1, +m_1/1, dropped m_1, +m_2/2, dropped m_2, dropped m_3")

		f.exec("CREATE TABLE m_5 LIKE t; INSERT INTO m_5 (id) VALUES (5); DROP TABLE m_5")
		f.unread("gap m_5, dropped m_5", "gone")
		f.exec("SET binlog_format=STATEMENT; CREATE TABLE m_6 (PRIMARY KEY (id)) SELECT * FROM t")
		f.unread("rewritten m_6")
		f.exec("ALTER TABLE m_totals ADD id INT PRIMARY KEY, ADD u INT, ADD at DATETIME")
		f.unread("rewritten m_totals")
		if f.mariaDB() {
			f.exec("CREATE OR REPLACE TABLE m_6 (PRIMARY KEY (id)) SELECT * FROM t")
			f.unread("dropped m_6, +m_6/1")
		}
		f.exec("DROP TABLE m_totals, m_6, m_4; DROP DATABASE " + f.name + "; CREATE DATABASE " + f.name)
		f.log = f.newLog(mysql.Server{DSN: f.dsn}, nil) // sessions lose a database that is dropped
		f.unread("dropped m_totals, dropped m_6, dropped m_4, dropped m_3, dropped t")
	})
}

func TestTablesAndPartitionsAreSwappedIn(t *testing.T) {
	onEach(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + columns + "; CREATE TABLE m_p" + columns +
			" PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10), PARTITION b VALUES LESS THAN (20), PARTITION c VALUES LESS THAN (30))")
		f.start()
		f.exec(`CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho ADD w INT DEFAULT 5; INSERT INTO t (id) VALUES (1); INSERT INTO _t_gho (id) VALUES (1);
			rename /* gh-ost */ table ` + "`" + f.name + "`.`t` to `_t_del`, `_t_gho` to `t`; DELETE FROM t")
		f.unread("+t/1, dropped t, rewritten t, -t/1{w:5}")
		f.exec("CREATE TABLE _t_new LIKE t; ALTER TABLE _t_new DROP PRIMARY KEY, ADD PRIMARY KEY (id, u); RENAME TABLE t TO _t_old, _t_new TO t")
		f.unread("dropped t, rewritten t, gap t")
		f.exec(`ALTER TABLE m_p ADD PARTITION (PARTITION d VALUES LESS THAN (40)); INSERT INTO m_p (id) VALUES (35);
			ALTER TABLE m_p EXCHANGE PARTITION a WITH TABLE _t_del; ALTER TABLE m_p TRUNCATE PARTITION b; ALTER TABLE m_p DROP PARTITION b, c`)
		f.unread("+m_p/35, dropped m_p, rewritten m_p, dropped m_p, dropped m_p")
	})
}

func TestTableThatWasIgnored(t *testing.T) {
	onEach(t, func(f *fixture) {
		f.exec("CREATE TABLE m_1" + columns + "; CREATE TABLE m_2 LIKE m_1; INSERT INTO m_1 (id) VALUES (1)")
		f.start()
		all := f.log
		f.log = f.newLog(mysql.Server{DSN: f.dsn}, nil, "m_?")
		f.exec("INSERT INTO m_1 (id) VALUES (2)")
		f.unread("")
		f.log = all
		f.exec("INSERT INTO m_2 (id) VALUES (2)")
		f.unread("rewritten m_2, +m_2/2, rewritten m_1")
		f.unread("")
	})
}

func TestMappingDecidesWhatIsUnfollowable(t *testing.T) {
	onEach(t, func(f *fixture) {
		f.exec("CREATE TABLE users (id INT PRIMARY KEY); CREATE TABLE t" + columns + "; ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES users (id) ON DELETE SET NULL")
		remap := func(exclude ...string) {
			var err error
			f.log.options.Database, err = oldtable.NewDatabase(oldtable.Options{Server: "east", Primary: f.log.source},
				[]oldtable.Mapping{{Name: "t", UserID: "u", Time: "at", Exclude: exclude}}, nil)
			f.check(err)
		}
		remap("v")
		f.start()
		for _, step := range []struct {
			exclude      []string
			want         string
			unfollowable int
		}{{[]string{"v", "id"}, "", 0}, {nil, "gap t", 1}, {nil, "", 1}, {[]string{"v"}, "gap t", 0}} {
			remap(step.exclude...)
			if f.unread(step.want); len(f.last.Unfollowable) != step.unfollowable {
				f.Errorf("without %v, unfollowable: %v", step.exclude, f.last.Unfollowable)
			}
		}
	})
}

func TestHousekeepingIsNoGap(t *testing.T) {
	onEach(t, func(f *fixture) {
		tools := f.name + "_tools"
		f.exec("CREATE TABLE t" + columns + "; CREATE TABLE other LIKE t; CREATE DATABASE " + tools + "; CREATE TABLE " + tools + ".beat LIKE t")
		defer f.exec("DROP DATABASE " + tools)
		f.start()
		f.exec(`ANALYZE TABLE t; OPTIMIZE TABLE t; FLUSH TABLES t; CREATE INDEX i ON t (u); DROP INDEX i ON t; ALTER TABLE other ADD w INT;
			CREATE TRIGGER pt_osc AFTER INSERT ON t FOR EACH ROW REPLACE INTO other (id) VALUES (NEW.id); INSERT INTO t (id) VALUES (1); DROP TRIGGER pt_osc;
			CREATE TEMPORARY TABLE t (id INT); INSERT INTO t VALUES (2); TRUNCATE t; DROP TABLE t`)
		f.exec("SET binlog_format=STATEMENT; USE " + tools + "; INSERT INTO " + tools + ".beat (id) VALUES (1) ON DUPLICATE KEY UPDATE v=1")
		f.expect("+t/1")
	})
}

func TestCascadesAreUnfollowable(t *testing.T) {
	onEach(t, func(f *fixture) {
		const cascade = "ALTER TABLE t ADD CONSTRAINT owner FOREIGN KEY (u) REFERENCES users (id) ON DELETE CASCADE"
		f.exec("CREATE TABLE users (id INT PRIMARY KEY); CREATE TABLE t" + columns + "; CREATE TABLE m_1 LIKE t")
		f.start()
		f.exec(cascade)
		f.unread("")
		batch, err := f.next()
		if f.check(err); len(batch.Unfollowable) != 1 || !strings.Contains(batch.Unfollowable["east/t"], "CASCADE") {
			f.Errorf("unfollowable: %v", batch.Unfollowable)
		}
		f.exec("ALTER TABLE t DROP FOREIGN KEY owner")
		f.unread("gap t", "omitted")
		if len(f.last.Unfollowable) > 0 {
			f.Errorf("unfollowable: %v", f.last.Unfollowable)
		}
		f.exec(cascade + "; ALTER TABLE t DROP FOREIGN KEY owner")
		f.unread("gap t", "twice")
	})
}
