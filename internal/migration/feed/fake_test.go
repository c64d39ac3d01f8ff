package feed

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
)

var must = testenv.Must

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// fakeLog is a log whose offsets count its transactions. Each batch holds one.
type fakeLog struct {
	driver.ChangeLog
	mu sync.Mutex
	// logged holds each transaction with the definitions that follow it. Those before first are purged.
	logged       []driver.LogBatch
	first        int
	visible      int // how many a barrier has waited for
	definitions  string
	unfollowable map[string]string
	// failure is what every call fails with, and openFailure what only Open does.
	failure, openFailure error
}

func (l *fakeLog) with(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *fakeLog) add(batch driver.LogBatch) {
	l.with(func() {
		batch.Next = driver.LogPosition{Offset: offset(len(l.logged) + 1), Tables: []byte(l.definitions)}
		l.logged = append(l.logged, batch)
	})
}

// commit logs a change for each name, which stands in its Table.
func (l *fakeLog) commit(names ...string) {
	for _, name := range names {
		l.add(driver.LogBatch{Changes: []driver.RowChange{{Table: name}}})
	}
}

func (l *fakeLog) event(kind driver.TableEventKind, table string) {
	l.add(driver.LogBatch{Events: []driver.TableEvent{{Kind: kind, Table: table}}})
}

func (l *fakeLog) alter(definitions string) {
	l.with(func() { l.definitions = definitions })
	l.add(driver.LogBatch{})
}

func offset(n int) driver.LogOffset { return driver.LogOffset(strconv.Itoa(n)) }

func number(at driver.LogOffset) int {
	n, _ := strconv.Atoi(string(at))
	return n
}

func (l *fakeLog) Server() string { return "east" }

func (l *fakeLog) end() driver.LogPosition {
	return driver.LogPosition{Offset: offset(len(l.logged)), Tables: []byte(l.definitions)}
}

func (l *fakeLog) Start(context.Context) (start driver.LogPosition, err error) {
	l.with(func() { start, err = l.end(), l.failure })
	return start, err
}

func (l *fakeLog) End(ctx context.Context) (driver.LogOffset, error) {
	end, err := l.Start(ctx)
	return end.Offset, err
}

func (l *fakeLog) Reached(at, target driver.LogOffset) bool { return number(at) >= number(target) }

func (l *fakeLog) Open(_ context.Context, from driver.LogPosition) (_ driver.LogReader, err error) {
	l.with(func() {
		err = errors.Join(l.failure, l.openFailure)
		if n := number(from.Offset); n > 0 && n <= len(l.logged) && string(l.logged[n-1].Next.Tables) != string(from.Tables) {
			err = fmt.Errorf("the definitions %q are not those of offset %d", from.Tables, n)
		}
	})
	return &fakeReader{l, from}, err
}

type fakeReader struct {
	*fakeLog
	at driver.LogPosition
}

func (r *fakeReader) Close() error { return nil }

func (r *fakeReader) Next(ctx context.Context) (batch driver.LogBatch, err error) {
	r.with(func() {
		switch n := number(r.at.Offset); {
		case n < r.first || n > len(r.logged):
			batch = driver.LogBatch{Events: []driver.TableEvent{{Kind: driver.Gap, Reason: "purged"}}, Next: r.end()}
		case n < len(r.logged):
			batch = r.logged[n]
		default:
			batch = driver.LogBatch{Next: r.at, CaughtUp: time.Now()}
		}
		r.at, batch.Unfollowable, err = batch.Next, r.unfollowable, r.failure
	})
	return batch, errors.Join(err, ctx.Err())
}

// bench is a log, a table for the progress, and a consumer that records what it is given. Its time is simulated.
type bench struct {
	*testing.T
	log     *fakeLog
	table   driver.Table
	applied []applied // guarded by the log's lock
}

type applied struct {
	name string
	asOf time.Time
}

func simulate(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		store, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
		must(t, err)
		t.Cleanup(func() { _ = store.Close() })
		test(&bench{T: t, log: &fakeLog{definitions: "v1"}, table: store.Table()})
	})
}

// follower returns one process's follower. If step is not nil, it is called before and after each of its effects.
func (b *bench) follower(step func(name string) error) Follower {
	around := func(name string, do func() error) error {
		if step == nil {
			return do()
		}
		if err := step("before " + name); err != nil {
			return err
		}
		if err := do(); err != nil {
			return err
		}
		return step("after " + name)
	}
	barrier := func(context.Context) error {
		return around("barrier", func() error { b.log.with(func() { b.log.visible = len(b.log.logged) }); return nil })
	}
	return Follower{
		Source: Source{b.log, barrier}, Consumer: "test", Table: steppedTable{b.table, around},
		Wanted: func(context.Context) (bool, error) { return true, nil },
		Apply: func(_ context.Context, _ Progress, batch *Batch) error {
			return around("apply", func() error { b.record(batch); return nil })
		},
	}
}

func (b *bench) record(batch *Batch) {
	b.log.with(func() {
		if number(batch.Next.Offset) > b.log.visible {
			b.Errorf("offset %s was applied before a barrier", batch.Next.Offset)
		}
		for _, change := range batch.Changes {
			b.applied = append(b.applied, applied{change.Table, batch.AsOf})
		}
	})
}

func (b *bench) names() (names []string) {
	b.log.with(func() {
		for _, one := range b.applied {
			names = append(names, one.name)
		}
	})
	return names
}

func (b *bench) progress() Progress {
	b.Helper()
	p, err := b.follower(nil).Progress(b.Context())
	must(b, err)
	return p
}

// begun returns a follower that has a position, and no gap.
func (b *bench) begun() Follower {
	b.Helper()
	f := b.follower(nil)
	must(b, f.Begin(b.Context()))
	must(b, f.CloseGaps(b.Context(), 1, anyGap))
	return f
}

func anyGap(Gap) bool { return true }

// runFor runs a follower's task for a simulated time.
func (b *bench) runFor(f Follower, d time.Duration) {
	stop := periodic.Start(b.Context(), f.Task(nil))
	defer stop()
	time.Sleep(d)
}

type steppedTable struct {
	driver.Table
	around func(string, func() error) error
}

func (t steppedTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return t.around("set", func() error { return t.Table.Set(ctx, at, cells, ttl) })
}

func (t steppedTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return t.around("remove", func() error { return t.Table.Remove(ctx, at, fields...) })
}

func (t steppedTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (swapped bool, err error) {
	err = t.around("swap "+at.Family, func() (err error) { swapped, err = t.Table.Swap(ctx, at, field, old, next, ttl); return err })
	return swapped && err == nil, err
}
