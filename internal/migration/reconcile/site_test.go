package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

var must = testenv.Must

const (
	spansPerTable = 3
	// Each page of a scan takes longer than a worker waits to fill a window, so it has a checkpoint of its own.
	pageRows, pageTime = 10, 3 * time.Second
)

// store is an embedded store that takes time, and scans in several spans of small pages, as a server does.
type store struct {
	*repotest.Faulty
	file  *embedded.Store
	pages atomic.Int64
	// The spans of the server with this name always fail.
	broken atomic.Value
}

func (s *store) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	time.Sleep(time.Millisecond)
	return s.Faulty.Read(ctx, partition, r)
}

func (s *store) Period(from, through int64) []driver.Span { return s.file.Period(from, through) }

func (s *store) Purge(ctx context.Context, before time.Time) (int64, error) {
	return s.file.Purge(ctx, before)
}

func (s *store) Split(ctx context.Context, parts int) (spans []driver.Span, err error) {
	whole, err := s.Faulty.Split(ctx, parts)
	for _, span := range whole {
		for i := range spansPerTable {
			span.Server = strconv.Itoa(i)
			spans = append(spans, span)
		}
	}
	return spans, err
}

func (s *store) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	if span.Server == "" {
		return s.Faulty.Scan(ctx, span, cursor)
	}
	if s.broken.Load() == span.Server {
		return driver.ScanPage{}, repotest.ErrInjected
	}
	page, err := s.Faulty.Scan(ctx, span, nil)
	position := func(e driver.Entry) []byte { return fmt.Appendf(nil, "%q %x", e.Partition, e.Key.Append(nil)) }
	page.Entries = slices.DeleteFunc(page.Entries, func(e driver.Entry) bool {
		return strconv.Itoa(int(uint64(e.Key.Time/1e6)%spansPerTable)) != span.Server || (cursor != nil && slices.Compare(position(e), cursor) < 0)
	})
	slices.SortFunc(page.Entries, func(a, b driver.Entry) int { return slices.Compare(position(a), position(b)) })
	if len(page.Entries) > pageRows {
		page.Entries, page.Next = page.Entries[:pageRows], position(page.Entries[pageRows])
	}
	if err = errors.Join(err, periodic.Sleep(ctx, pageTime)); err == nil {
		s.pages.Add(1)
	}
	return page, err
}

// site is two stores, with the control state in the first.
type site struct {
	t                *testing.T
	ctx              context.Context
	mysql, cassandra *store
	config           phase.Config
	*reconcile.Worker
}

var servers = []phase.Part{{Kind: phase.Server, Name: "east"}, {Kind: phase.Keyspace, Name: "tracking"}}

func indexed(names ...string) phase.Config {
	config := phase.Config{Parts: slices.Clone(servers)}
	for _, name := range names {
		config.Parts = append(config.Parts, phase.Part{Kind: phase.Index, Name: name})
	}
	return config
}

func schema(state phase.State) (schema driver.Schema) {
	for _, part := range state.Parts(phase.Index) {
		schema.Indexes = append(schema.Indexes, driver.Index{Name: part.Name, Field: part.Name, Building: part.Stage != phase.Ready})
	}
	return schema
}

// onSite runs a test on a simulated clock, with an empty site in the first phase.
func onSite(t *testing.T, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) {
		open := func(name string) *store {
			file, err := embedded.Open(filepath.Join(t.TempDir(), name))
			must(t, err)
			t.Cleanup(func() { _ = file.Close() })
			return &store{Faulty: &repotest.Faulty{Backend: file, Label: name}, file: file}
		}
		s := &site{t: t, ctx: t.Context(), mysql: open("mysql"), cassandra: open("cassandra"), config: indexed("click", "campaign")}
		s.Worker = s.worker(s.mysql.Table())
		must(t, s.Control.Create(s.ctx, phase.NewState("site", s.config, time.Now())))
		test(t, s)
	})
}

// worker returns the worker of another process.
func (s *site) worker(table driver.Table) *reconcile.Worker {
	return &reconcile.Worker{Control: control.New(table, nil, "operator"), Stores: [2]driver.Store{s.mysql, s.cassandra}, Own: s.mysql, Schema: schema, Kept: vanished.Kept{Table: s.cassandra.Table()}}
}

// tracker starts one, which runs until the test ends.
func (s *site) tracker(name string) *repository.Repository {
	c := control.New(s.mysql.Table(), nil, name)
	var repo *repository.Repository
	member := c.NewMember(control.MemberOptions{
		Instance: name, Config: s.config, Monitor: control.NewMonitor(), Log: slog.New(slog.DiscardHandler),
		Adopt: func(state phase.State) { repo.SetSchema(schema(state)) },
	})
	both := composite.NewStore(composite.Options{Old: s.mysql, New: s.cassandra, Router: member, Ledger: debt.NewLedger(c.Table())})
	repo = repository.New(member.Journaled(both), c.Table(), driver.Schema{})
	must(s.t, member.Beat(s.ctx))
	go func() {
		if err := member.Run(s.ctx); err != nil {
			s.t.Error(err)
		}
	}()
	go repo.Maintain(s.ctx, func(error) {})
	s.t.Cleanup(func() {
		time.Sleep(time.Minute) // for both to end
		both.Close()
	})
	return repo
}

func (s *site) state() phase.State {
	s.t.Helper()
	state, err := s.Control.State(s.ctx)
	must(s.t, err)
	return state
}

func (s *site) move(to phase.Position) error {
	_, err := s.Control.Move(s.ctx, control.Request{Move: phase.Move{To: to}})
	return err
}

// seed writes events of one user to MySQL alone, starts dual writes, and returns the events, newest first.
func (s *site) seed(count int) []events.Event {
	list := make([]events.Event, count)
	for i := range list {
		list[i] = repotest.Event("u", fmt.Sprint("e", i), -time.Duration(i)*time.Second, `{"click":%d,"campaign":"c","device":"phone"}`, i)
	}
	must(s.t, s.mysql.Put(s.ctx, repotest.Batch(list...)))
	must(s.t, s.move(phase.At(phase.DualWrite)))
	return list
}

func (s *site) backfill(target composite.Side) job.Counts {
	s.t.Helper()
	counts, err := s.Backfill(s.ctx, target, false)
	must(s.t, err)
	return counts
}

// expect reads one store by itself.
func (s *site) expect(store *store, index, value string, want ...events.Event) {
	s.t.Helper()
	repo := repository.New(store, store.Table(), schema(s.state()))
	if got := repotest.Pages(s.t, repo, index, value, repository.Query{}); !slices.Equal(got, want) {
		s.t.Fatalf("%s, index %q, value %q:\n got %v\nwant %v", store.Label, index, value, got, want)
	}
}

// inBackground starts work, and returns a function that waits for its error.
func inBackground(work func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- work() }()
	synctest.Wait()
	return func() error { return <-result }
}

func refusedBy(err error, gates ...phase.Gate) bool {
	var refusal *phase.Refusal
	return errors.As(err, &refusal) && refusal.Only(gates...)
}
