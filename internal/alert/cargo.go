package alert

import (
	"bytes"
	"context"
	"net/http"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/httpapi"
	"github.com/crossfade/crossfade/repository"
)

// While the state is on its way from MySQL, a cell in Cassandra keeps trackers from changing the first copy.
// It expires, so that after a retirement which is never finished they go on from that copy.
const (
	movingField = "moving"
	movingTime  = time.Hour
)

var movingAddress = repository.Address{Family: "alerts", Key: "retirement"}

var errMoving = httpapi.Problemf(http.StatusServiceUnavailable, "alerts and baselines are moving to Cassandra: wait for `migrator retire` to end, or run it again")

func moving(ctx context.Context, table repository.Table) (bool, error) {
	flag, err := table.Get(ctx, movingAddress, movingField)
	return flag != nil, err
}

// guardedTable is the control table, which refuses changes while the state is moving.
type guardedTable struct {
	repository.Table
	control *control.Control
}

func (t guardedTable) Swap(ctx context.Context, at repository.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	table := t.control.CurrentTable()
	if held, err := moving(ctx, table); err != nil {
		return false, err
	} else if held {
		return false, errMoving
	}
	return table.Swap(ctx, at, field, old, next, ttl)
}

// Cargo takes alerts, notices and baselines along when MySQL is retired.
type Cargo struct{}

// Pack runs before the control state moves.
func (Cargo) Pack(ctx context.Context, from, to repository.Table) error {
	if err := to.Set(ctx, movingAddress, []repository.Cell{{Field: movingField, Value: []byte{1}}}, movingTime); err != nil {
		return err
	}
	return mirror(ctx, from, to)
}

// Deliver runs once no tracker depends on MySQL. Repeating it changes nothing.
func (Cargo) Deliver(ctx context.Context, from, to repository.Table) error {
	if err := mirror(ctx, from, to); err != nil {
		return err
	}
	return to.Remove(ctx, movingAddress, movingField)
}

// mirror makes the documents in one table those of another, for as long as no tracker may change them.
func mirror(ctx context.Context, from, to repository.Table) error {
	copyCell := func(cell repository.Cell) error {
		for {
			next, err := from.Get(ctx, address, cell.Field)
			if err != nil {
				return err
			}
			old, err := to.Get(ctx, address, cell.Field)
			if err != nil || bytes.Equal(old, next) {
				return err
			}
			if held, err := moving(ctx, to); !held {
				return err
			}
			if swapped, err := to.Swap(ctx, address, cell.Field, old, next, 0); swapped || err != nil {
				return err
			}
		}
	}
	if err := repository.EachCell(ctx, to, address, "", copyCell); err != nil { // for those that have been deleted
		return err
	}
	return repository.EachCell(ctx, from, address, "", copyCell)
}
