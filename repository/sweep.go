package repository

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	pollEvery     = time.Second
	takeOverEvery = 5 * time.Second
	probeTimeout  = 5 * time.Second
	// routineRest is the least time between two rounds of routine work, during which a user's corrections gather.
	routineRest     = time.Minute
	scanConcurrency = 8
)

// Maintain finishes the corrections that writes have left, until ctx ends. It reports failures and goes on.
func (r *Repository) Maintain(ctx context.Context, report func(error)) {
	var loops sync.WaitGroup
	every := func(pause time.Duration, work func(current, former *Notes) error) {
		loops.Go(func() {
			for ctx.Err() == nil {
				if err := work(r.notes()); err != nil && ctx.Err() == nil {
					report(fmt.Errorf("settle corrections: %w", err))
				}
				select {
				case <-ctx.Done():
				case <-time.After(pause):
				}
			}
		})
	}
	every(pollEvery, func(notes, _ *Notes) error { return notes.corrected.follow(ctx) })
	every(pollEvery, func(notes, _ *Notes) error { return r.workInTurn(ctx, notes, notes.urgent, 0) })
	every(routineRest/6, func(notes, _ *Notes) error { return r.workInTurn(ctx, notes, notes.routine, routineRest) })
	every(lateness, func(notes, _ *Notes) error { return notes.convertOldNotes(ctx, notes.table) })
	every(takeOverEvery, func(notes, former *Notes) error { return takeOver(ctx, notes, former, time.Minute) })
	loops.Wait()
}

// Sweep finishes the corrections that have left an earlier version in sight. If none of those is this repository's
// own, it leaves them to a process that is already at work. After an error they are still noted.
func (r *Repository) Sweep(ctx context.Context) error {
	notes, former := r.notes()
	err := errors.Join(takeOver(ctx, notes, former, time.Second), notes.convertOldNotes(ctx, notes.table))
	if r.hasBacklog.Swap(false) {
		return errors.Join(err, r.work(ctx, notes, notes.urgent))
	}
	return errors.Join(err, r.workInTurn(ctx, notes, notes.urgent, 0))
}

// takeOver gathers what was noted while the notes moved. Their former table may be down for good, which is no failure.
func takeOver(ctx context.Context, notes, former *Notes, patience time.Duration) error {
	if former == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := notes.TakeOver(ctx, former); errors.Is(err, ErrNewerFormat) || errors.Is(err, errDamagedNote) {
		return err
	}
	return nil
}

// workInTurn works on a backlog unless another process does. All then rest, for longer after long scans, so that a
// steady trickle of corrections does not keep a long history being read.
func (r *Repository) workInTurn(ctx context.Context, notes *Notes, b backlog, leastRest time.Duration) error {
	if empty, err := b.isEmpty(ctx); err != nil || empty {
		return err
	}
	var failure error
	err := b.inTurn(ctx, func() time.Duration {
		start := time.Now()
		if failure = r.work(ctx, notes, b); failure != nil {
			return 0
		}
		took := time.Since(start)
		if leastRest == 0 {
			return min(took, turnTTL)
		}
		return max(leastRest, 10*took)
	})
	return errors.Join(failure, err)
}

// work scans the history of each user in a backlog. One that cannot be read goes to the backlog's end.
func (r *Repository) work(ctx context.Context, notes *Notes, b backlog) error {
	var skipped error
	err := b.drain(ctx, func(pending corrections) error {
		// While the store is down, moving the notes would only wear the table.
		if err := r.probe(ctx); err != nil {
			return err
		}
		unread, cause, err := r.settle(ctx, notes, pending)
		if err != nil {
			return err
		}
		if len(unread) == 0 {
			r.deferUntil.Store(nil)
			return nil
		}
		if len(unread) == len(pending) && skipped != nil { // the round has come to those that were put back
			return cause
		}
		skipped = cause
		return b.add(ctx, unread)
	})
	return errors.Join(skipped, err)
}

// probe asks for another user each time, so that one server that is down does not stand for all.
func (r *Repository) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := r.store.Read(ctx, driver.History(rand.Text()), driver.Everything(1))
	return err
}

// settle marks every replaced row of the events. It returns those whose history could not be read, and one reason.
func (r *Repository) settle(ctx context.Context, notes *Notes, pending corrections) (unread corrections, cause, err error) {
	const markersPerWrite = 500
	cutoff := r.Schema().Cutoff(time.Now())
	unread = corrections{}
	var mu sync.Mutex
	var replaced []driver.Row
	// gather returns the rows that are due to be marked.
	gather := func(userID string, rows []driver.Row, failure error) (due []driver.Row) {
		mu.Lock()
		defer mu.Unlock()
		if failure != nil {
			unread[userID], cause = pending[userID], failure
		}
		if replaced = append(replaced, rows...); len(replaced) >= markersPerWrite {
			due, replaced = replaced, nil
		}
		return due
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(scanConcurrency)
	for userID, versions := range pending {
		group.Go(func() error {
			found := newFindings(versions)
			failure := found.scan(groupCtx, r.store, userID, cutoff)
			return r.mark(groupCtx, notes, gather(userID, found.replaced(), failure))
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	return unread, cause, r.mark(ctx, notes, replaced)
}
