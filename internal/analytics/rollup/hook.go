package rollup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/repository/driver"
)

// Hook is told of every change to a store's events: a tracker's write, a job's write or deletion, or a change to an
// old table. It leaves the marks from which the workers learn what to compute. Its methods are safe for concurrent use.
type Hook struct {
	// Table returns the current control table.
	Table func() driver.Table
	// Generation, if not nil, returns the generation of the state that this process has adopted. Every build raises it
	// first, so a hook that has found no rollups need not look again until it changes.
	Generation func() int64
	// Spool, if not nil, returns the table that takes marks while Table fails, or nil if the phase has none. It also says
	// whether Table is known to be down, so that no write waits for it.
	Spool func() (spool driver.Table, tableIsDown bool)

	last      atomic.Pointer[snapshot]
	failed    failedWrites
	hasMarked atomic.Bool
}

// Change stores an intent, calls apply to change the entries, and then stores their mark. The rollups count the change
// even if it fails halfway or this process dies.
func (h *Hook) Change(ctx context.Context, entries []driver.Entry, apply func(context.Context) error) (err error) {
	w := newWrite(ctx)
	intent := h.failed.covering(entries)
	if intent == nil {
		intent = w
		w.spooled, err = h.post(ctx, false, func(s *snapshot) queueCells { return asIntents(w.marks(entries, s)) })
		if err != nil {
			return fmt.Errorf("tell the rollups of a write: %w", err)
		}
	}
	if intent == w && !w.coversAll && len(w.covered) == 0 { // the site had no rollups, but one may be added during the write
		if err := apply(ctx); err != nil {
			return err
		}
		return h.mark(ctx, entries, w)
	}
	limited, cancel := context.WithDeadline(ctx, intent.began.Add(writeTimeout))
	defer cancel()
	err = apply(limited)
	if err == nil {
		err = h.mark(ctx, entries, w)
	}
	if err != nil {
		h.failed.add(entries, intent)
		return err
	}
	for _, complete := range h.failed.stored(entries) {
		// If this mark fails, its intent merely waits for intentTimeout.
		_, _ = h.post(ctx, complete.spooled, func(*snapshot) queueCells { return complete.cells })
	}
	return nil
}

// Mark is Change for entries that have changed already. It stores no intent, so a caller that is killed must repeat it.
func (h *Hook) Mark(ctx context.Context, entries []driver.Entry) error {
	return h.mark(ctx, entries, newWrite(ctx))
}

func (h *Hook) mark(ctx context.Context, entries []driver.Entry, w *write) error {
	if _, err := h.post(ctx, w.spooled, func(s *snapshot) queueCells { return w.marks(entries, s) }); err != nil {
		return fmt.Errorf("mark the rollups: %w", err)
	}
	return nil
}

// InUse reports whether a site has a rollup.
func InUse(ctx context.Context, table driver.Table) (bool, error) {
	d, err := loadCatalog(ctx, table)
	return len(d.Value.active()) > 0, err
}

// snapshot is what a writer needs of the catalog, as it was at one moment.
type snapshot struct {
	indexes    []string // those that have rollups
	allIndexes bool     // set if the catalog could not be read, so that every index must be marked
	queues     [queueCount]queue
	table      driver.Table
	generation int64
	at         time.Time
}

func (s *snapshot) inUse() bool { return s.allIndexes || len(s.indexes) > 0 }

func (h *Hook) newSnapshot(ctx context.Context) (*snapshot, error) {
	s := &snapshot{table: h.Table(), at: time.Now()}
	if h.Generation != nil {
		s.generation = h.Generation()
	}
	d, err := loadCatalog(ctx, s.table)
	if err != nil {
		return nil, err
	}
	for _, r := range d.Value.active() {
		s.indexes = append(s.indexes, r.Index)
	}
	s.queues = d.Value.Queues
	h.last.Store(s)
	return s, nil
}

// validSnapshot returns the last snapshot if no build has begun since, and otherwise nil.
func (h *Hook) validSnapshot() *snapshot {
	if s := h.last.Load(); s != nil && h.Generation != nil && h.Generation() == s.generation {
		return s
	}
	return nil
}

// recentSnapshot may be out of date, but never says wrongly that there are no rollups.
func (h *Hook) recentSnapshot(ctx context.Context) (*snapshot, error) {
	if s := h.last.Load(); s != nil && s.inUse() && time.Since(s.at) < 100*time.Millisecond {
		return s, nil
	}
	if s := h.validSnapshot(); s != nil && !s.inUse() {
		return s, nil
	}
	return h.newSnapshot(ctx)
}

// queueCells holds marks in their stored form, by queue.
type queueCells [queueCount][]driver.Cell

// post adds cells to the open rounds of the control table, or else to those of the spool.
func (h *Hook) post(ctx context.Context, preferSpool bool, cellsFor func(*snapshot) queueCells) (spooled bool, err error) {
	var spool driver.Table
	var tableIsDown bool
	if h.Spool != nil {
		spool, tableIsDown = h.Spool()
	}
	if spool == nil {
		return false, h.postToControl(ctx, control.AttemptTimeout, cellsFor)
	}
	if !preferSpool && !tableIsDown {
		if err := h.postToControl(ctx, spoolAfter, cellsFor); err == nil || ctx.Err() != nil {
			return false, err
		}
	}
	spoolErr := h.postToSpool(ctx, spool, cellsFor)
	if spoolErr == nil {
		return true, nil
	}
	// Perhaps it is the spool that is down, and the control table was only slow.
	if err := h.postToControl(ctx, control.AttemptTimeout, cellsFor); err != nil {
		return false, errors.Join(spoolErr, err)
	}
	return false, nil
}

func (h *Hook) postToControl(ctx context.Context, timeout time.Duration, cellsFor func(*snapshot) queueCells) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return retry.Reissue(ctx, func(ctx context.Context) error {
		before, err := h.recentSnapshot(ctx)
		if err != nil || !before.inUse() {
			return err
		}
		h.hasMarked.Store(true)
		return postToOpenRounds(ctx, before, h.newSnapshot, cellsFor)
	})
}

// postToOpenRounds adds cells to the rounds that are open in a snapshot. It repeats that until a later snapshot shows the
// same rounds and indexes, which proves, without any clock, that a worker will read the cells.
func postToOpenRounds(ctx context.Context, before *snapshot, reload func(context.Context) (*snapshot, error), cellsFor func(*snapshot) queueCells) error {
	for before.inUse() {
		made := cellsFor(before)
		for id, cells := range made {
			if err := setCells(ctx, before.table, queueID(id).round(before.queues[id].Open), cells); err != nil {
				return err
			}
		}
		after, err := reload(ctx)
		if err != nil {
			return err
		}
		same := after.table == before.table && after.allIndexes == before.allIndexes && slices.Equal(after.indexes, before.indexes)
		for id, cells := range made {
			if open := before.queues[id].Open; len(cells) > 0 && after.queues[id].Open != open {
				same = false
				_ = removeFields(ctx, before.table, queueID(id).round(open), fieldsOf(cells)) // a failure only wastes space
			}
		}
		if same {
			break
		}
		before = after
	}
	return nil
}

// postCells adds marks that are encoded already to one queue of a table.
func postCells(ctx context.Context, table func() driver.Table, id queueID, cells []driver.Cell) error {
	var made queueCells
	made[id] = cells
	return (&Hook{Table: table}).postToControl(ctx, control.AttemptTimeout, func(*snapshot) queueCells { return made })
}
