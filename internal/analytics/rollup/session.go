package rollup

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Tables holds the tables that a site's config names. Those that it lacks are nil.
type Tables struct {
	// MySQL is the table of the control server, or of the embedded store. SecondMySQL is that of any other server.
	MySQL, SecondMySQL driver.Table
	// Cassandra is the keyspace's table. NearestPod is the same table, but needs only one pod to answer.
	Cassandra, NearestPod driver.Table
}

// restoreCounter returns a table that would not be restored along with the control server, or nil if there is none.
func (t Tables) restoreCounter(state phase.State) driver.Table {
	switch {
	case state.Retired || t.MySQL == nil:
		return nil
	case state.Rung > phase.MySQL && t.Cassandra != nil:
		return t.NearestPod
	}
	return t.SecondMySQL
}

// workerSpool returns the spool that a worker drains, or nil. While a pod is away it asks only the nearest one, and any
// marks that it misses are counted when the other returns.
func (t Tables) workerSpool(state phase.State) driver.Table {
	switch {
	case state.Rung <= phase.DualWrite || t.Cassandra == nil: // Cassandra may well be down then
		return nil
	case len(state.PodsIn(phase.Away)) > 0:
		return newSpool(t.NearestPod)
	}
	return newSpool(t.Cassandra)
}

// readerSpool returns the spool that a reader looks into, or nil. It asks only the nearest pod, so that the rollups still
// answer when another is lost. Marks are spooled only in the phase cassandra, and the verification on the way back
// fetches any that are left.
func (t Tables) readerSpool(ctx context.Context, loadState func(context.Context) (phase.State, error)) (driver.Table, error) {
	if t.MySQL == nil || t.Cassandra == nil {
		return nil, nil
	}
	state, err := loadState(ctx)
	if err != nil || state.Authority() != composite.New {
		return nil, err
	}
	return newSpool(t.NearestPod), nil
}

// Session connects the rollups to a process that holds a fencing lease. It implements Site. Call Begin first.
type Session struct {
	*control.Member
	Control *control.Control
	Tables  Tables
	// Sides is indexed by composite.Side.
	Sides    [2]driver.Store
	SchemaOf func(phase.State) driver.Schema
	// Watcher is nil if the config has no old tables.
	Watcher *Watcher
	// Vanished tells which copies in Cassandra are all that is left of purged rows.
	Vanished *vanished.Tables
	// ReadServing reads a store, in every serving pod if it has several. A mark may reach a worker before the rows of its
	// write have reached the worker's own pod.
	ReadServing func(context.Context, phase.State, driver.ReadWriter, driver.Partition, driver.Range) (driver.Slice, error)
	// Hiding wraps a store so that it leaves out the rows of old tables that a correction has replaced.
	Hiding func(driver.ReadWriter) driver.ReadWriter
	// Self returns this process's instance and address.
	Self func() (instance, address string)
	// WritersDiedBy may be set to a time such that no write which began before it can still arrive.
	WritersDiedBy time.Time

	hook *Hook
	load LoadMeter
}

// Begin returns the store through which the process must write, so that the rollups learn of each change.
func (s *Session) Begin(store driver.ReadWriter) driver.ReadWriter {
	s.hook = &Hook{Table: s.Table, Generation: func() int64 { return s.State().Generation }, Spool: s.writerSpool}
	s.load.ReadWriter = Hooked{store, s.hook}
	return &s.load
}

// writerSpool returns a spool in the phase cassandra, where no write may need the control table.
func (s *Session) writerSpool() (spool driver.Table, tableIsDown bool) {
	if !s.State().AllowsStandby() || s.Tables.MySQL == nil || s.Tables.Cassandra == nil {
		return nil, false
	}
	return newSpool(s.Tables.Cassandra), s.ControlProblem() != nil
}

// NewWorker returns a worker that reads events under the session's lease. It does nothing until it is run.
func (s *Session) NewWorker() *Worker {
	now := func() time.Time { return driver.Steady(time.Now()) }
	return &Worker{site: s, watcher: s.Watcher, tables: s.Tables, load: &s.load, writersDiedBy: s.WritersDiedBy, now: now}
}

// End raises the restore counter if the hook has left marks. A restore that loses them is then noticed, even though
// no worker has read them yet.
func (s *Session) End(ctx context.Context) {
	if !s.hook.hasMarked.Load() || s.ControlProblem() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = checkRestore(ctx, s.Table(), s.Tables.restoreCounter(s.State()), true) // the next worker does it too
}

// Table is part of Site.
func (s *Session) Table() driver.Table { return s.Control.CurrentTable() }

// Events is part of Site. Each Read goes to the store that is the authority at that moment, and never falls back.
// While that is MySQL, Cassandra adds the rows that were purged from old tables.
func (s *Session) Events() driver.Store {
	state := s.State()
	side := state.Authority()
	store := eventStore{Store: s.Sides[side], side: side}
	if s.addsHistory(state) {
		store.Store = scanWithHistory{s.Sides[composite.Old], s.Sides[composite.New], s.Vanished}
	}
	store.read = s.Hiding(eventStore{store.Store, side, s.readAuthority}).Read
	return store
}

func (s *Session) addsHistory(state phase.State) bool {
	hasCassandra := s.Sides[composite.New] != nil && len(state.Parts(phase.Keyspace)) > 0
	return state.Authority() == composite.Old && hasCassandra && s.Vanished != nil
}

func (s *Session) readAuthority(ctx context.Context, partition driver.Partition, r driver.Range) (slice driver.Slice, err error) {
	err = s.Attempt(ctx, func(ctx context.Context, _ composite.Plan) (err error) {
		state := s.State()
		store := s.serving(state, state.Authority())
		if s.addsHistory(state) {
			store = s.Vanished.WithHistory(store, s.serving(state, composite.New))
		}
		slice, err = store.Read(ctx, partition, r)
		return err
	})
	return slice, err
}

func (s *Session) serving(state phase.State, side composite.Side) driver.ReadWriter {
	return eventStore{s.Sides[side], side, func(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
		return s.ReadServing(ctx, state, s.Sides[side], partition, r)
	}}
}

// MarkOldRows is part of Site.
func (s *Session) MarkOldRows(ctx context.Context) error { return s.Watcher.CatchUp(ctx) }

// eventStore is one side's store with another Read.
type eventStore struct {
	driver.Store
	side composite.Side
	read func(context.Context, driver.Partition, driver.Range) (driver.Slice, error)
}

func (e eventStore) Name() string { return phase.StoreName(e.side) }

func (e eventStore) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	return e.read(ctx, partition, r)
}

// scanWithHistory is MySQL, whose scans take in Cassandra if rows may have been purged, since a key may have no others.
type scanWithHistory struct {
	driver.Store
	cassandra driver.Store
	vanished  *vanished.Tables
}

// inCassandra starts the table of such a span.
const inCassandra = "cassandra/"

func (s scanWithHistory) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	spans, err := s.Store.Split(ctx, parts)
	if err != nil {
		return nil, err
	}
	if horizon, err := s.vanished.Horizon(ctx); err != nil || horizon == math.MinInt64 {
		return spans, err
	}
	copies, err := s.cassandra.Split(ctx, parts)
	for _, span := range copies {
		span.Table = inCassandra + span.Table
		spans = append(spans, span)
	}
	return spans, err
}

func (s scanWithHistory) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	if table, found := strings.CutPrefix(span.Table, inCassandra); found && !span.Foreign {
		span.Table = table
		return s.cassandra.Scan(ctx, span, cursor)
	}
	return s.Store.Scan(ctx, span, cursor)
}

// Schema is part of Site. No index counts as built while some tracker may not read an old table yet.
func (s *Session) Schema() driver.Schema {
	state := s.State()
	schema := s.SchemaOf(state)
	if slices.ContainsFunc(state.Parts(phase.Table), func(table phase.Part) bool { return table.Stage != phase.Ready }) {
		for i := range schema.Indexes {
			schema.Indexes[i].Building = true
		}
	}
	return schema
}

// Place is part of Site.
func (s *Session) Place(ctx context.Context) (index, of int, err error) {
	if s.Ready() != nil {
		return -1, 0, nil
	}
	instance, address := s.Self()
	names, err := Trackers(ctx, s.Control)
	return slices.Index(names, instance+" "+address), len(names), err
}

// Trackers returns a name for each tracker that has a fencing lease, in order.
func Trackers(ctx context.Context, c *control.Control) (names []string, err error) {
	leases, err := c.Leases(ctx)
	for _, lease := range leases {
		if lease.Role == control.RoleServe {
			names = append(names, lease.Instance+" "+lease.Address)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// Announce is part of Site.
func (s *Session) Announce(ctx context.Context, action string) error {
	if err := s.Control.AwaitSettled(ctx); err != nil { // first, so that retries do not fill the history
		return err
	}
	_, err := s.Control.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		state.Generation++
		return state, control.Change{Action: action}, nil
	})
	if err != nil {
		return err
	}
	return s.Control.AwaitSettled(ctx)
}
