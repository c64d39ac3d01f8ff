package rollup

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
)

const day = 24 * time.Hour

var must = testenv.Must

func openEmbedded(t testing.TB) *embedded.Store {
	store, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// testSite is a site with one rollup, whose workers go by a clock that the test moves.
type testSite struct {
	testing.TB
	store       driver.Store
	table       driver.Table
	schema      driver.Schema
	rollup      config.Rollup
	repo        *repository.Repository
	reader      *Reader
	start       time.Time // a midnight, at least a day ago
	ahead       atomic.Int64
	load        LoadMeter
	announced   atomic.Int64
	sent        []events.Event
	pods        []phase.Pod
	rung        phase.Rung
	tables      Tables
	markOldRows func(context.Context) error // may be nil
}

func newSite(t testing.TB) *testSite {
	store := openEmbedded(t)
	s := siteOn(t, store, store.Table(), "campaign")
	s.record()
	return s
}

func siteOn(t testing.TB, store driver.Store, table driver.Table, index string) *testSite {
	s := &testSite{
		TB: t, store: store, table: table, start: time.Now().UTC().Truncate(day).Add(-day),
		schema: driver.Schema{Indexes: []driver.Index{{Name: index, Field: "campaign"}}},
		rollup: config.Rollup{Name: "spend", Index: index, Value: "cost", Type: "click", Tiers: config.DefaultTiers()},
	}
	s.tables.MySQL = table
	s.reader = &Reader{table: s.Table}
	s.repo = repository.New(Hooked{ReadWriter: store, Hook: &Hook{Table: s.Table, Generation: s.announced.Load}}, table, s.schema)
	return s
}

func (s *testSite) Table() driver.Table                     { return s.table }
func (s *testSite) Events() driver.Store                    { return s.store }
func (s *testSite) Schema() driver.Schema                   { return s.schema }
func (s *testSite) Ready() error                            { return nil }
func (s *testSite) Place(context.Context) (int, int, error) { return 0, 1, nil }

func (s *testSite) State() phase.State {
	return phase.State{Position: phase.At(s.rung), Pods: s.pods}
}

func (s *testSite) MarkOldRows(ctx context.Context) error {
	if s.markOldRows == nil {
		return nil
	}
	return s.markOldRows(ctx)
}

func (s *testSite) Announce(context.Context, string) error {
	s.announced.Add(1)
	return nil
}

func (s *testSite) now() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) }

func (s *testSite) recording() Recording {
	return Recording{Rollups: []config.Rollup{s.rollup}, DropOthers: true, State: phase.State{Layout: phase.Layout{Retention: s.schema.Retention}}}
}

func (s *testSite) record() {
	s.Helper()
	_, err := s.recording().Record(s.Context(), s.table)
	must(s, err)
}

func (s *testSite) workerOn(site Site) *Worker {
	return &Worker{site: site, tables: s.tables, load: &s.load, now: s.now}
}

func (s *testSite) drain() *Worker {
	s.Helper()
	w := s.workerOn(s)
	must(s, w.Drain(s.Context()))
	return w
}

// click takes its cost as JSON.
func click(id string, at time.Time, campaign, cost string) events.Event {
	attributes, err := events.ParseAttributes(fmt.Appendf(nil, `{"campaign":%q,"cost":%s}`, campaign, cost))
	if err != nil {
		panic(err)
	}
	return events.Event{ID: id, UserID: "u" + id, Time: at.Truncate(time.Microsecond), Type: "click", Version: 1, Attributes: attributes}
}

func retraction(e events.Event) events.Event {
	e.Version, e.Retracted = e.Version+1, true
	return e
}

func (s *testSite) write(batch ...events.Event) {
	s.Helper()
	must(s, s.repo.Write(s.Context(), batch))
	s.sent = append(s.sent, batch...)
}

func (s *testSite) ask(key string, q Query) Answer {
	s.Helper()
	answer, err := runQuery(s.Context(), s.reader.view, s.rollup.Name, key, q)
	must(s, err)
	return answer
}

// expect checks the buckets of a step from two years back on, each as "count sum min max avg".
func (s *testSite) expect(key string, step time.Duration, want ...string) {
	s.Helper()
	var got []string
	for _, b := range s.ask(key, Query{From: s.start.Add(-min(730*day, 20_000*step)), To: s.start.Add(2 * day), Step: step}).Buckets {
		got = append(got, fmt.Sprint(b.Count, " ", b.Sum, " ", b.Min, " ", b.Max, " ", b.Avg))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		s.Fatalf("buckets of %s for %s (-want +got):\n%s", step, key, diff)
	}
}

func rational(text string) *big.Rat {
	r, _ := new(big.Rat).SetString(text)
	return r
}

var errCrashed = errors.New("crashed")

// rigged is a worker's view of a site, in which a hook runs around each use of the table.
type rigged struct {
	*testSite
	hook  func(operation string, at driver.Address, do func() error) error
	place func() (int, int)
}

func (r *rigged) Table() driver.Table { return riggedTable{r} }

func (r *rigged) Place(context.Context) (index, of int, err error) {
	index, of = r.place()
	return index, of, nil
}

// crashing lets a number of operations through. The next fails, before or after it has happened, and so do all the rest.
func (s *testSite) crashing(after int, lands bool) *rigged {
	var count atomic.Int64
	return &rigged{testSite: s, hook: func(_ string, _ driver.Address, do func() error) error {
		n := count.Add(1)
		if n <= int64(after) {
			return do()
		}
		if n == int64(after)+1 && lands {
			_ = do()
		}
		return errCrashed
	}}
}

// stall starts a worker that stops just before its first swap in a family. It goes on when resume is called.
func (s *testSite) stall(family string) (stalled bool, resume func()) {
	reached, release, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	w := s.workerOn(&rigged{testSite: s, hook: func(operation string, at driver.Address, do func() error) error {
		select {
		case <-release:
			if operation != "swap" && at.Family != "rollup-pages" { // it dies once its stale writes are out, so it cannot put them right
				return errCrashed
			}
		default:
			if operation == "swap" && at.Family == family {
				reach()
				<-release
			}
		}
		return do()
	}})
	go func() {
		defer close(ended)
		_ = w.Drain(s.Context())
	}()
	select {
	case <-reached:
		return true, func() { close(release); <-ended }
	case <-ended:
		return false, func() {}
	}
}

type riggedTable struct{ *rigged }

func (t riggedTable) Get(ctx context.Context, at driver.Address, field string) (value []byte, err error) {
	err = t.hook("get", at, func() (err error) { value, err = t.table.Get(ctx, at, field); return err })
	return value, err
}

func (t riggedTable) Slice(ctx context.Context, at driver.Address, after string, limit int) (cells []driver.Cell, err error) {
	err = t.hook("slice", at, func() (err error) { cells, err = t.table.Slice(ctx, at, after, limit); return err })
	return cells, err
}

func (t riggedTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return t.hook("set", at, func() error { return t.table.Set(ctx, at, cells, ttl) })
}

func (t riggedTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return t.hook("remove", at, func() error { return t.table.Remove(ctx, at, fields...) })
}

func (t riggedTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (swapped bool, err error) {
	err = t.hook("swap", at, func() (err error) { swapped, err = t.table.Swap(ctx, at, field, old, next, ttl); return err })
	return swapped && err == nil, err
}
