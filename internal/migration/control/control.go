// Package control keeps a site's state, leases, debt and audit trail in a table, and applies the phase rules to them.
package control

import (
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

// ErrNoState means that the table holds no state. That never stands for the first phase.
var ErrNoState = fmt.Errorf("%w: it holds no control state", driver.ErrNotInitialised)

// Control is one process's handle on a site. Its methods are safe for concurrent use.
type Control struct {
	actor     string
	table     *movingTable
	placement Placement
	standbys  func(phase.State) []Standby

	mu     sync.Mutex
	beats  map[driver.Address]Beats[string] // by lease
	newest phase.State                      // of those that were read
}

// New returns the control that lies in home, and follows it to successor, if that is not nil, once MySQL is retired.
// The audit trail names actor for each change.
func New(home, successor driver.Table, actor string) *Control {
	return &Control{
		actor: actor, table: &movingTable{home: home, successor: successor}, placement: onePod{},
		standbys: func(phase.State) []Standby { return nil }, beats: map[driver.Address]Beats[string]{},
	}
}

// Table returns the table that holds the control state, wherever that is at the time of each call.
func (c *Control) Table() driver.Table { return c.table }

// Change is one entry of the audit trail.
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

// remember takes in a state that was read.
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
	change.Revision, change.Time, change.Actor, change.Phase = state.Revision, time.Now().UTC(), c.actor, state.String()
	return record{state, change}
}

// Update applies a rule to the state, again if somebody else changed that meanwhile.
// If the rule returns a Change with no Action, nothing is stored.
func (c *Control) Update(ctx context.Context, rule func(phase.State) (phase.State, Change, error)) (phase.State, error) {
	for {
		d, err := c.load(ctx)
		if err != nil {
			return phase.State{}, err
		}
		next, change, err := rule(d.Value.State)
		if err != nil || change.Action == "" {
			return d.Value.State, err
		}
		if err := appendHistory(ctx, d.Table, d.Value.Last); err != nil {
			return d.Value.State, err
		}
		if swapped, err := d.Swap(ctx, c.record(next, change)); err != nil {
			return d.Value.State, fmt.Errorf("store the control state, which may or may not have changed: %w", err)
		} else if swapped {
			c.remember(d.Value.State)
			return d.Value.State, nil
		}
	}
}

func appendHistory(ctx context.Context, table driver.Table, change Change) error {
	value, err := document.Encode(change)
	if err != nil {
		return err
	}
	return table.Set(ctx, historyAddress, []driver.Cell{{Field: fmt.Sprintf("%016d", change.Revision), Value: value}}, 0)
}

// History returns the audit trail, oldest first.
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
