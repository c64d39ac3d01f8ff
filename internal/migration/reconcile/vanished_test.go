package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

const day = 24 * time.Hour

// dailyRow is the row of an old table that is so many days and one hour old.
func dailyRow(days int, attributes string) driver.Row {
	return driver.NewForeignRow(&events.Event{
		ID: fmt.Sprint("server0/clicks/", days), UserID: "u", Time: time.Now().Truncate(day).Add(-time.Duration(days)*day - time.Hour),
		Type: "click", Version: 1, Attributes: events.StoredAttributes(attributes),
	})
}

// copyDailyRows gives the site an old table with one row a day, newest first, and copies it.
func (s *site) copyDailyRows(days int) *oldTable {
	table := s.addOldTable(0)
	for i := range days {
		table.rows = append(table.rows, dailyRow(i, `{"campaign":"c"}`))
	}
	s.backfill(composite.New)
	return table
}

// expectCopies checks a history and a lookup in Cassandra.
func (s *site) expectCopies(want []driver.Row) {
	s.t.Helper()
	for _, partition := range []driver.Partition{driver.History("u"), driver.Lookup("campaign", "c")} {
		got, err := s.cassandra.Read(s.ctx, partition, driver.Everything(10_000))
		if err != nil || !slices.Equal(got.Rows, want) {
			s.t.Fatalf("%v: %v\n got %v\nwant %v", partition, err, got.Rows, want)
		}
	}
}

func (s *site) expectKept(want ...driver.Row) {
	s.t.Helper()
	var got []driver.Row
	must(s.t, s.EachKept(s.ctx, s.state(), func(c vanished.Copy) error {
		got = append(got, c.Row)
		return nil
	}))
	if slices.Reverse(got); !slices.Equal(got, want) {
		s.t.Fatalf("kept:\n got %v\nwant %v", got, want)
	}
}

func TestPurgedRowsAreNoDifferenceAndCostNoReads(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(100)
		all := table.rows
		table.rows, table.purgedAfter = all[:40], 30*day
		s.verify(reconcile.VerifyOptions{Repair: true, Prune: true}, reconcile.Equal)
		s.expectCopies(all)
		if reads := table.reads.Load(); reads > 0 {
			t.Errorf("the table was read %d times", reads)
		}

		// Old rows are still checked, whether or not they were purged.
		must(t, s.cassandra.Delete(s.ctx, schema(s.state()).Place(nil, &all[35])))
		must(t, s.cassandra.Delete(s.ctx, schema(s.state()).Place(nil, &all[70])[1:]))
		verdict, err := s.Verify(s.ctx, repair)
		if err != nil || verdict.Missing != 2 {
			t.Fatalf("%s: %v", verdict, err)
		}
		s.expectCopies(all)

		s.skipGatesTo(phase.Cassandra)
		s.skipGatesTo(phase.AllReads)
		s.backfill(composite.Old)
		s.verify(repair, reconcile.Equal)
		s.verify(repair, reconcile.Equal) // against MySQL again
		s.expectCopies(all)
	})
}

// skipGatesTo moves although the old table seems to keep changing.
func (s *site) skipGatesTo(rung phase.Rung) {
	s.t.Helper()
	_, err := s.Control.Move(s.ctx, control.Request{Move: phase.Move{To: phase.At(rung), Override: []phase.Gate{phase.GateTables}}, Reason: "test"})
	must(s.t, err)
}

func TestAnOutdatedCopyDoesNotPassForPurged(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(50)
		table.purgedAfter = 30 * day
		table.rows[40] = dailyRow(40, `{"campaign":"c","status":"refunded"}`)
		_, err := s.Backfill(s.ctx, composite.New, true) // so Cassandra has both
		must(t, err)
		table.rows[45] = dailyRow(45, `{"campaign":"c","status":"refunded"}`)
		verdict, err := s.Verify(s.ctx, reconcile.VerifyOptions{Repair: true, Found: func(f reconcile.Finding) error {
			if f.Kind != reconcile.Changed || !slices.Equal(f.Fields, []string{"status"}) || !f.Repaired {
				t.Errorf("%+v", f)
			}
			return nil
		}})
		if err != nil || verdict.Changed != 2 {
			t.Fatalf("%s: %v", verdict, err)
		}
		s.expectCopies(table.rows)
		s.expectKept()
	})
}

func TestDeletedRowsAreKeptAndALatePurgedAfterShowsThePurgedOnes(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(35)
		all := table.rows
		fraud := all[25]
		table.rows = slices.Concat(all[:25], all[26:30])
		verdict, err := s.Verify(s.ctx, repair)
		if want := []reconcile.Purge{{Table: "server0/clicks", Rows: 5, Days: 30}}; err != nil || verdict.Verdict != reconcile.Equal || verdict.Deleted != 6 || !slices.Equal(verdict.Purges, want) {
			t.Fatalf("%+v: %v", verdict, err)
		}
		s.expectCopies(table.rows)
		s.expectKept(slices.Concat(all[25:26], all[30:])...)
		expectAdvice := func(purges int, repairIsDue bool) {
			t.Helper()
			if undeclared, due, err := s.PurgeAdvice(s.ctx, s.state()); err != nil || len(undeclared) != purges || due != repairIsDue {
				t.Fatalf("%v, %t, %v", undeclared, due, err)
			}
		}
		expectAdvice(1, false)

		time.Sleep(10 * day) // the fraud is now older than 30 days too
		table.purgedAfter = 30 * day
		expectAdvice(0, true)
		s.verify(repair, reconcile.Equal)
		expectAdvice(0, false)
		s.expectCopies(slices.Concat(all[:25], all[26:]))
		s.expectKept(fraud)

		table.rows = all[:30]
		s.verify(repair, reconcile.Equal, "server0/clicks/25 missing in cassandra [campaign=c history]")
		s.expectKept()
	})
}

func TestAReusedKeyDestroysNoCopy(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(3)
		truncated := table.rows[2]
		table.rows[2].Key.Time += time.Minute.Microseconds()
		s.verify(repair, reconcile.Equal, "server0/clicks/2 changed in cassandra [campaign=c history]")
		s.expectCopies(table.rows)
		s.expectKept(truncated)
	})
}

// fullTable takes no more cells.
type fullTable struct{ driver.Table }

func (fullTable) Set(context.Context, driver.Address, []driver.Cell, time.Duration) error {
	return repotest.ErrInjected
}

func TestACopyIsNotRemovedUntilItIsKept(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(3)
		all := table.rows
		table.rows = all[1:]
		failing := *s.Worker
		failing.Kept.Table = fullTable{s.Kept.Table}
		if _, err := failing.Verify(s.ctx, repair); err == nil {
			t.Fatal("the repair succeeded")
		}
		s.expectCopies(all)
		s.verify(repair, reconcile.Equal, "server0/clicks/0 extra in cassandra [campaign=c history]")
		s.expectKept(all[0])
	})
}

func TestKeptCopiesExpire(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.Schema = func(state phase.State) driver.Schema {
			return driver.Schema{Indexes: schema(state).Indexes, Retention: 10 * day}
		}
		table := s.copyDailyRows(6)
		all := table.rows
		table.rows = all[1:5]
		_, err := s.Verify(s.ctx, repair)
		must(t, err)
		time.Sleep(6 * day)
		s.Schema = schema // so that only the store can have dropped it
		s.expectKept(all[0])
	})
}

func TestReadsWithHistoryAddOnlyThePurgedCopies(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(50)
		want := slices.Delete(slices.Clone(table.rows), 5, 6)
		want[40] = dailyRow(41, `{"campaign":"c","status":"refunded"}`)
		table.rows, table.purgedAfter = slices.Concat(want[:29], want[33:42]), 30*day
		both := s.Vanished().WithHistory(s.Stores[composite.Old], s.cassandra)
		for _, limit := range []int{1, 3, 100} {
			var got []driver.Row
			must(t, driver.EachRow(s.ctx, both, driver.History("u"), driver.Everything(limit), func(row *driver.Row) bool {
				got = append(got, *row)
				return true
			}))
			if !slices.Equal(got, want) {
				t.Errorf("%d at a time:\n got %v\nwant %v", limit, got, want)
			}
		}
	})
}

// lateStore answers only once the caller's time has run out.
type lateStore struct{ driver.ReadWriter }

func (s lateStore) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	slice, err := s.ReadWriter.Read(ctx, partition, r)
	<-ctx.Done()
	return slice, err
}

func TestAReadWithHistoryReportsATimeoutBetweenItsSteps(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(50)
		table.rows, table.purgedAfter = nil, 30*day
		ctx, cancel := context.WithTimeout(s.ctx, time.Minute)
		defer cancel()
		both := s.Vanished().WithHistory(s.Stores[composite.Old], lateStore{s.cassandra})
		if _, err := both.Read(ctx, driver.History("u"), driver.Everything(3)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the read gave %v", err)
		}
	})
}

func TestACorrectionOfAPurgedRowHidesItsCopy(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(35)
		correction := table.rows[34].Event()
		correction.Version, correction.Time = 2, correction.Time.Add(time.Minute)
		table.rows, table.purgedAfter = table.rows[:30], 30*day
		for _, store := range s.Stores { // as a tracker does that finds no earlier version in MySQL
			must(t, store.Put(s.ctx, schema(s.state()).Batch([]driver.Row{driver.NewRow(&correction)})))
		}
		s.verify(repair, reconcile.Equal, "server0/clicks/34 stale in cassandra [history]")
		s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
	})
}

// lostHistory is a store whose lookups hold whole rows, as Cassandra's do. It lacks one history entry until that is written.
type lostHistory struct {
	*store
	lost atomic.Pointer[events.Key]
}

func (l *lostHistory) lacks(in driver.Partition, key events.Key) bool {
	lost := l.lost.Load()
	return lost != nil && in.IsHistory() && key == *lost
}

func (l *lostHistory) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	slice, err := l.store.Read(ctx, partition, r)
	slice.Rows = slices.DeleteFunc(slice.Rows, func(row driver.Row) bool { return l.lacks(partition, row.Key) })
	return slice, err
}

func (l *lostHistory) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	page, err := l.store.Scan(ctx, span, cursor)
	page.Entries = slices.DeleteFunc(page.Entries, func(e driver.Entry) bool { return l.lacks(e.Partition, e.Key) })
	return page, err
}

func (l *lostHistory) Put(ctx context.Context, batch driver.Batch) error {
	if slices.ContainsFunc(batch.Entries, func(e driver.Entry) bool { return l.lacks(e.Partition, e.Key) }) {
		l.lost.Store(nil)
	}
	return l.store.Put(ctx, batch)
}

func TestAPurgedRowIsRestoredFromItsLookups(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(35)
		all := table.rows
		table.rows, table.purgedAfter = all[:30], 30*day
		cassandra := &lostHistory{store: s.cassandra}
		cassandra.lost.Store(&all[33].Key)
		s.Stores[composite.New] = cassandra
		s.verify(repair, reconcile.Equal, "server0/clicks/33 missing in cassandra [history]")
		s.expectCopies(all)
		s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
	})
}

func TestACopyOfNoKnownTableIsNotTakenForDeleted(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.copyDailyRows(3)
		stranger := dailyRow(5, `{"campaign":"c"}`) // as `migrator copy` leaves it, with another config
		stranger.Key.ID = "stranger"
		must(t, s.cassandra.Put(s.ctx, schema(s.state()).Batch([]driver.Row{stranger})))
		s.verify(repair, reconcile.Differs, "stranger extra in cassandra [campaign=c history]")
		s.expectCopies(append(table.rows, stranger))
	})
}

// retypedTable has an id column, and a mapping that gives all its rows the type "view".
type retypedTable struct{ *oldTable }

func (retypedTable) Traits() driver.ForeignTraits {
	return driver.ForeignTraits{PurgedAfter: 30 * day, IDColumn: true, Type: "view"}
}

func TestANewTypeValueHidesNoPurgedRow(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.addOldTable(0)
		present, purged := dailyRow(1, `{"campaign":"c"}`), dailyRow(40, `{"campaign":"c"}`)
		present.Key.ID, purged.Key.ID = "1", "40"
		table.rows = []driver.Row{present, purged}
		s.backfill(composite.New)
		event := present.Event()
		event.Type = "view"
		table.rows = []driver.Row{driver.NewForeignRow(&event)}
		s.Tables = driver.FixedTables{retypedTable{table}}
		s.verify(repair, reconcile.Equal, "1 changed in cassandra [campaign=c history]")
		s.expectCopies(append(table.rows, purged))
	})
}

func TestReadsWithHistoryNeedNoCassandraBeforeTheBackfill(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.addOldTable(3).purgedAfter = 30 * day
		slice, err := s.Vanished().WithHistory(s.Stores[composite.Old], downStore{}).Read(s.ctx, driver.History("u"), driver.Everything(10))
		if err != nil || len(slice.Rows) != 3 {
			t.Fatalf("%v: %v", slice, err)
		}
	})
}

type downStore struct{ driver.ReadWriter }

func (downStore) Read(context.Context, driver.Partition, driver.Range) (driver.Slice, error) {
	return driver.Slice{}, repotest.ErrInjected
}

// countingTables counts how often a table is asked for by name, which makes the next listing of a real server look for it.
type countingTables struct {
	driver.ForeignTables
	named int
}

func (c *countingTables) Named(name string) (driver.ForeignTable, bool) {
	c.named++
	return c.ForeignTables.Named(name)
}

func TestTablesThatAreGoneOrNeverWereCostNothingLasting(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		loads := 0
		known := func(context.Context) ([]string, error) {
			loads++
			return []string{"server0/dropped"}, nil
		}
		askForAMinute := func(tables *vanished.Tables) {
			for range 60 {
				_, err := tables.Horizon(s.ctx)
				must(t, err)
				time.Sleep(time.Second)
			}
		}
		askForAMinute(&vanished.Tables{Known: known, Control: s.Control.Table()})
		if loads != 1 {
			t.Errorf("with no mapping, the control table was read %d times", loads)
		}
		mapped := &countingTables{ForeignTables: driver.FixedTables{}}
		askForAMinute(&vanished.Tables{Mapped: mapped, Known: known, Control: s.Control.Table()})
		if mapped.named != 1 {
			t.Errorf("the dropped table was asked for %d times", mapped.named)
		}
	})
}
