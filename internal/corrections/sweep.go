package corrections

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	pollEvery     = time.Second
	takeOverEvery = 5 * time.Second
	probeTimeout  = 5 * time.Second
	leaseTTL      = 10 * time.Second
	// routineCooldown is the least time between two rounds of routine work, so that one scan serves many corrections.
	routineCooldown = time.Minute
	scanConcurrency = 8
)

// Maintain finishes the corrections that writes have left, until ctx ends. It reports failures and goes on.
func (w *Writer) Maintain(ctx context.Context, report func(error)) {
	task := func(interval time.Duration, work func(current, former *Notes) error) periodic.Task {
		return periodic.Task{
			Interval: interval,
			Do:       func(context.Context) error { return work(w.notes()) },
			Report:   func(err error) { report(fmt.Errorf("settle corrections: %w", err)) },
		}
	}
	periodic.Run(ctx,
		task(pollEvery, func(notes, _ *Notes) error { return notes.corrected.follow(ctx) }),
		task(pollEvery, func(notes, _ *Notes) error { return w.workUnderLease(ctx, notes, notes.urgent, 0) }),
		task(routineCooldown/6, func(notes, _ *Notes) error { return w.workUnderLease(ctx, notes, notes.routine, routineCooldown) }),
		task(maxDelay, func(notes, _ *Notes) error { return notes.convertOldNotes(ctx, notes.table) }),
		task(takeOverEvery, func(notes, former *Notes) error { return takeOver(ctx, notes, former, time.Minute) }),
	)
}

// Sweep finishes the corrections that have left an earlier version visible. If none of those is this writer's
// own, it leaves them to a process that is already at work. After an error they are still noted.
func (w *Writer) Sweep(ctx context.Context) error {
	notes, former := w.notes()
	err := errors.Join(takeOver(ctx, notes, former, time.Second), notes.convertOldNotes(ctx, notes.table))
	if w.hasBacklog.Swap(false) {
		return errors.Join(err, w.work(ctx, notes, notes.urgent))
	}
	return errors.Join(err, w.workUnderLease(ctx, notes, notes.urgent, 0))
}

// takeOver fetches what was noted in the former table during a move. That table may be down for good, so only errors
// in the notes themselves are returned.
func takeOver(ctx context.Context, notes, former *Notes, timeout time.Duration) error {
	if former == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := notes.TakeOver(ctx, former); errors.Is(err, driver.ErrNewerFormat) || errors.Is(err, ErrDamagedNote) {
		return err
	}
	return nil
}

// workUnderLease works on a backlog unless another process does. No process then works on it for a cooldown, which
// grows with the time that the scans took, so that a trickle of corrections does not keep a long history being read.
func (w *Writer) workUnderLease(ctx context.Context, notes *Notes, b backlog, minCooldown time.Duration) error {
	if empty, err := b.isEmpty(ctx); err != nil || empty {
		return err
	}
	held, err := lease.Named(notes.table, "corrections/"+b.journal.family.Name, leaseTTL).Acquire(ctx)
	if held == nil {
		return err
	}
	start := time.Now()
	err = held.Explain(w.work(held.Context(), notes, b))
	took := time.Since(start)
	switch {
	case err != nil:
		held.Release()
	case minCooldown == 0:
		held.ReleaseAfter(min(took, leaseTTL))
	default:
		held.ReleaseAfter(max(minCooldown, 10*took))
	}
	if errors.Is(err, lease.ErrLost) {
		return nil
	}
	return err
}

// work scans the history of each user in a backlog. One that cannot be read goes to the backlog's end.
func (w *Writer) work(ctx context.Context, notes *Notes, b backlog) error {
	var skipped error
	err := b.drain(ctx, func(pending byUser) error {
		// While the store is down, moving every note to the backlog's end would load the table for nothing.
		if err := w.probe(ctx); err != nil {
			return err
		}
		unread, cause, err := w.scanAndMark(ctx, notes, pending)
		if err != nil {
			return err
		}
		if len(unread) == 0 {
			w.skipReadsUntil.Store(nil)
			return nil
		}
		if len(unread) == len(pending) && skipped != nil { // only the users that were put back are left
			return cause
		}
		skipped = cause
		return b.add(ctx, unread)
	})
	return errors.Join(skipped, err)
}

// probe reads a random user, so that one server that is down does not make every probe fail.
func (w *Writer) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := w.store.Read(ctx, driver.History(rand.Text()), driver.Everything(1))
	return err
}

// scanAndMark marks every replaced row of the events. It returns those whose history could not be read, and one reason.
func (w *Writer) scanAndMark(ctx context.Context, notes *Notes, pending byUser) (unread byUser, cause, err error) {
	const markersPerWrite = 500
	cutoff := w.schema().Cutoff(time.Now())
	unread = byUser{}
	var mu sync.Mutex
	var replaced []driver.Row
	// gather returns the rows that are due to be marked.
	gather := func(userID string, rows []driver.Row, failure error) (due []driver.Row) {
		mu.Lock()
		defer mu.Unlock()
		if failure != nil {
			unread[userID] = pending[userID]
			cause = failure
		}
		replaced = append(replaced, rows...)
		if len(replaced) >= markersPerWrite {
			due, replaced = replaced, nil
		}
		return due
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(scanConcurrency)
	for userID, versions := range pending {
		group.Go(func() error {
			found := newFindings(versions)
			failure := found.scan(groupCtx, w.store, userID, cutoff)
			return w.mark(groupCtx, notes, gather(userID, found.replaced(), failure))
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	return unread, cause, w.mark(ctx, notes, replaced)
}
