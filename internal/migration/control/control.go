// Package control keeps a site's state, its history and the trackers' leases in a table, and applies the phase rules to them.
//
// A Control reads and changes the state. A Member is a process that holds a lease, and so may read and write events.
// A Supervisor is the background work of a tracker.
package control

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var (
	stateAddress   = family.State.Row("")
	historyAddress = family.History.Row("")
)

const stateField = "state"

// probeTimeout bounds a question to a store that may well be down.
const probeTimeout = 3 * time.Second

// ErrNoState means that the table holds no state. That never stands for the first phase.
var ErrNoState = fmt.Errorf("%w: it holds no control state", driver.ErrNotInitialised)

// Options says where a site keeps its control state.
type Options struct {
	// Actor is who the history names for each change.
	Actor string
	// MySQL and Cassandra are the tables in which each store can hold the state. One of them may be nil.
	MySQL, Cassandra driver.Table
	// Backup is the table in Cassandra that holds the state backup and the notes of corrections. It must answer while
	// only one pod is up.
	Backup driver.Table
	Hosts  []Host
	// Placement is nil, and PodTable is not called, unless the site has several pods.
	Placement Placement
	PodTable  func(pod string) driver.Table
	// Transfers move the families that Retire does not copy by itself.
	Transfers []StateTransfer
}

// Placement says which pod a process uses, on a site that has several.
type Placement interface {
	// Adopt is called with each state that the process reads, in any order.
	Adopt(phase.State)
	// Problem returns why the process has no pod, or nil if it has one.
	Problem() error
	// Reach returns what the process reports about pods in its lease.
	Reach() phase.Reach
}

type onePod struct{}

func (onePod) Adopt(phase.State)  {}
func (onePod) Problem() error     { return nil }
func (onePod) Reach() phase.Reach { return phase.Reach{} }

// Control is one process's handle on a site. Its methods are safe for concurrent use.
type Control struct {
	options   Options
	table     *movingTable
	placement Placement
	erasures  *Erasures

	mu     sync.Mutex
	beats  map[driver.Address]map[string]seenBeat // by the row and field of a lease
	newest phase.State                            // of those that were read
}

// Find looks for the control state in MySQL and then in Cassandra. It returns a Control even with an error,
// for a caller that goes on to Create the state or to use BackupState.
func Find(ctx context.Context, options Options) (*Control, phase.State, error) {
	read := func(home, successor driver.Table, timeout time.Duration) (*Control, phase.State, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		c := newControl(home, successor, options)
		state, err := c.State(ctx)
		return c, state, err
	}
	if options.MySQL == nil {
		return read(options.Cassandra, nil, 2*probeTimeout)
	}
	c, state, err := read(options.MySQL, options.Cassandra, 2*probeTimeout)
	if err != nil && options.Cassandra != nil {
		// Cassandra holds a state only once MySQL is retired, and then MySQL may be gone.
		if moved, state, err := read(options.Cassandra, nil, probeTimeout); err == nil {
			return moved, state, nil
		}
	}
	return c, state, err
}

// New returns a handle on the state in home, without the hosts, standbys and transfers that Find gives it.
// Once MySQL is retired it follows the state to successor, if that is not nil.
func New(home, successor driver.Table, actor string) *Control {
	return newControl(home, successor, Options{Actor: actor, Backup: successor})
}

func newControl(home, successor driver.Table, options Options) *Control {
	c := &Control{
		options:   options,
		table:     &movingTable{home: home, successor: successor},
		placement: cmp.Or[Placement](options.Placement, onePod{}),
		beats:     map[driver.Address]map[string]seenBeat{},
	}
	c.erasures = newErasures(c)
	return c
}

// Table returns the table that holds the control state, wherever that is at the time of each call.
func (c *Control) Table() driver.Table { return c.table }

// CurrentTable returns the table that holds the control state now. Unlike Table's, it stays the same if the state moves.
func (c *Control) CurrentTable() driver.Table { return c.table.current() }

// Change is one entry of the history.
type Change struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
	Actor    string    `json:"actor"`
	Action   string    `json:"action"`
	// Phase is where the site stood afterwards.
	Phase    string       `json:"phase"`
	Evidence []string     `json:"evidence,omitempty"`
	Override []phase.Gate `json:"override,omitempty"`
	Reason   string       `json:"reason,omitempty"`
}

// record holds the last change beside the state, so that no crash can separate the two.
type record struct {
	State phase.State `json:"state"`
	Last  Change      `json:"last"`
}

// Format implements document.Versioned.
func (r record) Format() (needed, newest int) { return r.State.Format() }

func (c *Control) load(ctx context.Context) (*document.Document[record], error) {
	moved := c.table.moved.Load()
	d, err := document.Load[record](ctx, c.table.current(), stateAddress, stateField)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the control state: %w", err)
	case !d.Exists():
		return nil, ErrNoState
	case d.Value.State.Retired && !moved && c.table.successor != nil:
		if err := moveState(ctx, d.Value, c.table.successor); err != nil {
			return nil, fmt.Errorf("move the control state to Cassandra: %w", err)
		}
		c.table.moved.Store(true)
		return c.load(ctx)
	}
	c.remember(d.Value.State)
	return d, nil
}

// remember is called with each state that is read or stored.
func (c *Control) remember(state phase.State) {
	c.placement.Adopt(state)
	c.mu.Lock()
	defer c.mu.Unlock()
	if state.Supersedes(c.newest) {
		c.newest = state
	}
}

func (c *Control) newestState() phase.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.newest
}

// State returns the current state.
func (c *Control) State(ctx context.Context) (phase.State, error) {
	d, err := c.load(ctx)
	if err != nil {
		return phase.State{}, err
	}
	return d.Value.State, nil
}

// Create stores the first state, unless there is one.
func (c *Control) Create(ctx context.Context, state phase.State) error {
	_, err := document.New[record](c.table, stateAddress, stateField).Swap(ctx, c.record(state, Change{Action: "created the site"}))
	return err
}

func (c *Control) record(state phase.State, change Change) record {
	state.Revision++
	change.Revision = state.Revision
	change.Time = time.Now().UTC()
	change.Actor = c.options.Actor
	change.Phase = state.String()
	return record{state, change}
}

// Update applies a rule to the state, again if somebody else changed that meanwhile.
// If the rule returns a Change with no Action, nothing is stored.
func (c *Control) Update(ctx context.Context, rule func(phase.State) (phase.State, Change, error)) (phase.State, error) {
	// This cannot be document.Update, as the change that wins a conflict may move the state to another table.
	for {
		d, err := c.load(ctx)
		if err != nil {
			return phase.State{}, err
		}
		next, change, err := rule(d.Value.State)
		if err != nil || change.Action == "" {
			return d.Value.State, err
		}
		if stored, err := c.store(ctx, d, next, change); stored || err != nil {
			return d.Value.State, err
		}
	}
}

// store reports whether next replaced the state that was loaded. It carries over erasures that came meanwhile, so that
// a stream of them cannot starve a slow rule. Only a retirement depends on them.
func (c *Control) store(ctx context.Context, d *document.Document[record], next phase.State, change Change) (bool, error) {
	for {
		if err := appendHistory(ctx, d.Table, d.Value.Last); err != nil {
			return false, err
		}
		swapped, err := d.Swap(ctx, c.record(next, change))
		if err != nil {
			return false, fmt.Errorf("store the control state, which may or may not have changed: %w", err)
		}
		if swapped {
			c.remember(d.Value.State)
			return true, nil
		}
		before := d.Value.State
		if err := d.Reload(ctx); err != nil {
			return false, fmt.Errorf("read the control state: %w", err)
		}
		now := d.Value.State
		if next.Retired != before.Retired || !now.OnlyErasedSince(before) {
			return false, nil
		}
		next.Revision, next.Erasures = max(next.Revision, now.Revision), max(next.Erasures, now.Erasures)
	}
}

func appendHistory(ctx context.Context, table driver.Table, change Change) error {
	value, err := document.Encode(change)
	if err != nil {
		return err
	}
	return table.Set(ctx, historyAddress, []driver.Cell{{Field: fmt.Sprintf("%016d", change.Revision), Value: value}}, 0)
}

// History returns every change of the state, oldest first.
func (c *Control) History(ctx context.Context) ([]Change, error) {
	current, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	earlier, err := document.LoadAll[Change](ctx, c.table, historyAddress)
	var changes []Change
	for _, d := range earlier {
		if d.Value.Revision < current.Value.Last.Revision {
			changes = append(changes, d.Value)
		}
	}
	return append(changes, current.Value.Last), err
}
