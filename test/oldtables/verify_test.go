package oldtables

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/test/rig"
)

var looking, repairing = reconcile.VerifyOptions{}, reconcile.VerifyOptions{Repair: true}

func isOldTable(span driver.Span) bool { return span.Foreign }

func TestJobsLoseToTheFollower(t *testing.T) {
	v := newSite(t).newVerifier(50, clicksMapping)
	var once sync.Once
	v.worker.Parallel = 1
	v.cassandra.aroundPut = func(_ driver.Batch, put func()) {
		once.Do(func() { v.change("UPDATE clicks SET device = 'late'; DELETE FROM clicks WHERE id % 7 = 1") })
		put()
	}
	v.copyAll()
	v.verify(looking, reconcile.Equal)

	// The row changes back after the repair has read it. So the copy that it writes must lose, and the one that it removes must stay.
	v.change(unlogged("UPDATE clicks SET device = 'unseen' WHERE id = 2"))
	once = sync.Once{}
	v.cassandra.aroundPut = func(_ driver.Batch, put func()) {
		once.Do(func() { v.change("UPDATE clicks SET device = 'late' WHERE id = 2") })
		put()
	}
	v.verify(repairing, reconcile.Equal, "east/clicks/2 changed device")
	v.verify(looking, reconcile.Equal)
}

func TestAPlanWithoutAStampLosesToTheFollower(t *testing.T) {
	v := newSite(t).newVerifier(20, clicksMapping)
	ctx, cancel := context.WithCancel(t.Context())
	v.mysql.aroundScan = func(_ driver.Span, scan func() driver.ScanPage) { cancel(); scan() }
	if _, err := v.worker.Backfill(ctx, composite.New, false); err == nil {
		t.Fatal("the backfill was not interrupted")
	}
	must(t, document.Update(t.Context(), v.wired.Control.Table(), family.Jobs.Row(""), "backfill", func(plan *map[string]json.RawMessage) error {
		equal(t, "whether the plan had a stamp", (*plan)["as_of"] != nil, true)
		delete(*plan, "as_of")
		return nil
	}))
	v.reset()
	var once sync.Once
	v.cassandra.aroundPut = func(_ driver.Batch, put func()) {
		once.Do(func() { v.change("UPDATE clicks SET device = 'late'") })
		put()
	}
	v.copyAll()
	v.verify(looking, reconcile.Equal)
}

// startCounter counts the readers that a log is asked to start.
type startCounter struct {
	driver.ChangeLog
	starts atomic.Int64
}

func (l *startCounter) Start(ctx context.Context) (driver.LogPosition, error) {
	l.starts.Add(1)
	return l.ChangeLog.Start(ctx)
}

func TestRowsThatAreTruncatedDuringTheLastLookAreNotDeleted(t *testing.T) {
	v := newSite(t).newVerifier(5, clicksMapping)
	v.copyAll()
	v.stopFollower()
	v.east.exec(unlogged("UPDATE clicks SET device = 'unseen'"))
	log := &startCounter{ChangeLog: v.worker.Logs[0].ChangeLog}
	v.worker.Logs = []feed.Source{{ChangeLog: log, Barrier: v.worker.Logs[0].Barrier}}
	var once sync.Once
	v.mysql.aroundRead = func(_ driver.Partition, read func()) {
		if log.starts.Load() == 2 { // the first was the plan's
			once.Do(func() { _, _ = v.east.ExecContext(t.Context(), "TRUNCATE clicks") })
		}
		read()
	}
	v.verify(repairing, reconcile.Equal)
	v.Run("verifier user v1").Says("PURGED")
}

// flipAtEveryRead makes the first row's device one that MySQL always shows as A, and Cassandra never.
func (v *verifier) flipAtEveryRead() {
	var flipping sync.Mutex
	v.cassandra.aroundRead = func(p driver.Partition, read func()) {
		if p != driver.History("v1") {
			read()
			return
		}
		flipping.Lock()
		defer flipping.Unlock()
		v.change("UPDATE clicks SET device = 'B' WHERE id = 1")
		read()
		v.change("UPDATE clicks SET device = 'A' WHERE id = 1")
	}
	v.mysql.aroundRead = func(_ driver.Partition, read func()) {
		flipping.Lock()
		defer flipping.Unlock()
		read()
	}
	v.worker.Parallel = 1
}

func TestARowThatFlipsAtEveryReadDoesNotFailTheCopyOfItsTable(t *testing.T) {
	v := newSite(t).newVerifier(1, clicksMapping)
	v.copyAll()
	v.change("UPDATE clicks SET device = 'A'; ALTER TABLE clicks ADD COLUMN price INT DEFAULT 5")
	v.flipAtEveryRead()
	_, err := v.worker.CopyAlone(t.Context())
	must(t, err)
	v.reset()
	v.verify(looking, reconcile.Equal)
}

func TestARowThatFlipsAtEveryReadIsNoFinding(t *testing.T) {
	v := newSite(t).newVerifier(9, clicksMapping)
	v.copyAll()
	v.change(unlogged("UPDATE clicks SET device = 'A' WHERE id = 1")) // the copy from before the flips is truly outdated
	v.flipAtEveryRead()
	v.verify(repairing, reconcile.Equal, "east/clicks/1 changed device")
	v.verify(looking, reconcile.Equal)
}

func TestChangesBetweenTheScansCostNoReads(t *testing.T) {
	const rows = 3000
	v := newSite(t).newVerifier(rows, strings.Replace(clicksMapping, "}", ", purged_after: 30d}", 1))
	v.east.exec("UPDATE clicks SET created_at = created_at - INTERVAL 60 DAY WHERE id <= 200")
	v.copyAll()
	churn := func(round int) string {
		return fmt.Sprintf(`UPDATE clicks SET device = 'd%[1]d' WHERE id > 1000; UPDATE clicks SET campaign_id = %[1]d, visitor = 'w%[1]d' WHERE id > 2500;
			DELETE FROM clicks WHERE id %% 10 = %[1]d; INSERT INTO clicks SELECT NULL, visitor, NOW(), click_id, 1, 'new' FROM clicks WHERE id > 200 LIMIT 700`, round)
	}
	for round, early := range []func(driver.Span) bool{isOldTable, func(span driver.Span) bool { return span.Lookups }} {
		v.betweenScans(early, churn(round))
		mysql, cassandra := v.mysql, v.cassandra
		verdict := v.verify(looking, reconcile.Equal)
		equal(t, "the rows that MySQL's scans met", mysql.scanned.Load(), verdict.Checked)
		equal(t, "the reads", mysql.reads.Load()+cassandra.reads.Load(), 0)
	}

	v.change(unlogged("UPDATE clicks SET device = 'unseen' WHERE id IN (505, 1505); DELETE FROM clicks WHERE id = 506"))
	v.betweenScans(isOldTable, churn(2)) // which changes row 1505 again
	cassandra := v.cassandra
	v.verify(looking, reconcile.Differs, "east/clicks/1505 changed device", "east/clicks/505 changed device", "east/clicks/506 extra")
	if reads := cassandra.reads.Load(); reads > 100 {
		t.Errorf("3 differences took %d reads of Cassandra", reads)
	}
}

func TestUpdatesThatFillTheSketchCostNoReadForEachRow(t *testing.T) {
	const rows = 28_000
	v := newSite(t).newVerifier(rows, clicksMapping)
	v.east.exec("UPDATE clicks SET created_at = created_at - INTERVAL id MINUTE, click_id = NULL")
	v.copyAll()
	v.change(unlogged("UPDATE clicks SET device = 'unseen' WHERE id = 1; INSERT INTO clicks SELECT -1, visitor, created_at, NULL, 1, 'unseen' FROM clicks WHERE id = 500"))
	v.betweenScans(isOldTable, "UPDATE clicks SET device = 'new' WHERE id > 1")
	cassandra := v.cassandra
	v.verify(looking, reconcile.Differs, "east/clicks/-1 missing", "east/clicks/1 changed device")
	if reads := cassandra.reads.Load(); reads > 100 {
		t.Errorf("%d updates took %d reads of Cassandra", rows, reads)
	}
}

func TestRowsThatLeaveAndReturnDuringTheirScanAreNotSkipped(t *testing.T) {
	v := newSite(t).newVerifier(40, strings.Replace(clicksMapping, "}", `, where: "device != 'bot'"}`, 1))
	v.east.exec("CREATE TABLE spare AS SELECT * FROM clicks WHERE id % 2 = 0")
	v.copyAll()
	for _, leave := range []string{"DELETE FROM clicks", "UPDATE clicks SET device = 'bot'"} {
		v.worker.Parallel = 1
		var once sync.Once
		v.mysql.aroundScan = func(span driver.Span, scan func() driver.ScanPage) {
			if span.Foreign {
				once.Do(func() { v.change(leave + " WHERE id % 2 = 0") })
				defer v.east.ExecContext(t.Context(), "INSERT INTO clicks SELECT * FROM spare ON DUPLICATE KEY UPDATE device = spare.device") //nolint:errcheck // the count below tells
			}
			scan()
		}
		v.verify(looking, reconcile.Equal)
		equal(t, "the rows", v.east.count("SELECT COUNT(*) FROM clicks WHERE device != 'bot'"), 40)
	}
}

func TestVerifyingBesideABusyApplication(t *testing.T) {
	v := newSite(t).newVerifier(500, strings.Replace(clicksMapping, "name: clicks", "name: 'clicks*'", 1))
	// Only these are dropped. One that came and went between two verifications would rule out that of the changes.
	const earlyTables = 5
	newTable := func(number int) string {
		return fmt.Sprintf("CREATE TABLE clicks%d LIKE clicks; INSERT INTO clicks%[1]d VALUES (1, 't%[1]d', NOW(), 'c', 1, 'x')", number)
	}
	for number := range earlyTables {
		v.change(newTable(number))
	}
	v.copyAll()
	var done atomic.Bool
	var application sync.WaitGroup
	defer application.Wait()
	defer done.Store(true)
	application.Go(func() {
		for n := 0; !done.Load(); n++ {
			statements := fmt.Sprintf(`UPDATE clicks SET device = 'd%d' WHERE id <= 20; UPDATE clicks SET visitor = 'w%d' WHERE id = %d;
				DELETE FROM clicks WHERE id > 500 LIMIT 1; INSERT INTO clicks VALUES (NULL, 'v1', NOW(), 'c', 1, 'new'); DO SLEEP(0.02)`, n%2, n%3, 100+n%300)
			if number := n / 150; n%150 == 0 && number < earlyTables {
				statements = fmt.Sprintf("DROP TABLE clicks%d; %s", number, newTable(earlyTables+number))
			}
			if _, err := v.east.ExecContext(t.Context(), statements); err != nil {
				t.Error(err)
				return
			}
		}
	})
	equal(t, "what is unproven", len(v.verify(looking, reconcile.Equal).Unproven), 0)
	v.change(unlogged("UPDATE clicks SET campaign_id = 7 WHERE id IN (30, 50)"))
	v.verify(repairing, reconcile.Equal, "east/clicks/30 changed campaign_id", "east/clicks/50 changed campaign_id")
	v.verify(reconcile.VerifyOptions{Changes: true}, reconcile.Equal)
	done.Store(true)
	application.Wait()
	v.verify(looking, reconcile.Equal)
}

func (v *verifier) hasGap() bool {
	all, err := v.worker.LogProgress(v.T.Context())
	must(v.T, err)
	return len(all["east"].Gaps) > 0
}

// interrupt leaves a verification open.
func (v *verifier) interrupt() {
	ctx, cancel := context.WithCancel(v.T.Context())
	defer cancel()
	v.cassandra.aroundScan = func(_ driver.Span, scan func() driver.ScanPage) { scan(); cancel() }
	if _, err := v.worker.Verify(ctx, looking); err == nil {
		v.T.Fatal("the verification was not interrupted")
	}
	v.reset()
}

func TestOnlyAVerificationThatBeganAfterAGapClosesIt(t *testing.T) {
	v := newSite(t).newVerifier(20, clicksMapping)
	v.copyAll()
	equal(t, "whether a first start is a gap", v.hasGap(), true)
	v.interrupt()
	v.change("UPDATE clicks SET device = 'followed'")
	if earlier := v.verify(looking, reconcile.Equal).Earlier[0]; !earlier.Resumed || earlier.Rechecked > 0 || v.hasGap() {
		t.Fatalf("open gap %t, and it %s", v.hasGap(), earlier)
	}

	v.betweenScans(func(driver.Span) bool { return true }, withGap("UPDATE clicks SET device = 'missed' WHERE id = 1"))
	if verdict := v.verify(looking, reconcile.Equal); !strings.Contains(verdict.String(), "does not cover what has changed in east/clicks") || !v.hasGap() {
		t.Fatalf("open gap %t after %s", v.hasGap(), verdict)
	}
	v.interrupt()
	v.change(withGap("UPDATE clicks SET device = 'missed' WHERE id = 2"))
	if verdict := v.verify(looking, reconcile.Differs, "east/clicks/1 changed device", "east/clicks/2 changed device"); verdict.Earlier[0].Resumed || !v.hasGap() {
		t.Fatalf("open gap %t after %s", v.hasGap(), verdict)
	}
	v.Run("verifier run --repair").Says("2 changed, 2 repaired")
	equal(t, "whether a gap is open", v.hasGap(), false)
}

func TestAGapIsClosedInCassandraAndOnTheWayBack(t *testing.T) {
	v := newSite(t).newVerifier(20, clicksMapping)
	v.copyAll()
	v.verify(looking, reconcile.Equal)
	v.move("cassandra-read --percent 100")
	v.move("cassandra")
	v.Import(v.Ledger.New("v1", time.Now())) // which MySQL never gets
	v.change(withGap("UPDATE clicks SET device = 'missed' WHERE id = 1") + ";" + withGap("DELETE FROM clicks WHERE id = 2"))
	v.Try("verifier run").Exits(1).Says("against the old tables", "0 missing, 1 extra", "1 changed", "next: verifier run --repair")
	equal(t, "whether Cassandra is complete", v.isComplete(), false)
	v.verify(repairing, reconcile.Equal, "east/clicks/1 changed device", "east/clicks/2 extra")
	equal(t, "whether a gap is open, and Cassandra complete", fmt.Sprint(v.hasGap(), v.isComplete()), "false true")

	v.Run("migrator backfill --reverse")
	v.change(withGap("UPDATE clicks SET device = 'missed' WHERE id = 3"))
	v.verify(repairing, reconcile.Equal, "east/clicks/3 changed device")
	v.move("cassandra")
}

func TestCopiesThatWereFoundWrongAreComparedOnTheWayBack(t *testing.T) {
	v := newSite(t).newVerifier(20, clicksMapping)
	v.copyAll()
	v.verify(looking, reconcile.Equal)
	v.move("cassandra")
	v.change(unlogged("UPDATE clicks SET device = 'unseen' WHERE id = 1"))
	v.verify(looking, reconcile.Differs, "east/clicks/1 changed device")
	v.Run("migrator backfill --reverse")
	v.verify(looking, reconcile.Differs, "east/clicks/1 changed device")
	state, err := v.wired.Control.State(t.Context())
	must(t, err)
	equal(t, "whether MySQL and Cassandra are complete", fmt.Sprint(state.MySQL.Complete(), state.Cassandra.Complete()), "true false")
}

func TestADifferenceThatIsFoundDuringTheScanOfTheCopiesStands(t *testing.T) {
	v := newSite(t).newVerifier(20, clicksMapping)
	v.copyAll()
	v.verify(looking, reconcile.Equal)
	v.move("cassandra")
	v.callBetweenScans(func(span driver.Span) bool { return span.Foreign || span.Server == "" }, func() {
		v.change("UPDATE clicks SET device = 'seen' WHERE id = 1;" + unlogged("UPDATE clicks SET device = 'unseen' WHERE id = 1"))
		v.Try("verifier run --changes")
	})
	_, err := v.worker.Verify(t.Context(), looking)
	if err == nil || !strings.Contains(err.Error(), "found to differ while this verification ran") || v.isComplete() {
		t.Fatalf("complete %t after %v", v.isComplete(), err)
	}
}

func (v *verifier) isComplete() bool {
	state, err := v.wired.Control.State(v.T.Context())
	must(v.T, err)
	return state.Cassandra.Complete()
}

func TestVerifyingOnlyTheChanges(t *testing.T) {
	v := newSite(t).newVerifier(200, clicksMapping)
	changes := reconcile.VerifyOptions{Changes: true}
	v.copyAll()
	v.Try("verifier run --changes").Exits(1).Says("only a whole verification", "verifier run --repair")
	v.verify(looking, reconcile.Equal)
	v.change("UPDATE clicks SET campaign_id = 7 WHERE id <= 3; DELETE FROM clicks WHERE id = 4; INSERT INTO clicks VALUES (NULL, 'v1', NOW(), 'c', 1, 'new')")
	mysql, cassandra := v.mysql, v.cassandra
	verdict := v.verify(changes, reconcile.Equal)
	equal(t, "the changes, rows and scanned entries", fmt.Sprint(verdict.Changes.Count, verdict.Checked, mysql.scanned.Load()+cassandra.scanned.Load()), "5 5 0")
	if reads := cassandra.reads.Load(); reads == 0 || reads > 8*3 {
		t.Errorf("8 rows in 3 places took %d reads", reads)
	}
	v.Run("verifier run --changes").Says("equal: the copies", "0 changes since")

	// The follower cannot remove copies whose rows had changed unseen, and nothing tells it of the last change.
	v.change("UPDATE clicks SET device = 'seen' WHERE id IN (5, 6, 7);" + unlogged("UPDATE clicks SET device = 'unseen' WHERE id = 5; DELETE FROM clicks WHERE id = 6"))
	v.verify(changes, reconcile.Differs, "east/clicks/5 changed device", "east/clicks/6 extra")
	v.Run("verifier run --changes --repair").Says("1 extra", "1 changed, 2 repaired", "3 changes since", "next: verifier run")
	equal(t, "whether Cassandra is complete", v.isComplete(), false)
	v.verify(looking, reconcile.Equal)

	v.change(withGap("UPDATE clicks SET device = 'missed' WHERE id = 8"))
	v.Try("verifier run --changes --repair").Exits(1).Says("only a whole verification", "has a gap")
	equal(t, "whether a gap is open", v.hasGap(), true)
}

func TestVerifyingTheChangesFindsACopyThatTheLogDoesNotName(t *testing.T) {
	v := newSite(t).newVerifier(20, clicksMapping)
	v.copyAll()
	v.verify(looking, reconcile.Equal)
	v.change(unlogged("UPDATE clicks SET campaign_id = 7 WHERE id IN (1, 2)") + "; UPDATE clicks SET device = 'seen' WHERE id = 1; DELETE FROM clicks WHERE id = 2")
	v.verify(reconcile.VerifyOptions{Changes: true, Repair: true}, reconcile.Equal, "east/clicks/1 changed campaign_id,device", "east/clicks/2 extra")
	v.verify(looking, reconcile.Equal)
}

func TestVerifyingTheChangesReadsARowOnceHoweverOftenItHasChanged(t *testing.T) {
	const rows, rounds = 20, 100
	v := newSite(t).newVerifier(rows, clicksMapping)
	v.east.exec("ALTER TABLE clicks ADD COLUMN note TEXT; UPDATE clicks SET note = REPEAT('n', 3000)") // so that the log comes in several batches
	v.copyAll()
	v.verify(looking, reconcile.Equal)
	v.change(strings.Repeat("UPDATE clicks SET device = LEFT(MD5(device), 16);", rounds) + "DO 0")
	cassandra := v.cassandra
	verdict := v.verify(reconcile.VerifyOptions{Changes: true}, reconcile.Equal)
	equal(t, "the changes and rows", fmt.Sprint(verdict.Changes.Count, verdict.Checked), fmt.Sprint(rows*rounds, rows))
	if reads := cassandra.reads.Load(); reads > 2*3*rows {
		t.Errorf("%d rows in 3 places took %d reads", rows, reads)
	}
}

func TestAMismatchNamesTheFieldsOfRowsThatLeftOrJoinedALookup(t *testing.T) {
	s := newSite(t)
	s.Config.Migration.ShadowPercent = 100
	v := s.newVerifier(2, clicksMapping)
	v.copyAll()
	v.verify(looking, reconcile.Equal)
	v.move("cassandra-read --percent 0")
	v.change(unlogged("UPDATE clicks SET campaign_id = 7, device = 'left' WHERE id = 1; UPDATE clicks SET campaign_id = 101 WHERE id = 2"))
	tracker := v.StartTracker("a")
	testenv.Await(t, "a mismatch", func() bool {
		ids(t, tracker, rig.List{Index: "campaign_id", Value: "101"})
		return strings.Contains(v.Run("migrator mismatches").Stdout, "campaign_id")
	})
	v.Run("migrator mismatches").Says("changed: campaign_id, device\n", "changed: campaign_id\n")
}

func TestVerifyingEndsWhileOneGapFollowsAnother(t *testing.T) {
	v := newSite(t).newVerifier(20, clicksMapping)
	v.copyAll()
	v.change(unlogged("UPDATE clicks SET device = 'unseen' WHERE id = 1"))
	var done atomic.Bool
	var application sync.WaitGroup
	defer application.Wait()
	defer done.Store(true)
	application.Go(func() {
		for !done.Load() {
			_, _ = v.east.ExecContext(t.Context(), withGap("UPDATE clicks SET device = device WHERE id = 2; DO SLEEP(0.002)"))
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	verdict, err := v.worker.Verify(ctx, repairing)
	must(t, err)
	equal(t, "the rows that were repaired, and the tables that are unproven", fmt.Sprint(verdict.Repaired, len(verdict.Unproven)), "1 1")
}
