package eraser

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

// StateTransfer is the control.StateTransfer of the requests that are open.
type StateTransfer struct{}

// Families returns those of the requests and of their users.
func (StateTransfer) Families() []family.Family {
	return []family.Family{family.OpenErasures, family.ErasureUsers}
}

// Prepare copies nothing, since a retirement that is then refused would leave users' ids in Cassandra.
func (StateTransfer) Prepare(context.Context, driver.Table, driver.Table) error { return nil }

// Complete moves the requests, and leaves no id behind.
func (StateTransfer) Complete(ctx context.Context, from, to driver.Table) error {
	for {
		requests, err := document.LoadAll[open](ctx, from, openRow)
		if err != nil || len(requests) == 0 {
			return err
		}
		for _, d := range requests {
			// The lease keeps a second copy of the users from arriving after the first was dealt with.
			err := lease.Named(to, "erasure transfer", leaseTTL).Do(ctx, func(ctx context.Context) error { return move(ctx, d, to) })
			if err != nil {
				return err
			}
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// move drops a request whose users were still being stored. Its caller gets an error.
func move(ctx context.Context, d *openDocument, to driver.Table) error {
	if err := d.Reload(ctx); err != nil {
		return err
	}
	moved, err := document.Load[open](ctx, to, openRow, d.Field)
	if err != nil {
		return err
	}
	if d.Value.Chunks > 0 && !moved.Exists() {
		err := eachChunk(ctx, d.Table, d.Field, func(cell driver.Cell) error {
			return to.Set(ctx, family.ErasureUsers.Row(d.Field), []driver.Cell{cell}, 0)
		})
		if err == nil {
			_, err = moved.Swap(ctx, d.Value)
		}
		if err != nil {
			return err
		}
	}
	return discard(ctx, d)
}

// leaseTTL is how soon the work of a killed process is taken over.
const leaseTTL = 5 * time.Second

func requestLease(table driver.Table, id string) lease.Lease {
	return lease.Named(table, "erasure "+id, leaseTTL)
}
