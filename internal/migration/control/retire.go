package control

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

// StateTransfer is what a feature keeps in the control table, and needs after MySQL is gone. Both steps may be repeated.
type StateTransfer interface {
	// Prepare runs before the state moves, while trackers still use from.
	Prepare(ctx context.Context, from, to driver.Table) error
	// Complete runs once they all use to.
	Complete(ctx context.Context, from, to driver.Table) error
}

// TransferOnRetire adds to what Retire takes along. Call it before the control is in use.
func (c *Control) TransferOnRetire(transfers ...StateTransfer) {
	c.table.transfers = append(c.table.transfers, transfers...)
}

// Retire moves the control state and the transfers to Cassandra, and returns once no tracker depends on MySQL. It deletes
// nothing there. Running it again finishes one that was cut short.
func (c *Control) Retire(ctx context.Context, why Change) error {
	err := Patiently(ctx, func() error {
		_, err := c.Update(ctx, func(state phase.State) (phase.State, Change, error) {
			reports, err := c.Reports(ctx)
			if err != nil || state.Retired {
				return state, Change{}, err
			}
			if state, err = state.Retire(reports); err != nil {
				return state, Change{}, err
			}
			if c.table.successor == nil {
				return state, Change{}, phase.Refuse(phase.GateConfig, "put it back in the config", "the config lacks Cassandra, where the control state must go")
			}
			for _, item := range c.table.transfers {
				if err := item.Prepare(ctx, c.table.home, c.table.successor); err != nil {
					return state, Change{}, err
				}
			}
			return state, Change{Action: "retired MySQL", Override: why.Override, Reason: why.Reason}, c.copyRecords(ctx)
		})
		return err
	})
	if err != nil || c.table.successor == nil {
		return err
	}
	// Reading a retired state is what moves it. A tracker stops renewing its old lease when it has moved, and until
	// then may add to the history in the old table.
	left := New(c.table.home, nil, c.actor)
	err = c.Await(ctx, func(state phase.State, moved []phase.Report) error {
		reports, err := left.Reports(ctx)
		if err != nil {
			return err
		}
		if len(reports) > 0 {
			return phase.Refuse(phase.GateTrackers, "migrator retire", "%s still depends on MySQL", reports[0].Instance)
		}
		return state.RequireSettled(moved)
	})
	if err != nil {
		return err
	}
	if err := c.copyRecords(ctx); err != nil {
		return err
	}
	for _, item := range c.table.transfers {
		if err := item.Complete(ctx, c.table.home, c.table.successor); err != nil {
			return err
		}
	}
	return nil
}

// moveState finishes a retirement, unless somebody else has seen it first.
func moveState(ctx context.Context, retired record, successor driver.Table) error {
	d, err := document.Load[record](ctx, successor, stateAddress, stateField)
	if err != nil || d.Exists() {
		return err
	}
	// Trackers that have yet to move hold leases that cannot be seen from here. This one, never renewed, outlasts those.
	standIn := Lease{Report: phase.Report{Instance: "any tracker still on MySQL"}, Role: "retire", Renewed: time.Now().UTC()}
	if _, err := document.New[Lease](successor, leaseAddress, "retirement").Swap(ctx, standIn); err != nil {
		return err
	}
	_, err = d.Swap(ctx, retired)
	return err
}

// copyRecords copies what must outlive MySQL, apart from the state itself.
func (c *Control) copyRecords(ctx context.Context) error {
	copyPage := func(cells []driver.Cell) error { return c.table.successor.Set(ctx, historyAddress, cells, 0) }
	if err := driver.EachCellPage(ctx, c.table.home, historyAddress, "", 1000, copyPage); err != nil {
		return err
	}
	return repository.NewNotes(c.table.successor).TakeOver(ctx, repository.NewNotes(c.table.home))
}

// CurrentTable returns the table that holds the control state now. Unlike Table's, it stays the same if the state moves.
func (c *Control) CurrentTable() driver.Table { return c.table.current() }

// movingTable is home until the state has moved, and then successor.
type movingTable struct {
	home, successor driver.Table
	moved           atomic.Bool
	transfers       []StateTransfer
}

func (t *movingTable) current() driver.Table {
	if t.moved.Load() {
		return t.successor
	}
	return t.home
}

func (t *movingTable) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	return t.current().Get(ctx, at, field)
}

func (t *movingTable) Slice(ctx context.Context, at driver.Address, after string, limit int) ([]driver.Cell, error) {
	return t.current().Slice(ctx, at, after, limit)
}

func (t *movingTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return t.current().Set(ctx, at, cells, ttl)
}

func (t *movingTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return t.current().Remove(ctx, at, fields...)
}

func (t *movingTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	return t.current().Swap(ctx, at, field, old, next, ttl)
}
