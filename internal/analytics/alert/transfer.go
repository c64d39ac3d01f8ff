package alert

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// While the state is on its way from MySQL, a cell in Cassandra keeps trackers from changing the first copy.
// It expires, so that after a retirement which is never finished they go on from that copy.
const (
	movingField = "moving"
	movingTime  = time.Hour
)

var movingAddress = family.Alerts.Row("retirement")

var errMoving = httpapi.Problemf(http.StatusServiceUnavailable, "alerts and baselines are moving to Cassandra: wait for `migrator retire` to end, or run it again")

func moving(ctx context.Context, table driver.Table) (bool, error) {
	flag, err := table.Get(ctx, movingAddress, movingField)
	return flag != nil, err
}

// guardedTable is the control table, which refuses changes while the state is moving.
type guardedTable struct {
	driver.Table
	control *control.Control
}

func (t guardedTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	table := t.control.CurrentTable()
	if held, err := moving(ctx, table); err != nil {
		return false, err
	} else if held {
		return false, errMoving
	}
	return table.Swap(ctx, at, field, old, next, ttl)
}

// StateTransfer takes alerts, notices and baselines along when MySQL is retired.
type StateTransfer struct{}

// Families returns the family that it moves.
func (StateTransfer) Families() []family.Family { return []family.Family{family.Alerts} }

// Prepare runs before the control state moves.
func (StateTransfer) Prepare(ctx context.Context, from, to driver.Table) error {
	if err := to.Set(ctx, movingAddress, []driver.Cell{{Field: movingField, Value: []byte{1}}}, movingTime); err != nil {
		return err
	}
	return mirror(ctx, from, to)
}

// Complete runs once no tracker depends on MySQL. Repeating it changes nothing.
func (StateTransfer) Complete(ctx context.Context, from, to driver.Table) error {
	if err := mirror(ctx, from, to); err != nil {
		return err
	}
	return to.Remove(ctx, movingAddress, movingField)
}

// mirror makes the documents in one table those of another, for as long as no tracker may change them.
func mirror(ctx context.Context, from, to driver.Table) error {
	copyCell := func(cell driver.Cell) error {
		return document.UpdateCell(ctx, to, address, cell.Field, 0, func(old []byte) ([]byte, error) {
			next, err := from.Get(ctx, address, cell.Field)
			if err != nil || bytes.Equal(old, next) {
				return nil, cmp.Or(err, document.ErrUnchanged)
			}
			if held, err := moving(ctx, to); !held {
				return nil, cmp.Or(err, document.ErrUnchanged)
			}
			return next, nil
		})
	}
	if err := driver.EachCell(ctx, to, address, "", copyCell); err != nil { // for those that have been deleted
		return err
	}
	return driver.EachCell(ctx, from, address, "", copyCell)
}
