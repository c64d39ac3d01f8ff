package oldtables

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/test/rig"
)

const eastOnly = ", servers: [east]"

func TestTheFollowerHidesDeletedRowsAndLeavesPurgedOnes(t *testing.T) {
	s := withNotes(t, "orders")
	s.east.exec(insertAged("orders", "a", 60, 50, 45, 40, 35, 28, 5, 1))
	f := s.follow(notesMapping("orders", eastOnly+", purged_after: 30d"))
	f.change("DELETE FROM orders WHERE note = 'a60'") // which no backfill has reached
	f.copyAll()
	f.repair(0)
	f.change(`UPDATE orders SET note = 'b50' WHERE note = 'a50'; DELETE FROM orders WHERE note IN ('b50', 'a45', 'a5', 'a35')`)
	f.expect("a60 b50 a45 a40 a35 a28 a1", "a5")

	// A row that was 28 days old when it was deleted is 33 when the follower reads of that.
	f.east.exec(insertAged("orders", "a", 33))
	f.change("SET timestamp = UNIX_TIMESTAMP() - 5 * 86400; DELETE FROM orders WHERE note = 'a33'; SET timestamp = DEFAULT")
	f.expect("a60 b50 a45 a40 a35 a28 a1", "a5 a33")

	// These are updates, although the log shows a purge and an insert.
	f.change(`DELETE FROM orders WHERE id = 4; INSERT INTO orders (id, at, note) VALUES (4, CURDATE() - INTERVAL 40 DAY, 'b40'), (5, CURDATE() - INTERVAL 35 DAY, 'b35')`)
	f.expect("a60 b50 a45 b40 b35 a28 a1", "a5 a33 a40 a35")
	f.repair(0)
}

func TestDroppedRowsStayServed(t *testing.T) {
	s := withNotes(t, "t_dropped", "t_truncated", "t_renamed", "t_reloaded")
	for _, table := range []string{"dropped", "truncated", "renamed", "reloaded"} {
		s.east.exec(insertAged("t_"+table, table, 3))
	}
	f := s.follow(notesMapping("t_*", eastOnly))
	f.copyAll()
	f.repair(0)
	f.change(insertAged("t_dropped", "last", 1) + insertAged("t_truncated", "last", 2) + insertAged("t_renamed", "last", 0) +
		"DROP TABLE t_dropped; TRUNCATE t_truncated; RENAME TABLE t_renamed TO archive; TRUNCATE t_reloaded;" +
		insertAged("t_truncated", "reused", 0, 5) + insertAged("t_reloaded", "again", 3))
	const served = "dropped3 truncated3 renamed3 last0 last1 last2 reused0 reused5 again3"
	f.expect(served, "reloaded3")
	f.repair(0)
	f.change("DELETE FROM t_truncated WHERE note = 'reused0'")
	f.repair(0)
	f.expect(strings.Replace(served, "reused0", "", 1), "reloaded3 reused0")
}

func TestRowsThatAreDroppedWhileTheBackfillHoldsThemStayServed(t *testing.T) {
	s := withNotes(t, "orders")
	s.east.exec(insertAged("orders", "a", 2, 1))
	f := s.follow(notesMapping("orders", eastOnly))
	var once sync.Once
	backfill := *f.Worker
	backfill.Stores[composite.Old] = &spied{Store: f.Stores[composite.Old], aroundScan: func(span driver.Span, scan func() driver.ScanPage) {
		if page := scan(); span.Foreign && len(page.Entries) > 0 {
			once.Do(func() { f.change("TRUNCATE orders") })
		}
	}}
	backfill.Parallel = 1
	_, err := backfill.Backfill(t.Context(), composite.New, false)
	must(t, err)
	copied := f.notesIn(driver.History("ann"))
	if copied == "" {
		t.Fatal("the backfill copied nothing")
	}
	f.repair(0)
	f.expect(copied, "")
}

func TestATableThatIsAlteredDuringItsCopyIsCopiedAfresh(t *testing.T) {
	s := withNotes(t, "orders")
	s.east.exec(insertAged("orders", "a", 2, 1))
	f := s.follow(notesMapping("orders", eastOnly))
	f.copyAll()
	f.repair(0)
	f.change("ALTER TABLE orders ADD region INT DEFAULT 1")

	var once sync.Once
	overtaken := *f.Worker
	overtaken.Stores[composite.Old] = &spied{Store: f.Stores[composite.Old], aroundScan: func(_ driver.Span, scan func() driver.ScanPage) {
		once.Do(func() {
			f.change("UPDATE orders SET note = CONCAT(note, 'x')") // these copies are newer than the job
			f.change("ALTER TABLE orders ADD channel INT DEFAULT 1")
		})
		scan()
	}}
	overtaken.Parallel = 1
	_, err := overtaken.CopyAlone(t.Context())
	if err == nil || !strings.Contains(err.Error(), "the copy of east/orders must begin again") {
		t.Errorf("the copy that was overtaken gave %v", err)
	}
	_, err = f.CopyAlone(t.Context())
	must(t, err)
	f.expect("a1x a2x", "")
	f.repair(0)
}

func TestADropDoesNotHideLaterDeletesFromTheVerifier(t *testing.T) {
	s := withNotes(t, "t_swapped")
	s.east.exec("CREATE TABLE t_parted" + noteColumns + "PARTITION BY RANGE (id) (PARTITION old VALUES LESS THAN (3), PARTITION new VALUES LESS THAN MAXVALUE);" +
		insertAged("t_parted", "p", 9, 8, 7, 6) + insertAged("t_swapped", "s", 9, 8, 7))
	f := s.follow(notesMapping("t_*", eastOnly))
	f.copyAll()
	f.repair(0)
	f.change(`ALTER TABLE t_parted DROP PARTITION old; CREATE TABLE ghost LIKE t_swapped; ALTER TABLE ghost ADD extra INT DEFAULT 1;
		INSERT INTO ghost SELECT *, 1 FROM t_swapped; RENAME TABLE t_swapped TO former, ghost TO t_swapped; DELETE FROM t_swapped WHERE note = 's7'`)
	equal(t, "the history", f.notesIn(driver.History("ann")), "p6 p7 p8 p9 s8 s9")
	_, err := f.CopyAlone(t.Context())
	must(t, err)
	f.runTasks("the dropped rows to be found", func() bool {
		horizon, err := f.Vanished().Horizon(t.Context())
		return err == nil && time.Since(time.UnixMicro(horizon)) > 8*24*time.Hour-time.Second
	})
	f.change(withGap("DELETE FROM t_parted WHERE note = 'p7'; DELETE FROM t_swapped WHERE note = 's9'"))
	f.repair(2)
	f.expect("p9 p8 p6 s8", "p7 s9 s7 s7") // in both of its forms
}

func TestTheFollowerNoticesAPurgeAndALateSettingShowsItsRows(t *testing.T) {
	s := withNotes(t, "orders")
	s.east.exec(insertAged("orders", "a", 33, 32, 31, 30, 20, 12, 11, 10, 1))
	f := s.follow(notesMapping("orders", eastOnly))
	f.copyAll()
	expectAdvice := func(want ...reconcile.Purge) {
		t.Helper()
		got, _, err := f.PurgeAdvice(t.Context(), f.state())
		must(t, err)
		equal(t, "the purges", got, want)
	}
	f.change("DELETE FROM orders WHERE note IN ('a10', 'a11', 'a12')")
	expectAdvice()
	f.change("DELETE FROM orders WHERE at <= CURDATE() - INTERVAL 30 DAY")
	expectAdvice(reconcile.Purge{Table: "east/orders", Rows: 4, Days: 30})
	f.Try("migrator status").Says("purged_after: 30d")
	f.expect("a20 a1", "a33 a32 a31 a30 a12 a11 a10")

	f.restart(notesMapping("orders", eastOnly+", purged_after: 30d"))
	f.runTasks("the purged rows to be shown", func() bool {
		_, due, err := f.PurgeAdvice(t.Context(), f.state())
		return err == nil && !due
	})
	f.expect("a33 a32 a31 a30 a20 a1", "a12 a11 a10")
	f.repair(0)
}

func TestRowsThatAFormerConfigHidesMeanwhileAreShownAgain(t *testing.T) {
	s := withNotes(t, "orders")
	s.east.exec(insertAged("orders", "a", 33, 32, 1))
	f := s.follow(notesMapping("orders", eastOnly))
	f.copyAll()
	f.change("DELETE FROM orders WHERE note = 'a33'")
	former := *f
	f.restart(notesMapping("orders", eastOnly+", purged_after: 30d"))
	var once sync.Once
	f.Stores[composite.New] = &spied{Store: f.Stores[composite.New], aroundPut: func(_ driver.Batch, put func()) {
		once.Do(func() { former.change("DELETE FROM orders WHERE note = 'a32'") })
		put()
	}}
	f.repair(0)
	f.expect("a33 a32 a1", "")
}

// unlistedTables fails as a set does while one of its servers is down.
type unlistedTables struct{ driver.ForeignTables }

func (unlistedTables) List(context.Context) ([]driver.ForeignTable, error) {
	return nil, errors.New("west is down")
}

func TestAFollowerNeedsNoOtherServer(t *testing.T) {
	s := withNotes(t, "orders")
	s.east.exec(insertAged("orders", "a", 3, 2))
	f := s.follow(notesMapping("orders", eastOnly))
	f.copyAll()
	f.Tables = unlistedTables{f.Tables}
	f.change("UPDATE orders SET note = 'b3' WHERE id = 1; DELETE FROM orders WHERE id = 2;" + insertAged("orders", "a", 1))
	f.expect("b3 a1", "a2")
}

func TestTheLossOfAServingPodIsAGap(t *testing.T) {
	s := withNotes(t, "orders")
	f := s.follow(notesMapping("orders", eastOnly))
	f.copyAll()
	expectGap := func(want bool) {
		t.Helper()
		f.catchUp()
		logs, err := f.LogProgress(t.Context())
		must(t, err)
		equal(t, "whether there is a gap", logs["east"].GapOf("east/orders") != nil, want)
	}
	f.repair(0)
	expectGap(false)
	_, err := f.Control.Update(t.Context(), func(state phase.State) (phase.State, control.Change, error) {
		state.ServingLosses++
		return state, control.Change{Action: "lost a pod"}, nil
	})
	must(t, err)
	expectGap(true)
	f.repair(0)
	expectGap(false)
}

func TestACopyStaysWhileAnyRowGivesIt(t *testing.T) {
	s := withNotes(t, "t_live", "t_archive")
	s.west.exec("CREATE TABLE t_west" + noteColumns)
	s.east.exec(insertAged("t_live", "a", 4, 3, 2, 1) + insertAged("t_live", "a", 1))
	f := s.follow(notesMapping("t_*", ", id: note, columns: [note, campaign_id]"))
	f.copyAll()
	f.repair(0)
	f.change("DELETE FROM t_live WHERE id = 5; INSERT INTO t_archive SELECT * FROM t_live WHERE id = 1")
	f.change("DELETE FROM t_live WHERE id = 1")
	f.expect("a4 a3 a2 a1", "")

	f.west.exec(insertAged("t_west", "a", 3))
	f.catchUp()
	f.change("DELETE FROM t_live WHERE id IN (2, 3)")
	f.expect("a4 a3 a1", "a2")
	f.west.exec(insertAged("t_west", "a", 2) + "DELETE FROM t_west WHERE note = 'a3'")
	f.change("DELETE FROM t_live")
	f.expect("a4 a2", "a3 a1")
	f.repair(0)
}

// askedTables counts the calls of Holds.
type askedTables struct {
	driver.ForeignTables
	asked atomic.Int64
}

type askedTable struct {
	driver.ForeignTable
	asked *atomic.Int64
}

func (a *askedTables) List(ctx context.Context) ([]driver.ForeignTable, error) {
	tables, err := a.ForeignTables.List(ctx)
	for i := range tables {
		tables[i] = askedTable{tables[i], &a.asked}
	}
	return tables, err
}

func (a askedTable) Holds(ctx context.Context, copies []events.Key) (map[events.Key]*driver.Row, error) {
	a.asked.Add(1)
	return a.ForeignTable.Holds(ctx, copies)
}

func TestADeleteAsksOnlyTheTablesOfItsTime(t *testing.T) {
	s := withNotes(t)
	for day := range 12 {
		s.east.exec(fmt.Sprint("CREATE TABLE t_", day, noteColumns, ";", insertAged(fmt.Sprint("t_", day), "a", day)))
	}
	f := s.follow(notesMapping("t_*", eastOnly+", id: id"))
	f.copyAll()
	f.repair(0)
	tables := &askedTables{ForeignTables: f.Tables}
	f.Tables = tables
	f.change("DELETE FROM t_7")
	equal(t, "the tables that were asked", tables.asked.Load(), 1)
	f.expect("a0 a1 a2 a3 a4 a5 a6 a8 a9 a10 a11", "a7")
}

func TestRowsThatStopBeingEventsAndStartAgain(t *testing.T) {
	s := withNotes(t, "orders")
	s.Config.Retention = "10d"
	s.east.exec(insertAged("orders", "a", 20, 4, 3, 2) + insertAged("orders", "test", 1))
	f := s.follow(notesMapping("orders", eastOnly+`, where: "note NOT LIKE 'test%'"`))
	f.copyAll()
	f.change(`UPDATE orders SET note = 'test4' WHERE id = 2; UPDATE orders SET visitor = NULL WHERE id = 3; UPDATE orders SET note = 'b1' WHERE id = 5;
		UPDATE orders SET note = 'b20' WHERE id = 1; UPDATE orders SET at = at - INTERVAL 30 DAY WHERE id = 4`)
	f.expect("b1", "a4 a3")
	rejected, _, err := reconcile.CountQuarantined(t.Context(), f.Control, f.state())
	must(t, err)
	equal(t, "the quarantined rows", rejected, 1)
	f.change("UPDATE orders SET note = 'a4' WHERE id = 2; UPDATE orders SET visitor = 'ann' WHERE id = 3; UPDATE orders SET at = CURDATE() WHERE id = 1; DELETE FROM orders WHERE id = 4")
	f.expect("b20 a4 a3 b1", "")
	f.repair(0)
}

func TestANewIndexAndANewMappingAreFollowed(t *testing.T) {
	s := withNotes(t, "orders")
	s.east.exec(insertAged("orders", "a", 3, 2, 1))
	f := s.follow(notesMapping("orders", eastOnly))
	f.copyAll()
	f.Config.Indexes = append(f.Config.Indexes, rig.Index{Name: "kind", Field: "type"})
	f.mapTables(notesMapping("orders", eastOnly))
	f.Run("migrator init")
	f.restart(notesMapping("orders", eastOnly))
	f.change("UPDATE orders SET note = 'b3' WHERE id = 1")
	var once sync.Once
	building := *f.Worker
	building.Stores[composite.New] = &spied{Store: f.Stores[composite.New], aroundPut: func(_ driver.Batch, put func()) {
		once.Do(func() { f.change("UPDATE orders SET note = CONCAT(note, '!'); DELETE FROM orders WHERE id = 2") })
		put()
	}}
	_, _, err := building.BuildIndexes(t.Context())
	must(t, err)
	equal(t, "the new lookup", f.notesIn(driver.Lookup("kind", "order")), "a1! b3!")
	f.repair(0)

	// The log names the rows as the new mapping gives them, and the copies are those of the former one.
	f.mapTables(notesMapping("orders", eastOnly+", exclude: [id]"))
	f.Run("migrator init")
	if err := f.AwaitFollowers(t.Context()); err == nil {
		t.Error("a process with the former mapping still follows")
	}
	f.restart(notesMapping("orders", eastOnly+", exclude: [id]"))
	f.change("UPDATE orders SET note = 'c3' WHERE id = 1; DELETE FROM orders WHERE id = 3")
	f.copyAll()
	f.Try("migrator phase cassandra-read").Exits(1)
	f.repair(2)
	equal(t, "the history", f.notesIn(driver.History("ann")), "c3")
}

func TestATableThatChangesUnderAnotherNameIsNotServedTwice(t *testing.T) {
	s := withNotes(t, "t_first")
	s.east.exec(insertAged("t_first", "a", 4, 3, 2))
	f := s.follow(notesMapping("t_*", eastOnly))
	f.copyAll()
	f.repair(0)
	f.change("RENAME TABLE t_first TO t_second; UPDATE t_second SET note = 'b4' WHERE id = 1; DELETE FROM t_second WHERE id = 2;" + insertAged("t_second", "b", 1))
	f.expect("a4 a3 a2", "")
	f.Try("migrator phase cassandra").Exits(1).Says("copied from east/t_first")
	f.change("RENAME TABLE t_second TO t_first")
	_, err := f.CopyAlone(t.Context())
	must(t, err)
	f.repair(0)
	f.expect("b4 a3 a2 b1", "") // nothing tells a3 from a row that went with the rename
}

func TestACorrectionOutlastsChangesToItsRow(t *testing.T) {
	s := withNotes(t, "orders")
	s.east.exec("ALTER TABLE orders ADD cost INT DEFAULT 1;" + insertAged("orders", "a", 5, 4, 3, 2, 1))
	s.Config.Rollups = []rig.Rollup{rig.Spend}
	s.dualWrite(notesMapping("orders", eastOnly))
	tracker := s.StartTracker("a")
	s.backfill("")
	var records []string
	for id, rest := range map[int]string{1: `"retracted":true`, 2: `"retracted":true`, 3: `"campaign_id":2,"cost":1`, 4: `"campaign_id":2,"cost":1`} {
		at := time.Now().UTC().AddDate(0, 0, id-6).Format(time.DateOnly)
		records = append(records, fmt.Sprintf(`{"id":"east/orders/%d","user_id":"ann","type":"order","time":"%sT00:00:00Z","event_version":2,%s}`, id, at, rest))
	}
	s.WriteFile("corrections.jsonl", []byte(strings.Join(records, "\n")))
	s.Run("tracker import corrections.jsonl")
	s.Verify()
	s.move("cassandra")
	s.east.exec("DELETE FROM orders WHERE id IN (2, 4); UPDATE orders SET campaign_id = 3, at = at - INTERVAL 1 HOUR")
	for campaign, want := range map[int]int{1: 0, 2: 2, 3: 1} {
		awaitCount(t, tracker, "spend", campaign, want)
	}
	equal(t, "the history", ids(t, tracker, rig.History("ann")), []string{"east/orders/3", "east/orders/4", "east/orders/5"})
	for campaign, want := range map[string][]string{"1": nil, "2": {"east/orders/3", "east/orders/4"}, "3": {"east/orders/5"}} {
		equal(t, "campaign "+campaign, ids(t, tracker, rig.List{Index: "campaign_id", Value: campaign}), want)
	}
	s.Run("verifier run")
}
