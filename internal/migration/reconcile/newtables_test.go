package reconcile_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// catalog is tables that come and go.
type catalog struct {
	mu     sync.Mutex
	tables driver.FixedTables
}

func (c *catalog) List(ctx context.Context) ([]driver.ForeignTable, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tables.List(ctx)
}

func (c *catalog) Candidates(ctx context.Context) ([]driver.ForeignTable, error) { return c.List(ctx) }

func (c *catalog) Named(name string) (driver.ForeignTable, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tables.Named(name)
}

// quietTable changes only if a test says so.
type quietTable struct {
	oldTable
	changed bool
}

func (q *quietTable) ChangedSince(context.Context, driver.Mark) (bool, error) { return q.changed, nil }

func (c *catalog) create(server string, rows int) *quietTable {
	return c.add(&quietTable{oldTable: oldTable{server: server}}, rows)
}

func (c *catalog) createAppendOnly(server string, rows int) *quietTable {
	return c.add(&quietTable{oldTable: oldTable{server: server, appendOnly: true}}, rows)
}

func (c *catalog) add(table *quietTable, rows int) *quietTable {
	for i := range rows {
		table.rows = append(table.rows, driver.NewForeignRow(new(repotest.Event("u", fmt.Sprint(table.Name(), "/", i), -time.Duration(i)*time.Second, `{}`))))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tables = append(c.tables, table)
	return table
}

func (c *catalog) drop(table driver.ForeignTable) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tables = slices.DeleteFunc(c.tables, func(other driver.ForeignTable) bool { return other == table })
}

// migrateCatalog copies and verifies a first table.
func (s *site) migrateCatalog() *catalog {
	c := &catalog{}
	c.create("first", 3)
	s.Tables = c
	s.Stores[composite.Old] = union.Store{OwnStore: s.mysql.file, Tables: c}
	must(s.t, s.move(phase.At(phase.DualWrite)))
	s.backfill(composite.New)
	s.verify(repair, reconcile.Equal)
	return c
}

func (s *site) expectTables(uncopied, unverified []string) {
	s.t.Helper()
	if got := s.tablesIn(reconcile.CatchingUp); !slices.Equal(got, uncopied) {
		s.t.Errorf("uncopied are %v, want %v", got, uncopied)
	}
	if got := s.tablesIn(reconcile.CatchingUp, reconcile.Uncovered); !slices.Equal(got, unverified) {
		s.t.Errorf("unverified are %v, want %v", got, unverified)
	}
}

// forgetful acknowledges the writes of one row, and drops them.
type forgetful struct {
	driver.Store
	id string
}

func (f forgetful) Put(ctx context.Context, batch driver.Batch) error {
	batch.Entries = slices.DeleteFunc(slices.Clone(batch.Entries), func(e driver.Entry) bool { return e.Key.ID == f.id })
	return f.Store.Put(ctx, batch)
}

func TestANewTableCountsOnlyOnceItIsCopiedWholeAndIfItIsUnchanged(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		c := s.migrateCatalog()
		c.create("empty", 0)
		c.create("good", 25)
		c.create("lossy", 2)
		busy, skipping := c.create("busy", 1), c.create("skipping", pageRows+5)
		skipping.skipped.Store(1)
		s.Stores[composite.New] = forgetful{s.cassandra, "lossy/clicks/1"}
		all := []string{"busy/clicks", "good/clicks", "lossy/clicks", "skipping/clicks"}
		s.expectTables(all, all)

		_, err := s.CopyAlone(s.ctx)
		if text := fmt.Sprint(err); !strings.Contains(text, `"lossy/clicks/1"`) || !strings.Contains(text, "met 14 rows, but the server counts 15") {
			t.Errorf("the error is %v", err)
		}
		s.expectTables(all, all)

		skipping.skipped.Store(0)
		s.Stores[composite.New] = s.cassandra
		busy.changed = true
		if copied, err := s.CopyAlone(s.ctx); err != nil || copied.Written != 25+2+1+pageRows+5 || len(copied.Tables) != 5 {
			t.Errorf("copied %+v: %v", copied, err)
		}
		s.expectTables(nil, []string{"busy/clicks"})
	})
}

func TestATableThatGoesDuringItsCopyIsNewWhenItComesBack(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		c := s.migrateCatalog()
		table := c.create("fickle", 25)
		s.Report = func(job.Progress) { c.drop(table) }
		s.backfill(composite.New)
		if gone, err := s.GoneTables(s.ctx); err != nil || !slices.Equal(gone, []string{"fickle/clicks"}) {
			t.Errorf("gone are %v: %v", gone, err)
		}
		s.expectTables(nil, nil)
		c.create("fickle", 25)
		s.expectTables([]string{"fickle/clicks"}, []string{"fickle/clicks"})
	})
}

func TestANewTableCountsAsUnfollowed(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		expect := func(when string, want ...string) {
			t.Helper()
			if names := s.tablesIn(reconcile.CatchingUp, reconcile.Uncovered); !slices.Equal(names, want) {
				t.Errorf("%s: %v", when, names)
			}
		}
		c := s.migrateCatalog()
		c.create("empty", 0)
		c.create("early", 1)
		expect("with no follower", "early/clicks")

		stop := s.follow()
		time.Sleep(time.Minute)
		expect("with one")
		c.createAppendOnly("small", 1)
		c.createAppendOnly("large", 3*pageRows)
		expect("before it has seen them", "large/clicks")
		time.Sleep(time.Minute)
		expect("afterwards")
		s.expectTables(nil, nil)
		stop()
	})
}

func TestAVerificationIsNotResumedPastANewTableWithRows(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		c := s.migrateCatalog()
		s.interrupt()
		c.create("empty", 0)
		if verdict := s.verify(reconcile.VerifyOptions{}, reconcile.Equal); !verdict.Earlier[0].Resumed {
			t.Errorf("an empty table cost a new scan: %+v", verdict)
		}
		s.interrupt()
		c.create("late", 2)
		s.expectAfresh(s.expectMissing(2), "late/clicks has appeared since")
	})
}

// An override of the gate passes all its reasons, so none may hide another.
func TestAnUnmappedTableDoesNotHideAChangedOne(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		c := s.migrateCatalog()
		must(t, s.move(phase.At(phase.Cassandra)))
		c.tables[0].(*quietTable).changed = true
		guard := reconcile.TableGuard{Worker: s.Worker, Unmapped: func(context.Context) ([]string, error) { return []string{"first/orders"}, nil }}
		facts, err := guard.Facts(s.ctx)
		must(t, err)
		for _, refusal := range []any{facts.Blockers(phase.Cassandra), guard.RequireRetirable(s.ctx, s.state(), 0)} {
			if text := fmt.Sprint(refusal); !strings.Contains(text, "first/orders") || !strings.Contains(text, "first/clicks") {
				t.Errorf("the refusal is %s", text)
			}
		}
	})
}
