package binlog

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// own is a server that the test may reconfigure, with the database shop.
type own struct {
	*fixture
	testenv.OwnMySQL
}

func newOwn(t *testing.T, server testenv.OwnMySQL) own {
	address := fmt.Sprintf("root@tcp(127.0.0.1:%d)/", server.Port)
	newFixture(t, address+"mysql").exec("SET sql_log_bin=0; CREATE DATABASE IF NOT EXISTS shop")
	return own{newFixture(t, address+"shop"), server}
}

// run runs statements in the terms of the server's version.
func (o own) run(statements string) {
	o.Helper()
	if o.mySQL8() {
		statements = strings.NewReplacer("RESET MASTER", "RESET BINARY LOGS AND GTIDS", "CHANGE MASTER", "CHANGE REPLICATION SOURCE",
			"MASTER_", "SOURCE_", " SLAVE", " REPLICA").Replace(statements)
	}
	o.exec(statements)
}

func (o own) useGTIDs() {
	if !o.mariaDB() {
		o.exec(`SET GLOBAL enforce_gtid_consistency=ON; SET GLOBAL gtid_mode=OFF_PERMISSIVE;
			SET GLOBAL gtid_mode=ON_PERMISSIVE; SET GLOBAL gtid_mode=ON`)
	}
}

// purge removes all files but a new one. A server keeps those that a reader has open, until it notices that it has gone.
func (o own) purge() {
	o.exec("FLUSH BINARY LOGS")
	testenv.Await(o, "the files to be purged", func() bool {
		h, err := o.log.head(o.Context())
		o.check(err)
		_, _ = o.app.ExecContext(o.Context(), "PURGE BINARY LOGS TO '"+h.File+"'")
		files, err := o.log.files(o.Context())
		return err == nil && len(files) == 1
	})
}

// awaitNextSecond lets the next file have another time of creation than the present one.
func (o own) awaitNextSecond() {
	now := time.Now().Unix()
	testenv.Await(o, "the next second", func() bool { return time.Now().Unix() > now })
}

func TestOwnMySQL(t *testing.T) {
	testenv.MySQL(t)
	testOwnServers(t, "mysql1", "mysql2")
}

func TestOwnMySQL57(t *testing.T) {
	testenv.MySQL57(t)
	testOwnServers(t, "mysql57", "mysql57")
}

func TestOwnMariaDB(t *testing.T) {
	testenv.MariaDB(t)
	if _, err := exec.LookPath("mariadb-install-db"); err != nil {
		testenv.Missing(t, "mariadb-install-db")
	}
	testOwnServers(t, "mariadb", "mariadb")
}

// testOwnServers runs all that needs servers of its own on one pair, as they take long to start.
func testOwnServers(t *testing.T, first, second string) {
	t.Parallel()
	var a, b testenv.OwnMySQL
	run := func(name string, server testenv.OwnMySQL, test func(own)) {
		t.Run(name, func(t *testing.T) {
			o := newOwn(t, server)
			o.exec("DROP TABLE IF EXISTS t; CREATE TABLE t" + columns)
			test(o)
		})
	}
	var both sync.WaitGroup
	both.Go(func() {
		a = testenv.StartMySQL(t, first)
		run("XA", a, testXA)
		run("compression", a, testCompression)
		run("settings", a, testSettings)
		run("grants", a, testGrants)
		run("connections", a, testConnections)
		run("freeze", a, testFreeze)
	})
	both.Go(func() {
		b = testenv.StartMySQL(t, second)
		run("lost log", b, testLostLog)
		run("restart", b, testRestart)
	})
	if both.Wait(); a.Do == nil || b.Do == nil { // one did not start
		return
	}
	run("failover", a, func(o own) { testReplicaAndFailover(o, newOwn(o.T, b)) })
}

// XA has a server of its own, since a follower of any database reports a gap for a transaction that was prepared before it started.
func testXA(o own) {
	prepare := func(id int) func(string) {
		session := o.session()
		session(fmt.Sprintf("XA START 'x%d','b',7; INSERT INTO t (id) VALUES (%[1]d); XA END 'x%[1]d','b',7; XA PREPARE 'x%[1]d','b',7", id))
		return func(verb string) { session(fmt.Sprintf("XA %s 'x%d','b',7", verb, id)) }
	}
	early := prepare(1)
	o.start()
	early("COMMIT")
	o.expect("gap", "XA")

	second, third := prepare(2), prepare(3)
	o.exec("XA START 'y'; INSERT INTO t (id) VALUES (4); XA END 'y'; XA COMMIT 'y' ONE PHASE")
	o.expect("+t/4")
	second("ROLLBACK")
	third("COMMIT")
	o.expect("+t/3")

	fifth, sixth := prepare(5), prepare(6)
	o.exec("FLUSH BINARY LOGS")
	o.unread("")
	fifth("COMMIT")
	sixth("ROLLBACK")
	o.unread("+t/5")
	if strings.Contains(string(o.at.Tables), `"xa"`) {
		o.Errorf("transactions are left in %s", o.at.Tables)
	}
}

func testCompression(o own) {
	session := ""
	switch {
	case o.mariaDB():
		o.exec("SET GLOBAL log_bin_compress=ON, GLOBAL log_bin_compress_min_len=10")
		defer o.exec("SET GLOBAL log_bin_compress=OFF")
	case o.mySQL8():
		session = "SET binlog_transaction_compression=ON, binlog_rows_query_log_events=ON; "
	}
	o.start()
	o.exec(session + "BEGIN; INSERT INTO t (id, v) VALUES (1, 1), (2, 2); UPDATE t SET v=3 WHERE id=1; COMMIT")
	o.exec("SET GLOBAL binlog_checksum=NONE") // which starts a file
	o.exec(session + "DELETE FROM t; /* long enough to be compressed */ TRUNCATE TABLE t")
	o.exec("SET GLOBAL binlog_checksum=CRC32")
	o.exec(fmt.Sprintf("SET GLOBAL local_infile=ON; SET binlog_format=STATEMENT; LOAD DATA LOCAL INFILE '%s' INTO TABLE t (id)", o.upload("7\n")))
	o.expect("+t/1{v:1}, +t/2{v:2}, t/1{v:1}>t/1{v:3}, -t/1{v:3}, -t/2{v:2}, dropped t, gap t, gap")
}

func testLostLog(o own) {
	o.start()
	o.exec("INSERT INTO t (id) VALUES (1)")
	o.purge()
	o.unread("gap", "purged")
	o.exec("INSERT INTO t (id) VALUES (2)")
	o.expect("+t/2")

	o.run("RESET MASTER")
	o.expectGap("reset")
	o.exec("INSERT INTO t (id) VALUES (3)")
	o.unread("+t/3")

	o.useGTIDs()
	o.exec("INSERT INTO t (id) VALUES (4)")
	o.unread("+t/4")
	if !strings.Contains(string(o.at.Offset), "gtid=") {
		o.Fatalf("no GTID in %s", o.at.Offset)
	}
	o.purge() // of nothing that is unread
	o.exec("INSERT INTO t (id) VALUES (5)")
	o.unread("+t/5")
	o.exec("INSERT INTO t (id) VALUES (6)")
	o.purge()
	o.unread("gap", "purged")

	if !o.mariaDB() { // Asked by GTID, MySQL would silently skip the files that were written without.
		o.exec("INSERT INTO t (id) VALUES (10)")
		o.unread("+t/10")
		o.exec("SET GLOBAL gtid_mode=ON_PERMISSIVE; SET GLOBAL gtid_mode=OFF_PERMISSIVE; INSERT INTO t (id) VALUES (11)")
		o.exec("SET GLOBAL gtid_mode=ON_PERMISSIVE; SET GLOBAL gtid_mode=ON; INSERT INTO t (id) VALUES (12)")
		o.unread("gap", "anonymous")
	}

	// After a reset, the same names, positions and GTIDs come round again.
	o.run("RESET MASTER; INSERT INTO t (id) VALUES (7)")
	o.start()
	o.awaitNextSecond()
	o.run("RESET MASTER; INSERT INTO t (id) VALUES (8)")
	end, err := o.log.End(o.Context())
	if o.check(err); o.log.Reached(o.at.Offset, end) {
		o.Errorf("%s has reached %s", o.at.Offset, end)
	}
	o.exec("INSERT INTO t (id) VALUES (9)")
	o.unread("gap", "reset")
}

// expectGap is expect for a reader that may fail first.
func (o own) expectGap(reason string) {
	o.Helper()
	testenv.Await(o, "a gap", func() bool {
		batch, err := o.next()
		if err != nil {
			o.close()
		}
		if len(batch.Events) > 0 && (batch.Events[0].Kind != driver.Gap || !strings.Contains(batch.Events[0].Reason, reason)) {
			o.Errorf("%+v", batch.Events)
		}
		return len(batch.Events) > 0
	})
}

func testRestart(o own) {
	o.start()
	o.expect("")
	o.Do("kill")
	_ = o.fails()
	o.Do("start")
	o.exec("INSERT INTO t (id) VALUES (1)")
	o.unread("+t/1") // on MySQL without GTIDs, as the restart has turned them off
}

func testFreeze(o own) {
	o.start()
	o.expect("")
	o.Do("pause")
	defer o.Do("resume")
	frozen := time.Now()
	if err := o.fails(); !strings.Contains(err.Error(), "has sent nothing") || o.last.CaughtUp.After(frozen) {
		o.Errorf("caught up at %v: %v", o.last.CaughtUp, err)
	}
	if limit := o.log.patience.limit(); limit <= leastPatience {
		o.Errorf("the next connection may be silent for only %v", limit)
	}
}

func testReplicaAndFailover(primary, replica own) {
	replica.exec("DROP TABLE IF EXISTS t")
	primary.exec("DROP TABLE t")
	replica.run("RESET MASTER")
	primary.run("RESET MASTER; CREATE TABLE t" + columns)
	f := primary.fixture
	onPrimary, promoted := f.log, replica.log
	onReplica := f.newLog(mysql.Server{DSN: primary.dsn}, &mysql.Server{DSN: replica.dsn})
	awaitReplica := func() {
		_, err := onReplica.End(f.Context())
		f.check(err)
	}
	if !replica.mySQL8() {
		f.lacks(onReplica, "log_slave_updates is OFF on the replica")
		replica.restartWith("--log-slave-updates")
	}
	replica.run(fmt.Sprintf("CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT=%d, MASTER_USER='root'; START SLAVE", primary.Port))
	testenv.AwaitNoError(f, func() error { _, err := onReplica.End(f.Context()); return err })

	if !f.mariaDB() {
		f.start()
		f.log = promoted
		f.unread("gap", "gtid_mode=ON")
		replica.run("STOP SLAVE")
		primary.useGTIDs()
		replica.useGTIDs()
		replica.run("CHANGE MASTER TO MASTER_AUTO_POSITION=1; START SLAVE")
		testenv.AwaitNoError(f, func() error { _, err := onReplica.End(f.Context()); return err })
	}

	// The replica's log is read, while a lock there holds a row back.
	f.log = onReplica
	f.start()
	f.exec("INSERT INTO t (id) VALUES (1); ALTER TABLE t ADD w INT DEFAULT 5; INSERT INTO t (id) VALUES (2)")
	f.expect("+t/1, rewritten t, +t/2{w:5}")
	holder := replica.session()
	holder("BEGIN; SELECT * FROM t FOR UPDATE")
	f.exec("DELETE FROM t WHERE id=2")
	held := time.Now()
	short, cancel := context.WithTimeout(f.Context(), 1500*time.Millisecond)
	defer cancel()
	if _, err := onReplica.End(short); !errors.Is(err, context.DeadlineExceeded) {
		f.Errorf("End did not wait for the replica: %v", err)
	}
	if batch, err := f.next(); err != nil || batch.CaughtUp.After(held) {
		f.Errorf("caught up at %v with a replica that is behind: %v", batch.CaughtUp, err)
	}
	holder("ROLLBACK")
	f.expect("-t/2{w:5}")

	replica.run("STOP SLAVE")
	stopped := time.Now()
	if err := f.fails(); !strings.Contains(err.Error(), "replication has stopped") || f.last.CaughtUp.After(stopped) {
		f.Errorf("caught up at %v: %v", f.last.CaughtUp, err)
	}
	filter := map[bool]string{true: "SET GLOBAL replicate_wild_ignore_table='%s'", false: "CHANGE REPLICATION FILTER REPLICATE_WILD_IGNORE_TABLE=('%s')"}[f.mariaDB()]
	replica.exec(fmt.Sprintf(filter, "sho_.m%"))
	f.lacks(onReplica, "replicate_wild_ignore_table")
	replica.exec(fmt.Sprintf(filter, "mysql.%"))
	f.check(onReplica.Check(f.Context()))
	replica.run("START SLAVE")
	testenv.AwaitNoError(f, func() error { _, err := onReplica.End(f.Context()); return err })

	// The follower has read row 3 from the primary, but not row 4.
	f.log = onPrimary
	f.exec("INSERT INTO t (id) VALUES (3)")
	f.unread("+t/3{w:5}")
	f.exec("INSERT INTO t (id) VALUES (4)")
	awaitReplica()
	replica.run("STOP SLAVE")
	beforeFailover := f.at
	end, err := onPrimary.End(f.Context())
	f.check(err)
	f.exec("INSERT INTO t (id) VALUES (5)") // which the replica never gets
	f.unread("+t/4{w:5}, +t/5{w:5}")
	ahead := f.at

	replica.exec("INSERT INTO t (id) VALUES (6); INSERT INTO t (id) VALUES (7)")
	f.log, f.at = promoted, beforeFailover
	f.unread("+t/4{w:5}, +t/6{w:5}, +t/7{w:5}")
	if extent, err := promoted.Describe(f.Context(), f.at.Offset); err != nil || extent.UnreadBytes != 0 || !promoted.Reached(f.at.Offset, end) {
		f.Errorf("%s has not reached %s, or %+v is wrong: %v", f.at.Offset, end, extent, err)
	}
	f.at = ahead
	f.unread("gap")
}
