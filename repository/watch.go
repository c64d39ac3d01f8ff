package repository

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// Most reads of a journal look back only as far as writes usually take. Every so often one looks back by lateness.
	usualLateness = 2 * time.Second
	thoroughEvery = 5 * time.Second
)

// watch is one process's copy of a register.
type watch struct {
	of   *register
	made time.Time
	list watchList
	read atomic.Pointer[time.Time] // when the last finished read began

	lock     chan struct{} // held while reading, for the fields below
	settled  string        // the position up to which no cell can have been missed
	readFrom time.Time     // read, by the table's clock
	thorough time.Time     // when the last read from there began
}

func (g *register) newWatch() *watch {
	return &watch{of: g, made: time.Now(), lock: make(chan struct{}, 1)}
}

func (w *watch) isLoaded() bool { return w.read.Load() != nil }

func (w *watch) covers(asOf time.Time) bool {
	read := w.read.Load()
	return read != nil && read.After(asOf)
}

// refresh adds the members that were registered before asOf. Callers that wait together share one read, and one that
// is cut short is continued by the next.
func (w *watch) refresh(ctx context.Context, asOf time.Time) error {
	if w.covers(asOf) {
		return nil
	}
	select {
	case w.lock <- struct{}{}:
		defer func() { <-w.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if w.covers(asOf) {
		return nil
	}
	start := time.Now()
	now, err := w.of.journal.clock.now(ctx)
	if err != nil {
		return err
	}
	after, settled := max(w.settled, w.of.start(now)), positionAt(now.Add(-lateness))
	isThorough := start.Sub(w.thorough) > thoroughEvery
	if !isThorough {
		after = positionAt(w.readFrom.Add(-usualLateness))
	}
	err = w.of.journal.read(ctx, after, func(cells []driver.Cell) error {
		for _, cell := range cells {
			hashes, _, err := parseMembers(cell)
			if err != nil {
				return err
			}
			w.list.add(hashes)
		}
		if isThorough {
			w.settled = min(cells[len(cells)-1].Field, settled)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if isThorough {
		w.settled, w.thorough = settled, start
	}
	w.readFrom = now
	w.read.Store(&start)
	return nil
}
