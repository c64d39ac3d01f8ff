package binlog

import (
	"strings"
	"testing"

	"github.com/crossfade/crossfade/repository/mysql"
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
		f.exec("SET sql_log_bin=0; ALTER TABLE t DROP a, DROP b; SET sql_log_bin=1; INSERT INTO t (id) VALUES (2)")
		f.unread("gap t")
		f.exec("INSERT INTO t (id) VALUES (3)")
		f.unread("+t/3")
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
