package eraser

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// batchEntries is how many entries a worker gathers, of one user or of many, before it erases them.
	batchEntries = 2000
	// trackerTurn keeps a large request from holding up the others.
	trackerTurn = 5 * time.Second
)

// Advance gives each open request a turn, unless another process is working on it. Trackers call it every second.
func (e *Eraser) Advance(ctx context.Context) error { return e.advance(ctx, "", trackerTurn) }

// advance works on one request, or on all if id is empty.
func (e *Eraser) advance(ctx context.Context, id string, turn time.Duration) error {
	state, err := e.Control.State(ctx)
	if err != nil {
		return err
	}
	if state.Retired {
		e.completeTransfer(ctx)
	}
	requests, err := document.LoadAll[open](ctx, e.Control.Table(), openRow)
	if err != nil || len(requests) == 0 {
		return err
	}
	if err := e.CheckConfig(ctx); err != nil {
		return err
	}
	r := e.newRun(state)
	defer r.close()
	r.turn = turn
	var first error
	for _, d := range slices.Backward(requests) {
		if id != "" && d.Field != id {
			continue
		}
		err := requestLease(d.Table, d.Field).Do(ctx, func(ctx context.Context) error { return r.advance(ctx, d) })
		if first == nil {
			first = err
		}
	}
	return first
}

// completeTransfer fetches the requests that a `migrator retire` has left in MySQL because it was cut short.
// MySQL may be gone for good, so it asks seldom and ignores a failure.
func (e *Eraser) completeTransfer(ctx context.Context) {
	const everySeconds = 600
	if e.Former == nil || time.Now().Unix()-e.formerTried.Load() < everySeconds {
		return
	}
	e.formerTried.Store(time.Now().Unix())
	probing, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if left, _ := e.Former.Slice(probing, openRow, "", 1); len(left) > 0 && (StateTransfer{}).Complete(ctx, e.Former, e.Control.Table()) != nil {
		e.formerTried.Store(0)
	}
}

func (r *run) advance(ctx context.Context, d *openDocument) error {
	if err := d.Reload(ctx); err != nil || !d.Exists() {
		return err
	}
	closed, err := d.Table.Get(ctx, receiptsRow, d.Field)
	if err != nil {
		return err
	}
	if d.Value.Chunks == 0 || closed != nil { // its process was killed while it stored the request, or the receipt
		return discard(ctx, d)
	}
	if d.Value.Receipt.Stage == Accepted {
		if err := r.hide(ctx, d, Request{}); err != nil {
			return err
		}
	}
	r.throttle(ctx)
	places := r.places()
	isGone := func(o Outcome) bool {
		return o.Owed && !slices.ContainsFunc(places, func(p place) bool { return p.name == o.Place })
	}
	var failures error
	for _, p := range places {
		failures = errors.Join(failures, r.removeFrom(ctx, d, p))
	}
	receipt := &d.Value.Receipt
	for _, o := range receipt.Places {
		if isGone(o) && o.Place != oldTablesName {
			receipt.addRemains("Whatever was in " + o.Place + ", which left the site or the config during the erasure.")
		}
	}
	receipt.Places = slices.DeleteFunc(receipt.Places, isGone)
	if failures != nil || len(receipt.Owed()) > 0 {
		return failures
	}
	return r.closeRequest(ctx, d)
}

// removeFrom removes the request's chunks from one place, for one turn.
func (r *run) removeFrom(ctx context.Context, d *openDocument, p place) error {
	start := time.Now()
	request := &d.Value
	if request.Removed == nil {
		request.Removed = map[string]int{}
	}
	for outcome := request.Receipt.outcome(p.name); outcome.Owed && (r.turn == 0 || time.Since(start) < r.turn); {
		index := request.Removed[p.name]
		users, err := loadChunk(ctx, d.Table, d.Field, index)
		if err != nil {
			return err
		}
		var removed int64
		if len(users) > 0 {
			err = r.attempt(p.name, func() (err error) {
				if removed, err = p.remove(ctx, users); err != nil { // the failure is noted in other requests too
					return errors.New(Redact(err, users...).Error())
				}
				return nil
			})
		}
		if err != nil {
			return r.noteProblem(ctx, d, &outcome.Problem, err, users)
		}
		request.Removed[p.name] = index + 1
		outcome.Removed += removed
		outcome.Problem = ""
		if outcome.Owed = index+1 < request.Chunks; !outcome.Owed {
			// What was found and is no longer there went in an attempt that was cut short, or with another pod's deletion.
			outcome.Found = max(outcome.Found, outcome.Removed)
			outcome.Removed = outcome.Found
		}
		if err := save(ctx, d); err != nil {
			return err
		}
		r.report(Progress{Step: "removing from " + p.name, Done: int64(index + 1), Total: int64(request.Chunks)})
		needs := func(o Outcome) bool { return request.Removed[o.Place] <= index }
		if !slices.ContainsFunc(request.Receipt.Places, needs) {
			if err := d.Table.Remove(ctx, family.ErasureUsers.Row(d.Field), chunkField(index)); err != nil {
				return err
			}
		}
	}
	return nil
}

// closeRequest passes a request that is removed everywhere on to the sweep.
func (r *run) closeRequest(ctx context.Context, d *openDocument) error {
	receipt := d.Value.Receipt.clone()
	receipt.Stage, receipt.Removed, receipt.Problem = Removed, now(), ""
	for _, sentence := range r.Remains(r.state) { // the process that took the request may have had another config
		receipt.addRemains(sentence)
	}
	if err := r.countUnreadable(ctx, &receipt); err != nil {
		return r.noteProblem(ctx, d, &d.Value.Receipt.Problem, err, nil)
	}
	if err := setCell(ctx, d.Table, unsweptRow, d.Field, receipt.Requested); err != nil {
		return err
	}
	if err := setCell(ctx, d.Table, receiptsRow, d.Field, receipt); err != nil {
		return err
	}
	return discard(ctx, d)
}

func (r *run) countUnreadable(ctx context.Context, receipt *Receipt) error {
	ctx, cancel := erasure.WhileAdvancing(ctx, holderTimeout)
	defer cancel()
	for _, p := range r.places() {
		if p.unreadable == nil {
			continue
		}
		count, err := p.unreadable(ctx)
		if err != nil {
			return err
		}
		if receipt.outcome(p.name).Unreadable = count; count > 0 {
			receipt.addRemains(fmt.Sprintf("Unreadable %s that may concern these users: %d.", p.name, count))
		}
	}
	return nil
}

// removeRows erases a history last, since only it leads to the user's lookup entries.
func (r *run) removeRows(ctx context.Context, store Store, users []string) (int64, error) {
	list, err := r.Control.Erasures().Refresh(ctx)
	if err == nil {
		err = store.check(ctx)
	}
	if err != nil {
		return 0, err
	}
	var removed atomic.Int64
	err = inParallel(ctx, len(users), func(ctx context.Context, next func() (int, bool)) error {
		var lookups []driver.Entry
		var histories []driver.Extent // of the users who have been read to the end
		flush := func(atLeast int) error {
			if len(lookups)+len(histories) < atLeast {
				return nil
			}
			err := r.erase(ctx, store, lookups, append(erasure.Extents(list, lookups), histories...))
			lookups, histories = nil, nil
			return err
		}
		for i, ok := next(); ok; i, ok = next() {
			history := erasure.Extents(list, nil, users[i])
			err := r.eachPage(ctx, store, users[i], job.StepTimeout, func(rows []driver.Row) error {
				own, theirLookups := r.place(list, rows)
				removed.Add(int64(len(own)))
				history = slices.Compact(append(history, erasure.Extents(list, own)...))
				lookups = append(lookups, theirLookups...)
				return flush(batchEntries)
			})
			if err != nil {
				return err
			}
			histories = append(histories, history...)
			if err := flush(batchEntries); err != nil {
				return err
			}
		}
		return flush(1)
	})
	return removed.Load(), err
}

// place returns the entries of the rows that the list covers. They lack their content, which may be large.
func (r *run) place(list *erasure.List, rows []driver.Row) (histories, lookups []driver.Entry) {
	var entries []driver.Entry
	for i := range rows {
		if !list.Covers(rows[i].Key) {
			continue
		}
		bare := &driver.Row{Key: rows[i].Key}
		histories = append(histories, driver.Entry{Partition: driver.History(bare.Key.UserID), Row: bare})
		if rows[i].WellFormed() { // or else the sweep finds its lookups
			entries = r.schema.Place(entries[:0], &rows[i])
			for _, entry := range entries[1:] {
				lookups = append(lookups, driver.Entry{Partition: entry.Partition, Row: bare})
			}
		}
	}
	return histories, lookups
}

// conflicts is for a deletion that loses a deadlock to another.
var conflicts = retry.Policy{First: 50 * time.Millisecond, Max: time.Second, GiveUpAfter: 2 * time.Second}

// erase tells the rollups of some lookup entries, and erases the extents.
func (r *run) erase(ctx context.Context, store driver.Store, lookups []driver.Entry, extents []driver.Extent) error {
	ctx, cancel := context.WithTimeout(ctx, 10*job.StepTimeout)
	defer cancel()
	// The caller's list may be hours old, and a user whom it suppresses may have new events by now.
	list, err := r.Control.Erasures().Refresh(ctx)
	if err != nil {
		return err
	}
	extents = slices.DeleteFunc(extents, func(e driver.Extent) bool { return e.IsOfEvent() && !list.Covers(e.From) })
	// The rows are hidden already, so a mark that comes first is right, and survives a kill.
	if err := r.mark(ctx, lookups); err != nil {
		return err
	}
	return conflicts.Do(ctx, func() error { return store.Erase(ctx, extents) })
}

func (r *run) mark(ctx context.Context, lookups []driver.Entry) error {
	if len(lookups) == 0 {
		return nil
	}
	return r.Rollups.Mark(ctx, lookups)
}

// markOldRows tells the rollups of the rows that are hidden in old tables. It removes none.
func (r *run) markOldRows(ctx context.Context, users []string) (int64, error) {
	list, err := r.Control.Erasures().Refresh(ctx)
	if err != nil {
		return 0, err
	}
	if inUse, err := r.Rollups.InUse(ctx); err != nil || !inUse {
		return 0, err
	}
	tables, err := r.listOldTables(ctx)
	if err != nil {
		return 0, err
	}
	return 0, inParallel(ctx, len(users), func(ctx context.Context, next func() (int, bool)) error {
		var lookups []driver.Entry
		gather := func(rows []driver.Row) error {
			_, more := r.place(list, rows)
			if lookups = append(lookups, more...); len(lookups) < batchEntries {
				return nil
			}
			full := lookups
			lookups = nil
			return r.mark(ctx, full)
		}
		for i, ok := next(); ok; i, ok = next() {
			for _, table := range tables {
				if err := r.eachPage(ctx, table, users[i], job.StepTimeout, gather); err != nil {
					return err
				}
			}
		}
		return r.mark(ctx, lookups)
	})
}
