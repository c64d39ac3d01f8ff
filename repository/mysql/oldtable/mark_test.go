package oldtable

import (
	"database/sql"
	"errors"
	"slices"
	"testing"

	"github.com/crossfade/crossfade/repository/driver"
)

func (f *fixture) mark(table *Table) driver.Mark {
	f.Helper()
	return must[driver.Mark](f)(table.Mark(f.Context()))
}

func (f *fixture) changed(table *Table, since driver.Mark) bool {
	f.Helper()
	return must[bool](f)(table.ChangedSince(f.Context(), since))
}

func (f *fixture) tail(table *Table, since driver.Mark) []string {
	f.Helper()
	return ids(f.scanSpan(table, must[driver.Span](f)(table.Tail(f.Context(), since))))
}

// begin leaves a statement uncommitted.
func (f *fixture) begin(statement string) *sql.Tx {
	tx := must[*sql.Tx](f)(f.app.BeginTx(f.Context(), nil))
	must[sql.Result](f)(tx.ExecContext(f.Context(), statement))
	return tx
}

func TestACommitJustAfterAMarkIsSeen(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, n INT, " + anyRow + "); INSERT INTO t (id) SELECT 2*i FROM " + numbers(500))
		table := f.table(Mapping{})
		for _, change := range []string{"UPDATE t SET n=1 WHERE id=2", "DELETE FROM t WHERE id=4", "INSERT INTO t (id) VALUES (1)", "ALTER TABLE t ADD m INT", "TRUNCATE t"} {
			m := f.mark(table)
			if f.changed(table, m) {
				f.Errorf("changed before %s", change)
			}
			f.exec(change)
			if !f.changed(table, m) {
				f.Errorf("unchanged after %s", change)
			}
		}
		_, err := table.Tail(f.Context(), f.mark(table))
		f.refuses(err, "follow: the table has no auto-increment column")
		if !errors.Is(err, driver.ErrInvalid) {
			f.Error(err)
		}
	})
}

func TestIDsThatCommitOutOfOrder(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, " + anyRow + "); INSERT INTO t (id) VALUES (1)")
		table := f.table(Mapping{})
		second, third := f.begin("INSERT INTO t (id) VALUES (2)"), f.begin("INSERT INTO t (id) VALUES (3)")
		f.exec("INSERT INTO t (id) SELECT 4+i FROM " + numbers(5000))
		m := f.mark(table)
		if tail := f.tail(table, m); f.changed(table, m) || len(tail) != 100 {
			f.Errorf("changed, or a tail of %d rows, before any commit", len(tail))
		}
		f.check(second.Commit())
		next := f.mark(table)
		if !f.changed(table, m) || !slices.Contains(f.tail(table, m), "east/t/2") {
			f.Error("id 2 was missed")
		}
		// Even if the server's time of the last write tells nothing.
		f.check(third.Commit())
		var blind, now mark
		f.check(errors.Join(decode(next, &blind, ""), decode(f.mark(table), &now, "")))
		blind.Written = now.Written
		if !f.changed(table, encode(blind)) || !slices.Contains(f.tail(table, next), "east/t/3") {
			f.Error("id 3 was missed")
		}
	})
}

// MariaDB dates a write by its transaction's start, so this commit leaves UPDATE_TIME as it was.
func TestAnUpdateThatIsOpenDuringTheMark(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, n INT, " + anyRow + "); INSERT INTO t (id) SELECT i FROM " + numbers(500))
		f.reader = f.app // which has PROCESS
		table := f.table(Mapping{})
		f.exec("DO SLEEP(1-MICROSECOND(NOW(6))/1e6+0.05); UPDATE t SET n=1 WHERE id=1")
		tx := f.begin("UPDATE t SET n=1 WHERE id=2")
		m := f.mark(table)
		f.check(tx.Commit())
		if !f.changed(table, m) {
			f.Error("unchanged")
		}
	})
}

func TestFollowingAnotherColumn(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, touched DATETIME, " + anyRow + "); INSERT INTO t (id,touched) SELECT i, FROM_UNIXTIME(1700000000-i DIV 50) FROM " + numbers(30_000))
		table := f.table(Mapping{Follow: "touched"})
		_, err := table.Tail(f.Context(), f.mark(table))
		f.refuses(err, "follow: no index starts with column touched")

		f.exec("ALTER TABLE t ADD KEY (touched)")
		table.pageRows = 30
		m := f.mark(table)
		f.exec("UPDATE t SET touched=FROM_UNIXTIME(1700000001) WHERE id=29000")
		if tail := f.tail(table, m); len(tail) != 101 || tail[100] != "east/t/29000" {
			f.Errorf("a tail of %d rows", len(tail))
		}
	})
}

func TestMarksDoNotGrowWithTheTable(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, " + anyRow + "); INSERT INTO t (id) SELECT i+1 FROM " + numbers(100_000))
		table := f.table(Mapping{})
		if examined := f.rowsExamined(func() { f.changed(table, f.mark(table)) }); examined > 65_000 {
			f.Errorf("examined %d rows", examined)
		}
	})
}
