package rollup

import (
	"context"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// spoolAfter is how long a write waits for the control table before it turns to the spool.
const spoolAfter = time.Second

// newSpool returns the part of a table where marks wait while the control table fails. It has rounds of its own.
func newSpool(table driver.Table) driver.Table { return &spoolTable{table} }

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
func (h *Hook) postToSpool(ctx context.Context, spool driver.Table, cellsFor func(*snapshot) queueCells) error {
	ctx, cancel := context.WithTimeout(ctx, control.AttemptTimeout)
	defer cancel()
	reload := func(ctx context.Context) (*snapshot, error) {
		s := &snapshot{table: spool, allIndexes: true}
		if known := h.validSnapshot(); known != nil {
			s = &snapshot{table: spool, indexes: known.indexes}
		}
		if !s.inUse() {
			return s, nil
		}
		d, err := loadCatalog(ctx, spool)
		s.queues = d.Value.Queues
		return s, err
	}
	before, err := reload(ctx)
	if err != nil {
		return err
	}
	return postToOpenRounds(ctx, before, reload, cellsFor)
}

// drainSpool moves all marks from the spool to the control table. They keep their fields, and so their ages.
func (w *Worker) drainSpool(ctx context.Context) error {
	spool := w.tables.workerSpool(w.site.State())
	if spool == nil {
		return nil
	}
	for _, id := range []queueID{recentQueue, lateQueue} {
		if err := w.forwardQueue(ctx, spool, id); err != nil {
			return fmt.Errorf("fetch the marks that wait in Cassandra: %w", err)
		}
	}
	return nil
}

func (w *Worker) forwardQueue(ctx context.Context, spool driver.Table, id queueID) error {
	q, err := w.forwardClosedRound(ctx, spool, id) // an earlier attempt may have closed one and not finished it
	if err != nil {
		return err
	}
	if empty, err := id.closeRound(ctx, spool, q); err != nil || empty {
		return err
	}
	_, err = w.forwardClosedRound(ctx, spool, id)
	return err
}

// forwardClosedRound returns the queue as it is once no round is closed.
func (w *Worker) forwardClosedRound(ctx context.Context, spool driver.Table, id queueID) (queue, error) {
	d, err := loadCatalog(ctx, spool)
	q := d.Value.Queues[id]
	if err != nil || q.Todo == 0 {
		return q, err
	}
	var fields []string
	err = driver.EachCellPage(ctx, spool, id.round(q.Open-1), "", 50, func(cells []driver.Cell) error {
		fields = append(fields, fieldsOf(cells)...)
		return postCells(ctx, w.table, id, cells)
	})
	if err != nil {
		return q, err
	}
	done := queue{Open: q.Open}
	if err := id.replace(ctx, spool, q, done); err != nil {
		return q, err
	}
	return done, removeFields(ctx, spool, id.round(q.Open-1), fields)
}
