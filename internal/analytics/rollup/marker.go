package rollup

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/repository/driver"
)

// Marker records what writes have touched. Its methods are safe for concurrent use.
type Marker struct {
	// Table returns the table that holds the control state now.
	Table func() driver.Table
	// Generation, if not nil, returns the flags that this process has adopted. A build changes them before it begins, so a
	// site that has no rollups need not be asked again until then.
	Generation func() int64
	// Spool, if not nil, returns the table that takes marks while Table fails, or nil if the phase has none. It also says
	// whether Table is known to fail now, so that no write waits for it.
	Spool func() (spool driver.Table, tableFails bool)

	last    atomic.Pointer[sighting]
	failed  failedWrites
	hasUsed atomic.Bool
}

// sighting is the catalog as it was at one moment.
type sighting struct {
	indexes []string // those that have rollups
	blind   bool     // it is not known which have
	queues  [lanes]queue
	table   driver.Table
	flags   int64
	at      time.Time
}

func (s *sighting) inUse() bool { return s.blind || len(s.indexes) > 0 }

func (m *Marker) flags() int64 {
	if m.Generation == nil {
		return 0
	}
	return m.Generation()
}

func (m *Marker) look(ctx context.Context) (*sighting, error) {
	s := &sighting{table: m.Table(), at: time.Now(), flags: m.flags()}
	d, err := loadCatalog(ctx, s.table)
	if err != nil {
		return nil, err
	}
	for _, r := range d.Value.active() {
		s.indexes = append(s.indexes, r.Index)
	}
	s.queues = d.Value.Queues
	m.last.Store(s)
	return s, nil
}

// remembered returns the last sighting if no build has begun since, and otherwise nil.
func (m *Marker) remembered() *sighting {
	if s := m.last.Load(); s != nil && m.Generation != nil && m.Generation() == s.flags {
		return s
	}
	return nil
}

// guess returns a catalog that may be out of date, unless it has no rollups.
func (m *Marker) guess(ctx context.Context) (*sighting, error) {
	if s := m.last.Load(); s != nil && s.inUse() && time.Since(s.at) < 100*time.Millisecond {
		return s, nil
	}
	if s := m.remembered(); s != nil && !s.inUse() {
		return s, nil
	}
	return m.look(ctx)
}

// InUse reports whether the site has a rollup.
func (m *Marker) InUse(ctx context.Context) (bool, error) {
	s, err := m.guess(ctx)
	return err == nil && s.inUse(), err
}

// HasMarked reports whether this marker has left anything in the control table.
func (m *Marker) HasMarked() bool { return m.hasUsed.Load() }

// laneCells is marks in their stored form.
type laneCells [lanes][]driver.Cell

// post adds cells to the open rounds of the control table, or else to those of the spool.
func (m *Marker) post(ctx context.Context, preferSpool bool, cellsFor func(*sighting) laneCells) (spooled bool, err error) {
	var spool driver.Table
	var tableFails bool
	if m.Spool != nil {
		spool, tableFails = m.Spool()
	}
	if spool == nil {
		return false, m.postToControl(ctx, control.AttemptTimeout, cellsFor)
	}
	if !preferSpool && !tableFails {
		if err := m.postToControl(ctx, controlPatience, cellsFor); err == nil || ctx.Err() != nil {
			return false, err
		}
	}
	spoolErr := m.postToSpool(ctx, spool, cellsFor)
	if spoolErr == nil {
		return true, nil
	}
	// The control table may have been merely slow, and the spool be what is down.
	if err := m.postToControl(ctx, control.AttemptTimeout, cellsFor); err != nil {
		return false, errors.Join(spoolErr, err)
	}
	return false, nil
}

func (m *Marker) postToControl(ctx context.Context, timeout time.Duration, cellsFor func(*sighting) laneCells) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return retry.Reissue(ctx, func(ctx context.Context) error {
		before, err := m.guess(ctx)
		if err != nil || !before.inUse() {
			return err
		}
		m.hasUsed.Store(true)
		return postFrom(ctx, before, m.look, cellsFor)
	})
}

// postFrom adds cells to the rounds that were open at a sighting. They count once a later look finds those still open,
// and the same indexes. So no clock has a say in whether a worker meets them.
func postFrom(ctx context.Context, before *sighting, look func(context.Context) (*sighting, error), cellsFor func(*sighting) laneCells) error {
	for before.inUse() {
		made := cellsFor(before)
		for l, cells := range made {
			if err := setCells(ctx, before.table, lane(l).round(before.queues[l].Open), cells); err != nil {
				return err
			}
		}
		after, err := look(ctx)
		if err != nil {
			return err
		}
		held := after.table == before.table && after.blind == before.blind && slices.Equal(after.indexes, before.indexes)
		for l, cells := range made {
			if len(cells) > 0 && after.queues[l].Open != before.queues[l].Open {
				held = false
				_ = removeFields(ctx, before.table, lane(l).round(before.queues[l].Open), fieldsOf(cells)) // only to leave no litter
			}
		}
		if held {
			break
		}
		before = after
	}
	return nil
}

// postCells adds finished cells to a lane of a table.
func postCells(ctx context.Context, table func() driver.Table, l lane, cells []driver.Cell) error {
	var made laneCells
	made[l] = cells
	return (&Marker{Table: table}).postToControl(ctx, control.AttemptTimeout, func(*sighting) laneCells { return made })
}

func setCells(ctx context.Context, table driver.Table, at driver.Address, cells []driver.Cell) error {
	if len(cells) == 0 {
		return nil
	}
	return table.Set(ctx, at, cells, 0)
}

func fieldsOf(cells []driver.Cell) (fields []string) {
	for _, cell := range cells {
		fields = append(fields, cell.Field)
	}
	return fields
}

func removeFields(ctx context.Context, table driver.Table, at driver.Address, fields []string) error {
	for some := range slices.Chunk(fields, 1000) {
		if err := table.Remove(ctx, at, some...); err != nil {
			return err
		}
	}
	return nil
}
