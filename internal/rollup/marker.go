package rollup

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/repository"
)

// Marker records what writes have touched. Its methods are safe for concurrent use.
type Marker struct {
	// Table returns the table that holds the control state now.
	Table func() repository.Table
	// Flags, if not nil, returns the flags that this process has adopted. A build changes them before it begins, so a
	// site that has no rollups need not be asked again until then.
	Flags func() int64

	last atomic.Pointer[sighting]
}

// sighting is the catalog as it was at one moment.
type sighting struct {
	rollups []rollup
	queues  [lanes]queue
	table   repository.Table
	flags   int64
	at      time.Time
}

func (m *Marker) look(ctx context.Context) (*sighting, error) {
	s := &sighting{table: m.Table(), at: time.Now()}
	if m.Flags != nil {
		s.flags = m.Flags()
	}
	d, err := loadCatalog(ctx, s.table)
	if err != nil {
		return nil, err
	}
	s.rollups, s.queues = d.Value.active(), d.Value.Queues
	m.last.Store(s)
	return s, nil
}

// guess returns a catalog that may be out of date, unless it has no rollups.
func (m *Marker) guess(ctx context.Context) (*sighting, error) {
	switch s := m.last.Load(); {
	case s == nil:
	case len(s.rollups) > 0 && time.Since(s.at) < 100*time.Millisecond:
		return s, nil
	case len(s.rollups) == 0 && m.Flags != nil && m.Flags() == s.flags:
		return s, nil
	}
	return m.look(ctx)
}

// InUse reports whether the site has a rollup.
func (m *Marker) InUse(ctx context.Context) (bool, error) {
	s, err := m.guess(ctx)
	return err == nil && len(s.rollups) > 0, err
}

// Mark durably records entries that have just been put or deleted.
func (m *Marker) Mark(ctx context.Context, entries []repository.Entry) error {
	late := time.Now().Add(-LateAfter).UnixMicro()
	_, err := m.post(ctx, func(rollups []rollup) (byLane [lanes]marks) {
		byLane[recentLane], byLane[lateLane] = marks{}, marks{}
		for _, r := range rollups {
			for _, entry := range entries {
				// Rows of other types are marked too, since one may hide a row that was counted.
				if entry.Partition.Index != r.Index {
					continue
				}
				l, at := recentLane, second(entry.Key.Time)
				if entry.Key.Time < late {
					l = lateLane
				}
				byLane[l].add(r.ID, entry.Partition.Value, span{at, at + 1})
			}
		}
		return byLane
	})
	if err != nil {
		return fmt.Errorf("mark the rollups: %w", err)
	}
	return nil
}

// post adds marks to the open rounds. They count once a later look finds those still open, and the same rollups.
// So no clock has a say in whether a worker meets them.
func (m *Marker) post(ctx context.Context, marksFor func([]rollup) [lanes]marks) (placed [lanes]posting, err error) {
	ctx, cancel := context.WithTimeout(ctx, control.AttemptTimeout)
	defer cancel()
	before, err := m.guess(ctx)
	if err != nil {
		return placed, err
	}
	for len(before.rollups) > 0 {
		for l, made := range marksFor(before.rollups) {
			if placed[l], err = made.post(ctx, before.table, lane(l).round(before.queues[l].Open), time.Now()); err != nil {
				return placed, err
			}
		}
		after, err := m.look(ctx)
		if err != nil {
			return placed, err
		}
		held := after.table == before.table && slices.EqualFunc(after.rollups, before.rollups, func(a, b rollup) bool { return a.ID == b.ID })
		for l := range lanes {
			if len(placed[l].fields) > 0 && after.queues[l].Open != before.queues[l].Open {
				held = false
				_ = placed[l].remove(ctx) // only to leave no litter
			}
		}
		if held {
			break
		}
		before = after
	}
	return placed, nil
}

// posting is some cells of a round.
type posting struct {
	table  repository.Table
	round  repository.Address
	fields []string
}

func (m marks) post(ctx context.Context, table repository.Table, round repository.Address, made time.Time) (posting, error) {
	p := posting{table: table, round: round}
	var cells []repository.Cell
	for _, value := range m.cells() {
		field := markField(made)
		cells, p.fields = append(cells, repository.Cell{Field: field, Value: value}), append(p.fields, field)
	}
	if len(cells) == 0 {
		return p, nil
	}
	return p, table.Set(ctx, round, cells, 0)
}

func (p posting) remove(ctx context.Context) error {
	for some := range slices.Chunk(p.fields, 1000) {
		if err := p.table.Remove(ctx, p.round, some...); err != nil {
			return err
		}
	}
	return nil
}
