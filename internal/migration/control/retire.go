package control

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// StateTransfer moves what a feature keeps in the control table to Cassandra. Both steps may be repeated.
type StateTransfer interface {
	// Families returns what it moves. Each family that is marked family.Transfer needs one transfer that names it.
	Families() []family.Family
	// Prepare runs before the state moves, while trackers still use from.
	Prepare(ctx context.Context, from, to driver.Table) error
	// Complete runs once they all use to.
	Complete(ctx context.Context, from, to driver.Table) error
}

// Retire moves the control state and every family that is still needed to Cassandra, and returns once no tracker
// depends on MySQL. It deletes nothing there. Running it again finishes one that was cut short.
func (c *Control) Retire(ctx context.Context, why Change) error {
	return c.RetireIf(ctx, why, func() error { return nil })
}

// RetireIf is Retire with a check that may refuse, which is the last thing before the state changes.
func (c *Control) RetireIf(ctx context.Context, why Change, check func() error) error {
	from, to := c.table.home, c.table.successor
	_, err := c.updatePatiently(ctx, func(state phase.State) (phase.State, Change, error) {
		reports, err := c.Reports(ctx)
		if err != nil || state.Retired {
			return state, Change{}, err
		}
		if state, err = state.Retire(reports); err != nil {
			return state, Change{}, err
		}
		if to == nil {
			return state, Change{}, phase.Refuse(phase.GateConfig, "put it back in the config", "the config lacks Cassandra, where the control state must go")
		}
		if err := c.erasures.copyTo(ctx, to, 0, state); err != nil {
			return state, Change{}, err
		}
		for _, transfer := range c.options.Transfers {
			if err := transfer.Prepare(ctx, from, to); err != nil {
				return state, Change{}, err
			}
		}
		if err = errors.Join(copyDocuments(ctx, from, to), copyCells(ctx, from, to)); err == nil {
			err = check()
		}
		return state, Change{Action: "retired MySQL", Override: why.Override, Reason: why.Reason}, err
	})
	if err != nil || to == nil {
		return err
	}
	if err := c.awaitTrackersMoved(ctx); err != nil {
		return err
	}
	// Trackers may have added cells until they moved. Documents are not copied again, as the copies are in use by now.
	if err := copyCells(ctx, from, to); err != nil {
		return err
	}
	for _, transfer := range c.options.Transfers {
		if err := transfer.Complete(ctx, from, to); err != nil {
			return err
		}
	}
	return nil
}

// awaitTrackersMoved returns once no lease is left in MySQL. A tracker moves when it reads the retired state.
func (c *Control) awaitTrackersMoved(ctx context.Context) error {
	inMySQL := New(c.table.home, nil, c.options.Actor)
	return c.Await(ctx, func(state phase.State, moved []phase.Report) error {
		left, err := inMySQL.Leases(ctx)
		if err != nil {
			return err
		}
		if len(left) > 0 {
			return phase.Refuse(phase.GateTrackers, "migrator retire", "%s still depends on MySQL", left[0].Instance)
		}
		return state.RequireSettled(moved)
	})
}

const roleRetire = "retire"

// moveState copies a retired state to Cassandra, unless another process has done so.
func moveState(ctx context.Context, retired record, successor driver.Table) error {
	d, err := document.Load[record](ctx, successor, stateAddress, stateField)
	if err != nil || d.Exists() {
		return err
	}
	// Trackers that have yet to move hold leases that cannot be seen in Cassandra. This lease stands in for them:
	// it is never renewed, and is removed only after theirs have run out.
	standIn := Lease{Report: phase.Report{Instance: "any tracker still on MySQL"}, Role: roleRetire, Renewed: time.Now().UTC()}
	if _, err := document.New[Lease](successor, leaseAddress, "retirement").Swap(ctx, standIn); err != nil {
		return err
	}
	_, err = d.Swap(ctx, retired)
	return err
}

// copyCells copies the families that are marked family.CopyCells.
func copyCells(ctx context.Context, from, to driver.Table) error {
	for _, at := range rowsMarked(family.CopyCells) {
		copyPage := func(cells []driver.Cell) error { return to.Set(ctx, at, cells, 0) }
		if err := driver.EachCellPage(ctx, from, at, "", 1000, copyPage); err != nil {
			return err
		}
	}
	return nil
}

// copyDocuments copies the families that are marked family.CopyDocuments, over whatever an earlier attempt has left.
func copyDocuments(ctx context.Context, from, to driver.Table) error {
	for _, at := range rowsMarked(family.CopyDocuments) {
		copyCell := func(cell driver.Cell) error {
			return document.UpdateCell(ctx, to, at, cell.Field, 0, func([]byte) ([]byte, error) { return from.Get(ctx, at, cell.Field) })
		}
		for _, table := range []driver.Table{to, from} { // to lists the documents that have been deleted since that attempt
			if err := driver.EachCell(ctx, table, at, "", copyCell); err != nil {
				return err
			}
		}
	}
	return nil
}

func rowsMarked(mark family.Retirement) (rows []driver.Address) {
	for _, f := range family.All() {
		if f.OnRetire == mark {
			rows = append(rows, f.Row(""))
		}
	}
	return rows
}

// movingTable is home until the state has moved, and then successor.
type movingTable struct {
	home, successor driver.Table
	moved           atomic.Bool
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
