package rollup

import (
	"context"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// controlPatience is how long a write waits for the control table before it turns to the spool.
const controlPatience = time.Second

// NewSpool returns the part of a table where marks wait while the control table fails. It has rounds of its own.
func NewSpool(table driver.Table) driver.Table { return &spoolTable{table} }

type spoolTable struct{ table driver.Table }

func (t *spoolTable) address(at driver.Address) driver.Address {
	return family.RollupSpool.Row(at.Family + "/" + at.Key)
}

func (t *spoolTable) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	return t.table.Get(ctx, t.address(at), field)
}

func (t *spoolTable) Slice(ctx context.Context, at driver.Address, after string, limit int) ([]driver.Cell, error) {
	return t.table.Slice(ctx, t.address(at), after, limit)
}

func (t *spoolTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return t.table.Set(ctx, t.address(at), cells, ttl)
}

func (t *spoolTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return t.table.Remove(ctx, t.address(at), fields...)
}

func (t *spoolTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	return t.table.Swap(ctx, t.address(at), field, old, next, ttl)
}

// postToSpool marks every index, unless this process has seen which have rollups.
func (m *Marker) postToSpool(ctx context.Context, spool driver.Table, cellsFor func(*sighting) laneCells) error {
	ctx, cancel := context.WithTimeout(ctx, control.AttemptTimeout)
	defer cancel()
	look := func(ctx context.Context) (*sighting, error) {
		s := &sighting{table: spool, blind: true}
		if known := m.remembered(); known != nil {
			s.indexes, s.blind = known.indexes, false
		}
		if !s.inUse() {
			return s, nil
		}
		d, err := loadCatalog(ctx, spool)
		s.queues = d.Value.Queues
		return s, err
	}
	before, err := look(ctx)
	if err != nil {
		return err
	}
	return postFrom(ctx, before, look, cellsFor)
}

// relay moves all that the spool holds to the control table. The fields stay the same, and with them the marks' ages.
func (w *Worker) relay(ctx context.Context) error {
	spool := w.site.Spool()
	if spool == nil {
		return nil
	}
	if err := relayAll(ctx, spool, w.site.Table); err != nil {
		return fmt.Errorf("fetch the marks that wait in Cassandra: %w", err)
	}
	return nil
}

func relayAll(ctx context.Context, spool driver.Table, table func() driver.Table) error {
	d, err := loadCatalog(ctx, spool)
	if err != nil {
		return err
	}
	for _, l := range []lane{recentLane, lateLane} {
		q := d.Value.Queues[l]
		if q.Todo != 0 { // an earlier attempt has closed it
			if err := relayRound(ctx, spool, table, l); err != nil {
				return err
			}
		}
		empty, err := l.closeRound(ctx, spool, queue{Open: q.Open})
		if err == nil && !empty {
			err = relayRound(ctx, spool, table, l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// relayRound moves the round that is closed, if there is one.
func relayRound(ctx context.Context, spool driver.Table, table func() driver.Table, l lane) error {
	d, err := loadCatalog(ctx, spool)
	if err != nil || d.Value.Queues[l].Todo == 0 {
		return err
	}
	q := d.Value.Queues[l]
	var fields []string
	err = driver.EachCellPage(ctx, spool, l.round(q.Open-1), "", 50, func(cells []driver.Cell) error {
		fields = append(fields, fieldsOf(cells)...)
		return postCells(ctx, table, l, cells)
	})
	if err != nil {
		return err
	}
	err = updateCatalog(ctx, spool, func(c *catalog) error {
		if c.Queues[l] != q {
			return errUnchanged
		}
		c.Queues[l].Todo = 0
		return nil
	})
	if err != nil {
		return err
	}
	return removeFields(ctx, spool, l.round(q.Open-1), fields)
}
