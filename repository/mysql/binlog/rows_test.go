package binlog

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestChangesArriveInOrderAndOnce(t *testing.T) {
	onEach(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + columns + "; CREATE TABLE m_1 LIKE t; CREATE TABLE other LIKE t; INSERT INTO t (id) VALUES (9)")
		f.start()
		before, tables := f.at.Offset, string(f.at.Tables)
		f.exec(`INSERT INTO t (id, v) VALUES (1, 1), (2, 2); INSERT INTO other (id) VALUES (1);
			BEGIN; UPDATE t SET v=3 WHERE id=1; INSERT INTO m_1 (id) VALUES (7); DELETE FROM t WHERE id=2; COMMIT;
			UPDATE t, other SET t.id=4, other.v=4 WHERE t.id=other.id`)
		end, err := f.log.End(f.Context())
		f.check(err)
		extent, err := f.log.Describe(f.Context(), before)
		f.check(err)
		if f.log.Reached(before, end) || extent.UnreadBytes < 500 || extent.RetainedBytes < 500 {
			f.Errorf("%s has reached %s, or %+v is wrong", before, end, extent)
		}
		f.unread("+t/1{v:1}, +t/2{v:2}, t/1{v:1}>t/1{v:3}, +m_1/7, -t/2{v:2}, t/1{v:3}>t/4{v:3}")
		if !f.log.Reached(f.at.Offset, end) || string(f.at.Tables) != tables || strings.Count(tables, `"columns"`) != 1 {
			f.Errorf("%s has not reached %s, or the definitions are not one and the same: %s", f.at.Offset, end, f.at.Tables)
		}
		f.expect("")
		f.exec("DELETE FROM t WHERE id=9")
		f.catchUp(func(batch driver.LogBatch) {
			for _, c := range batch.Changes {
				if c.Table != "east/t" || !c.Deleted || time.Since(c.Time).Abs() > time.Hour {
					f.Errorf("%+v", c)
				}
			}
		})
	})
}

// Writers count up, each in its own row, while the reader is closed now and then.
func TestResumingLosesNothingAndCaughtUpIsTrue(t *testing.T) {
	onEach(t, func(f *fixture) {
		const writers, updates = 3, 100
		f.exec("CREATE TABLE t" + columns + "; INSERT INTO t (id, v) VALUES (0, 0), (1, 0), (2, 0)")
		f.start()
		var committed [writers][updates + 1]atomic.Int64 // when, in Unix nanoseconds
		var group errgroup.Group
		for w := range writers {
			group.Go(func() error {
				for v := 1; v <= updates; v++ {
					if _, err := f.app.ExecContext(f.Context(), fmt.Sprintf("UPDATE t SET v=%d WHERE id=%d", v, w)); err != nil {
						return err
					}
					committed[w][v].Store(time.Now().UnixNano())
				}
				return nil
			})
		}
		random, seen := rand.New(rand.NewPCG(1, 2)), [writers]int{}
		for seen != [writers]int{updates, updates, updates} && !f.Failed() {
			batch, err := f.next()
			f.check(err)
			for _, c := range batch.Changes {
				var row struct{ V int }
				f.check(json.Unmarshal([]byte(c.After.Attributes.JSON()), &row))
				w := c.After.Key.ID[len("east/t/")] - '0'
				if seen[w]++; row.V != seen[w] {
					f.Fatalf("writer %d: %d came after %d", w, row.V, seen[w]-1)
				}
			}
			for w, v := range seen {
				if at := committed[w][min(v+1, updates)].Load(); v < updates && at != 0 && batch.CaughtUp.After(time.Unix(0, at)) {
					f.Errorf("caught up without update %d of writer %d", v+1, w)
				}
			}
			if random.IntN(8) == 0 {
				f.close()
			}
		}
		f.check(group.Wait())
		f.expect("")
	})
}

// onEachSize runs a test with transactions that are held in memory, and with those that are read a second time.
func onEachSize(t *testing.T, test func(f *fixture)) {
	t.Parallel()
	t.Run("held", func(t *testing.T) { onEach(t, test) })
	t.Run("reread", func(t *testing.T) { onEach(t, func(f *fixture) { f.log.heldBytes = 1; test(f) }) })
}

func TestOnlyWhatCommittedArrives(t *testing.T) {
	onEachSize(t, func(f *fixture) {
		f.exec("CREATE TABLE t" + columns + "; CREATE TABLE m_plain" + columns + " ENGINE=MyISAM")
		f.start()
		// A server logs rows that it rolls back if the session has done something that cannot be undone.
		f.exec(`BEGIN; INSERT INTO t (id) VALUES (1); SAVEPOINT a; INSERT INTO t (id) VALUES (2); SAVEPOINT ` + "`b b`" + `;
			INSERT INTO t (id) VALUES (3); INSERT INTO m_plain (id) VALUES (1); ROLLBACK TO ` + "`B B`" + `; INSERT INTO t (id) VALUES (4); ROLLBACK TO A;
			INSERT INTO t (id) VALUES (5); SAVEPOINT a; INSERT INTO t (id) VALUES (6); INSERT INTO m_plain (id) VALUES (2); ROLLBACK TO a;
			INSERT INTO t (id) VALUES (7); COMMIT;
			BEGIN; INSERT INTO t (id) VALUES (8); INSERT INTO m_plain (id) VALUES (3); CREATE TEMPORARY TABLE scratch (n INT); ROLLBACK;
			BEGIN; SAVEPOINT first; INSERT INTO t (id) VALUES (9); INSERT INTO m_plain (id) VALUES (4); ROLLBACK TO first;
			INSERT INTO t (id) VALUES (10); COMMIT`)
		f.expect("+m_plain/1, +m_plain/2, +t/1, +t/5, +t/7, +m_plain/3, +m_plain/4, +t/10")
	})
}

func TestLargeTransactionsTakeLittleMemory(t *testing.T) {
	const rows, width = 20_000, 5000
	f := newFixture(t, testenv.MySQL(t)[0]) // not in parallel, as it measures the heap
	f.exec("CREATE TABLE t" + columns + "; ALTER TABLE t ADD pad TEXT")
	f.start()
	f.exec(fmt.Sprintf("SET binlog_transaction_compression=ON; INSERT INTO t (id, pad) SELECT n, REPEAT('x', %d) FROM %s", width, testenv.Numbers(rows)))
	start, count, most := f.at, 0, uint64(0)
	f.catchUp(func(batch driver.LogBatch) {
		count += len(batch.Changes)
		if count < rows && len(batch.Changes) > 0 && !f.log.Reached(batch.Next.Offset, start.Offset) || len(batch.Events) > 0 {
			t.Errorf("after %d rows: %s, %v", count, batch.Next.Offset, batch.Events)
		}
		if count < rows {
			start = batch.Next
		}
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		most = max(most, memory.HeapAlloc)
	})
	if count != rows || most > rows*width*6/10 {
		t.Errorf("%d rows took %d MiB", count, most>>20)
	}

	// A position within the transaction resumes at its start.
	f.close()
	f.at, count = start, 0
	f.catchUp(func(batch driver.LogBatch) { count += len(batch.Changes) })
	if count != rows {
		t.Errorf("%d rows after resuming", count)
	}
}

func TestHugeRows(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.MySQL(t)[0])
	f.exec("CREATE TABLE t" + columns + "; ALTER TABLE t ADD pad LONGBLOB; CREATE TABLE other LIKE t")
	f.start()
	f.exec(`INSERT INTO other (id, pad) VALUES (1, REPEAT('x', 17<<20)); INSERT INTO t (id) VALUES (1);
		INSERT INTO t (id, pad) VALUES (2, REPEAT('x', 17<<20)); INSERT INTO t (id) VALUES (3)`)
	f.expect("+t/1, gap t, +t/3", "16 MiB")
}

func TestWritesThatAreNotLoggedInFull(t *testing.T) {
	onEachSize(t, func(f *fixture) {
		elsewhere := f.name + "_tools"
		f.exec("CREATE TABLE t" + columns + "; CREATE TABLE other LIKE t; CREATE DATABASE " + elsewhere + "; CREATE TABLE " + elsewhere + ".t LIKE t")
		defer f.exec("DROP DATABASE " + elsewhere)
		f.exec("INSERT INTO t (id, v) VALUES (1, 1); CREATE TRIGGER copies AFTER INSERT ON other FOR EACH ROW UPDATE t SET v=v+1")
		f.start()

		f.exec("SET binlog_row_image=MINIMAL; UPDATE t SET v=31337; SET binlog_row_image=FULL; UPDATE t SET v=2")
		if got := f.read(); !strings.Contains(got, "gap t") || !strings.Contains(got, "t/1{v:31337}>t/1{v:2}") ||
			!strings.Contains(f.reasons, "binlog_row_image") || strings.Contains(f.reasons, "31337") {
			f.Errorf("%s: %s", got, f.reasons)
		}

		const statements = "SET binlog_format=STATEMENT; "
		f.exec(statements + "REPLACE INTO " + elsewhere + ".t SELECT * FROM t; USE " + elsewhere + "; UPDATE t SET v=5; DELETE FROM t")
		f.expect("")
		f.exec(statements + "USE " + elsewhere + "; /* a note */ update `" + f.name + "` . t SET v=31337")
		f.expect("gap t, gap", "binlog_format=ROW")
		if strings.Contains(f.reasons, "31337") {
			f.Error(f.reasons)
		}
		f.exec(statements + "INSERT INTO other (id) VALUES (1)")
		f.expect("gap", "trigger")
		if !f.mariaDB() {
			f.exec("CREATE TRIGGER " + elsewhere + ".reaches AFTER INSERT ON " + elsewhere + ".t FOR EACH ROW UPDATE " + f.name + ".t SET v=v+1")
			f.exec(statements + "USE " + elsewhere + "; INSERT INTO t (id) VALUES (2)")
			f.expect("gap", "trigger")
		}
	})
}
