package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// oldTable is a table of one span, whose application never stops writing.
type oldTable struct {
	server      string
	rows        []driver.Row
	purgedAfter time.Duration
	appendOnly  bool
	reads       atomic.Int64
	// skipped is how many rows its paging loses after each page.
	skipped, lag atomic.Int64
}

func (o *oldTable) Name() string { return o.server + "/clicks" }

func (o *oldTable) Read(_ context.Context, p driver.Partition, r driver.Range) (driver.Slice, error) {
	o.reads.Add(1)
	return driver.Slice{Rows: slices.DeleteFunc(slices.Clone(o.rows), func(row driver.Row) bool {
		return p != driver.History(row.Key.UserID) || !r.Contains(row.Key)
	})}, nil
}

func (o *oldTable) Split(ctx context.Context, _ int) ([]driver.Span, error) {
	span, err := o.Tail(ctx, nil)
	return []driver.Span{span}, err
}

func (o *oldTable) Scan(_ context.Context, _ driver.Span, cursor []byte) (page driver.ScanPage, _ error) {
	from, _ := strconv.Atoi(string(cursor))
	for i := from; i < min(from+pageRows, len(o.rows)); i++ {
		page.Entries = append(page.Entries, driver.Entry{Partition: driver.History(o.rows[i].Key.UserID), Row: &o.rows[i]})
	}
	if next := from + pageRows + int(o.skipped.Load()); next < len(o.rows) {
		page.Next = []byte(strconv.Itoa(next))
	}
	return page, nil
}

func (o *oldTable) Count(context.Context, driver.Span) (int64, error) {
	return int64(len(o.rows)), nil
}

func (o *oldTable) Holds(_ context.Context, copies []events.Key) (map[events.Key]*driver.Row, error) {
	held := map[events.Key]*driver.Row{}
	for _, key := range copies {
		if i := slices.IndexFunc(o.rows, func(row driver.Row) bool { return row.Key.ID == key.ID }); i >= 0 {
			held[key] = &o.rows[i]
		}
	}
	return held, nil
}

func (o *oldTable) Traits() driver.ForeignTraits {
	return driver.ForeignTraits{PurgedAfter: o.purgedAfter, AppendOnly: o.appendOnly}
}

func (o *oldTable) Mark(ctx context.Context) (driver.Mark, error) {
	return driver.Mark("mark"), periodic.Sleep(ctx, time.Second)
}

func (o *oldTable) ChangedSince(context.Context, driver.Mark) (bool, error) { return true, nil }

func (o *oldTable) Tail(context.Context, driver.Mark) (driver.Span, error) {
	return driver.Span{Server: o.server, Table: "clicks", Foreign: true}, nil
}

func (o *oldTable) ReplicaLag(context.Context) (time.Duration, error) {
	return time.Duration(o.lag.Load()), nil
}

// addOldTable gives the site one more, and starts dual writes.
func (s *site) addOldTable(rows int) *oldTable {
	tables, _ := s.Tables.(driver.FixedTables)
	table := &oldTable{server: fmt.Sprint("server", len(tables))}
	for i := range rows {
		table.rows = append(table.rows, driver.NewForeignRow(new(repotest.Event("u", fmt.Sprint(table.Name(), "/", i), -time.Duration(i)*time.Second, `{}`))))
	}
	s.Tables = append(tables, table)
	s.Stores[composite.Old] = union.Store{OwnStore: s.mysql.file, Tables: s.Tables}
	must(s.t, s.move(phase.At(phase.DualWrite)))
	return table
}

func TestPagingThatSkipsRowsIsNeverEqual(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.addOldTable(pageRows + 5)
		table.skipped.Store(1)
		s.backfill(composite.New)
		for range 2 {
			verdict, err := s.Verify(s.ctx, repair)
			if _, incomplete := errors.AsType[*job.Incomplete](err); !incomplete || verdict.Verdict != reconcile.Unverified ||
				!strings.Contains(err.Error(), "server0/clicks") || !strings.Contains(err.Error(), "met 14 rows, but the server counts 15") {
				t.Fatalf("%+v: %v", verdict, err)
			}
		}
		if err := s.move(phase.At(phase.SomeReads)); !refusedBy(err, phase.GateVerify) {
			t.Errorf("the gate: %v", err)
		}
		table.skipped.Store(0)
		s.verify(repair, reconcile.Equal, "server0/clicks/10 missing in cassandra [history]")
	})
}

func TestAJobYieldsToAReplicaAndSaysSoOnlyWhileItLives(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		table := s.addOldTable(5)
		table.lag.Store(int64(time.Minute))
		s.Limits = reconcile.DefaultLimits
		progress := func() job.Progress {
			time.Sleep(time.Minute)
			jobs, err := reconcile.Unfinished(s.ctx, s.Control, s.state())
			must(t, err)
			return jobs[0]
		}
		mortal := &mortalTable{Table: s.mysql.Table()}
		doomed := *s.Worker
		doomed.Control = control.New(mortal, nil, "operator")
		ctx, kill := context.WithCancel(s.ctx)
		wait := inBackground(func() error {
			_, err := doomed.Backfill(ctx, composite.New, false)
			return err
		})
		if p := progress(); p.Read != 0 || p.Workers != 1 || !strings.Contains(p.Waiting, "the replica of server0/clicks lags by 1m0s") {
			t.Errorf("while the replica lags: %+v", p)
		}
		mortal.dead.Store(true)
		kill()
		_ = wait()
		if p := progress(); p.Workers != 0 || p.Waiting != "" {
			t.Errorf("after the worker has died: %+v", p)
		}
		table.lag.Store(0)
		if counts := s.backfill(composite.New); counts.Written != 5 {
			t.Errorf("once the replica has caught up: %+v", counts)
		}
	})
}

func TestOneFollowerKeepsUpWithManyBusyTables(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		for range 30 {
			s.addOldTable(1).appendOnly = true
		}
		s.backfill(composite.New)
		stop := s.follow()
		time.Sleep(45 * time.Second)
		if names := s.tablesIn(reconcile.Polled); len(names) != 30 {
			t.Errorf("it keeps up only with %v", names)
		}
		stop()
		time.Sleep(time.Minute)
		if names := s.tablesIn(reconcile.CatchingUp); len(names) != 30 {
			t.Errorf("with no follower, only %v are behind", names)
		}
	})
}

// follow runs Follow until stop is called, which returns the totals.
func (s *site) follow() (stop func() reconcile.Followed) {
	ctx, cancel := context.WithCancel(s.ctx)
	var totals reconcile.Followed
	wait := inBackground(func() (err error) {
		totals, err = s.Follow(ctx, func(reconcile.Followed, error) {})
		return err
	})
	return func() reconcile.Followed {
		cancel()
		must(s.t, wait())
		return totals
	}
}

// tablesIn names the tables that are in any of the states.
func (s *site) tablesIn(states ...reconcile.TableState) (names []string) {
	s.t.Helper()
	coverage, err := s.Coverage(s.ctx, s.state())
	must(s.t, err)
	for _, table := range coverage {
		if slices.Contains(states, table.State) {
			names = append(names, table.Table)
		}
	}
	return names
}

// weakStore fails the writes that are too large for it.
type weakStore struct{ *store }

func (w weakStore) Put(ctx context.Context, batch driver.Batch) error {
	if len(batch.Entries) > 300 {
		return repotest.ErrInjected
	}
	return w.store.Put(ctx, batch)
}

func TestAStoreThatFailsUnderWholeWindowsGetsSmallerWrites(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.addOldTable(2000)
		s.Stores[composite.New] = weakStore{s.cassandra}
		if counts := s.backfill(composite.New); counts != (job.Counts{Read: 2000, Written: 2000}) {
			t.Errorf("the totals are %+v", counts)
		}
		held, err := s.cassandra.Read(s.ctx, driver.History("u"), driver.Everything(3000))
		if err != nil || len(held.Rows) != 2000 {
			t.Errorf("it holds %d rows: %v", len(held.Rows), err)
		}
	})
}
