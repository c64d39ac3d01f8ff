package reconcile_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// scriptedLog is a log whose offset counts the batches that a test has added.
type scriptedLog struct {
	driver.ChangeLog
	mu           sync.Mutex
	batches      []driver.LogBatch
	failure      error
	unfollowable map[string]string
}

func (l *scriptedLog) edit(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *scriptedLog) add(batch driver.LogBatch) {
	l.edit(func() { l.batches = append(l.batches, batch) })
}

func (l *scriptedLog) fail(err error) { l.edit(func() { l.failure = err }) }

func (l *scriptedLog) Server() string { return "east" }

func (l *scriptedLog) End(context.Context) (end driver.LogOffset, err error) {
	l.edit(func() { end, err = driver.LogOffset(fmt.Sprintf("%04d", len(l.batches))), l.failure })
	return end, err
}

func (l *scriptedLog) Start(ctx context.Context) (driver.LogPosition, error) {
	end, err := l.End(ctx)
	if err != nil {
		return driver.LogPosition{}, err
	}
	return driver.LogPosition{Offset: end}, nil
}

func (l *scriptedLog) Reached(at, target driver.LogOffset) bool { return at >= target }

func (l *scriptedLog) Open(_ context.Context, from driver.LogPosition) (driver.LogReader, error) {
	next, err := strconv.Atoi(string(from.Offset))
	return &scriptedReader{l, next}, err
}

type scriptedReader struct {
	*scriptedLog
	next int
}

func (r *scriptedReader) Close() error { return nil }

func (r *scriptedReader) Next(ctx context.Context) (batch driver.LogBatch, err error) {
	if err := periodic.Sleep(ctx, 500*time.Millisecond); err != nil {
		return batch, err
	}
	r.edit(func() {
		if r.next < len(r.batches) {
			batch = r.batches[r.next]
			r.next++
		}
		if r.next == len(r.batches) {
			batch.CaughtUp = time.Now()
		}
		batch.Next.Offset, batch.Unfollowable, err = driver.LogOffset(fmt.Sprintf("%04d", r.next)), r.unfollowable, r.failure
	})
	return batch, err
}

// markedTable tells its changes by its marks, and counts how often it is asked about those.
type markedTable struct {
	oldTable
	version, asked atomic.Int64
}

func (m *markedTable) Mark(context.Context) (driver.Mark, error) {
	m.asked.Add(1)
	return fmt.Append(nil, m.version.Load()), nil
}

func (m *markedTable) ChangedSince(ctx context.Context, mark driver.Mark) (bool, error) {
	now, err := m.Mark(ctx)
	return string(now) != string(mark), err
}

// loggedSite is a verified site with one old table, whose server has a log.
type loggedSite struct {
	*site
	table *markedTable
	log   *scriptedLog
}

func onLoggedSite(t *testing.T, test func(*testing.T, loggedSite)) {
	t.Parallel()
	onSite(t, func(t *testing.T, base *site) {
		s := loggedSite{base, &markedTable{oldTable: oldTable{server: "east"}}, &scriptedLog{}}
		for i := range 3 {
			s.table.rows = append(s.table.rows, click(i, "paid"))
		}
		s.Tables = driver.FixedTables{s.table}
		s.Stores[composite.Old] = union.Store{OwnStore: s.mysql.file, Tables: s.Tables}
		s.Logs = []feed.Source{{ChangeLog: s.log, Barrier: func(context.Context) error { return nil }}}
		must(t, s.move(phase.At(phase.DualWrite)))
		s.backfill(composite.New)
		s.verify(repair, reconcile.Equal)
		test(t, s)
	})
}

func click(i int, status string) driver.Row {
	return driver.NewForeignRow(new(repotest.Event("u", fmt.Sprint("east/clicks/", i), -time.Duration(i)*time.Second, `{"click":%q}`, status)))
}

// rewrite changes a row without logging that.
func (s loggedSite) rewrite(i int, status string) driver.RowChange {
	before := s.table.rows[i]
	after := click(i, status)
	after.Key.Time = before.Key.Time
	s.table.rows = append(append(s.table.rows[:i:i], after), s.table.rows[i+1:]...) // others still read the former slice
	s.table.version.Add(1)
	return driver.RowChange{Table: "east/clicks", Before: &before, After: &after}
}

func (s loggedSite) update(i int, status string) {
	s.log.add(driver.LogBatch{Changes: []driver.RowChange{s.rewrite(i, status)}})
}

// expectState checks the table's state, and what its blocker says.
func (s loggedSite) expectState(want reconcile.TableState, says ...string) {
	s.t.Helper()
	coverage, err := s.Coverage(s.ctx, s.state())
	must(s.t, err)
	blockers := fmt.Sprint(coverage.Blockers())
	if coverage[0].State != want || (len(says) == 0) != (blockers == "[]") {
		s.t.Fatalf("the coverage is %+v, want %s", coverage, want)
	}
	for _, text := range says {
		if !strings.Contains(blockers, text) {
			s.t.Errorf("%s lacks %q", blockers, text)
		}
	}
}

func (s loggedSite) expectCopies() {
	s.t.Helper()
	held, err := s.cassandra.Read(s.ctx, driver.History("u"), driver.Everything(10))
	if err != nil || fmt.Sprint(held.Rows) != fmt.Sprint(s.table.rows) {
		s.t.Errorf("Cassandra has %v, %v; want %v", held.Rows, err, s.table.rows)
	}
}

func TestACoveredTableIsNotAskedAndAFollowerThatCatchesUpOpensTheGate(t *testing.T) {
	onLoggedSite(t, func(t *testing.T, s loggedSite) {
		time.Sleep(time.Minute)
		s.expectState(reconcile.Unchanged)
		s.update(0, "refunded")
		s.expectState(reconcile.CatchingUp, "east/clicks changed", "no follower of east is keeping up", "migrator backfill --follow")

		stop := s.follow()
		time.Sleep(5 * time.Second)
		asked := s.table.asked.Load()
		s.expectState(reconcile.Covered)
		if s.table.asked.Load() != asked {
			t.Error("a covered table was asked for a mark")
		}
		s.expectCopies()
		if totals := stop(); totals.Changes != 1 {
			t.Errorf("the totals are %+v", totals)
		}
	})
}

func TestEachCauseOfAnUncoveredTableIsNamedWithWhatEndsIt(t *testing.T) {
	for name, test := range map[string]struct {
		cause func(*scriptedLog)
		says  []string
	}{
		"gap": {
			func(l *scriptedLog) {
				l.batches = append(l.batches, driver.LogBatch{Events: []driver.TableEvent{{Reason: "the log was purged"}}})
			},
			[]string{"may have missed changes: the log was purged verifier run --repair"},
		},
		"unavailable": {
			func(l *scriptedLog) { l.failure = &driver.LogUnavailable{Reason: "no right", Fix: "GRANT IT"} },
			[]string{"unavailable: no right", "GRANT IT", "append_only"},
		},
		"failing": {
			func(l *scriptedLog) { l.failure = repotest.ErrInjected },
			[]string{"is failing: " + repotest.ErrInjected.Error()},
		},
		"unfollowable": {
			func(l *scriptedLog) { l.unfollowable = map[string]string{"east/clicks": "a foreign key cascades"} },
			[]string{"omits changes: a foreign key cascades"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onLoggedSite(t, func(_ *testing.T, s loggedSite) {
				defer s.follow()()
				s.log.edit(func() { test.cause(s.log) })
				time.Sleep(20 * time.Second)
				s.expectState(reconcile.Unchanged)
				s.rewrite(0, "refunded")
				s.backfill(composite.New)
				s.expectState(reconcile.Uncovered, test.says...)

				s.log.edit(func() { s.log.failure, s.log.unfollowable = nil, nil })
				time.Sleep(10 * time.Second)
				_, err := s.Verify(s.ctx, repair)
				must(s.t, err)
				s.update(1, "refunded")
				time.Sleep(5 * time.Second)
				s.expectState(reconcile.Covered)
				s.expectCopies()
			})
		})
	}
}

func TestATableIsNotUnchangedOnceOlderChangesAreAppliedOverItsVerdict(t *testing.T) {
	onLoggedSite(t, func(t *testing.T, s loggedSite) {
		s.log.fail(&driver.LogUnavailable{Reason: "binlog_format is STATEMENT"})
		s.update(0, "shipped")
		s.rewrite(0, "refunded")
		s.log.add(driver.LogBatch{Events: []driver.TableEvent{{Reason: "a statement was logged"}}})
		_, err := s.Verify(s.ctx, repair)
		must(t, err)
		s.expectState(reconcile.Unchanged)

		s.log.fail(nil)
		must(t, s.AwaitFollowers(s.ctx)) // which puts the shipped row back
		s.expectState(reconcile.Uncovered, "a statement was logged verifier run --repair")
		_, err = s.Verify(s.ctx, repair)
		must(t, err)
		s.expectCopies()
		time.Sleep(time.Minute)
		s.expectState(reconcile.Unchanged)
	})
}

func TestARewrittenTableIsCopiedAloneInEveryPhase(t *testing.T) {
	for name, rungs := range map[string][]phase.Rung{"dual-write": nil, "cassandra": {phase.Cassandra}, "way back": {phase.Cassandra, phase.AllReads}} {
		t.Run(name, func(t *testing.T) {
			onLoggedSite(t, func(t *testing.T, s loggedSite) {
				for _, rung := range rungs {
					must(t, s.move(phase.At(rung)))
				}
				alter := func(status string) {
					for i := range s.table.rows {
						s.rewrite(i, status)
					}
					s.log.add(driver.LogBatch{Events: []driver.TableEvent{{Kind: driver.Rewritten, Table: "east/clicks", Reason: status}}})
					must(t, s.AwaitFollowers(s.ctx))
				}
				alter("first")
				s.expectState(reconcile.CatchingUp, "copied and checked again: first migrator backfill")

				// The job must leave open a gap that comes after it has copied the rows.
				var again sync.Once
				s.Report = func(progress job.Progress) {
					if progress.SpansDone == progress.Spans {
						again.Do(func() { alter("second") })
					}
				}
				_, err := s.CopyAlone(s.ctx)
				must(t, err)
				s.expectState(reconcile.CatchingUp, "again: second")

				defer s.follow()()
				time.Sleep(10 * time.Second)
				s.expectState(reconcile.Covered)
				s.expectCopies()
			})
		})
	}
}

func TestANewTableIsCoveredOnlyIfItsRowsComeThroughTheLog(t *testing.T) {
	onLoggedSite(t, func(t *testing.T, s loggedSite) {
		tables := &catalog{tables: driver.FixedTables{s.table}}
		s.Tables = tables
		s.Stores[composite.Old] = union.Store{OwnStore: s.mysql.file, Tables: tables}
		defer s.follow()()
		time.Sleep(5 * time.Second)
		logged := tables.create("east/logged", 1)
		tables.create("east/ignored", 1)
		s.log.add(driver.LogBatch{Changes: []driver.RowChange{{Table: logged.Name(), After: &logged.rows[0]}}})
		if got := fmt.Sprint(s.tablesIn(reconcile.Uncovered, reconcile.CatchingUp)); got != "[east/ignored/clicks]" {
			t.Errorf("uncovered are %s", got)
		}
	})
}

func TestAChangeIsPendingOnlyWhileItCanStillArrive(t *testing.T) {
	onLoggedSite(t, func(t *testing.T, s loggedSite) {
		s.update(0, "refunded")
		time.Sleep(time.Minute)
		since := time.Now()
		expect := func(when string, want bool) {
			t.Helper()
			isPending, err := s.Pending(s.ctx, since)
			if err != nil || isPending(&s.table.rows[0]) != want {
				t.Errorf("%s: not %v: %v", when, want, err)
			}
		}
		expect("with no follower running", true)
		defer s.follow()()
		time.Sleep(5 * time.Second)
		expect("once it has caught up", false)
		s.log.fail(&driver.LogUnavailable{})
		time.Sleep(5 * time.Second)
		since = time.Now()
		expect("without the log", false)
	})
}

// nosyTable has something happen before each swap.
type nosyTable struct {
	driver.Table
	before func()
}

func (n nosyTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	n.before()
	return n.Table.Swap(ctx, at, field, old, next, ttl)
}

func TestRetiringWaitsForQuietAndMissesNoChange(t *testing.T) {
	onLoggedSite(t, func(t *testing.T, s loggedSite) {
		must(t, s.move(phase.At(phase.Cassandra)))
		meanwhile := func() {}
		guard := reconcile.TableGuard{Worker: s.Worker, Unmapped: func(context.Context) ([]string, error) { meanwhile(); return nil, nil }}
		successor := &nosyTable{s.cassandra.Table(), func() {}}
		s.Control = control.New(s.mysql.Table(), successor, "operator")
		expect := func(text string, retired bool) {
			t.Helper()
			if err := guard.Retire(s.ctx, time.Minute, control.Change{}); !strings.Contains(fmt.Sprint(err), text) || s.state().Retired != retired {
				t.Fatalf("want %q and retired %v: %v", text, retired, err)
			}
			time.Sleep(2 * time.Minute)
		}
		s.update(0, "refunded")
		expect("a change to a table on east was followed", false)
		s.expectCopies()

		meanwhile = func() { s.update(1, "refunded") }
		expect("east/clicks changed just now", false)
		meanwhile = func() {}
		expect("a change to a table on east was followed", false)

		successor.before = func() {
			if state, _ := control.New(s.mysql.Table(), nil, "").State(s.ctx); state.Retired {
				s.update(2, "refunded")
			}
		}
		expect("MySQL is retired, but east/clicks changed meanwhile", true)
	})
}
