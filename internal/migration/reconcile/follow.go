package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// followLeaseTTL is how soon another process takes over from one that was killed.
const followLeaseTTL = 4 * time.Second

// FollowTasks returns the work that keeps Cassandra's copies of the old tables current, from dual-write until retire.
// Any number of processes may run it. Report may be nil.
func (w *Worker) FollowTasks(report func(error)) []periodic.Task {
	return w.followTasks(report, func(job.Counts) {})
}

// LogTasks returns the part of FollowTasks that need not wait for the backfill.
func (w *Worker) LogTasks(report func(error)) (tasks []periodic.Task) {
	for _, follower := range w.Followers() {
		tasks = append(tasks, follower.Task(report))
	}
	return tasks
}

func (w *Worker) followTasks(report func(error), copied func(job.Counts)) []periodic.Task {
	if w.Tables == nil {
		return nil
	}
	quiet := *w
	quiet.Report = nil
	poll := func(ctx context.Context, state phase.State) error { return quiet.poll(ctx, state, report) }
	copyAlone := func(ctx context.Context, _ phase.State) error {
		alone, err := quiet.CopyAlone(ctx)
		if len(alone.Tables) > 0 { // the totals of a job that has failed come again
			copied(alone.Counts)
		}
		return err
	}
	showAgain := func(ctx context.Context, state phase.State) error {
		_, err := quiet.showAgain(ctx, state)
		return err
	}
	narrower := &dropNarrower{Worker: &quiet}
	return append(w.LogTasks(report),
		periodic.Task{Do: w.afterBackfill("show kept rows again", showAgain), Interval: 5 * time.Second, Report: report},
		periodic.Task{Do: w.afterBackfill("find the dropped rows", narrower.run), Interval: 5 * time.Second, Report: report},
		periodic.Task{Do: w.afterBackfill("poll the append-only tables", poll), Interval: pollEvery, Report: report},
		periodic.Task{Do: w.afterBackfill("copy old tables alone", copyAlone), Interval: time.Second, AfterFailure: 5 * time.Second, Report: report})
}

// afterBackfill returns a function that does some work under the lease of that name, once there is a copy to keep current.
func (w *Worker) afterBackfill(name string, work func(context.Context, phase.State) error) func(context.Context) error {
	return func(ctx context.Context) error {
		state, wanted, err := w.stateToFollow(ctx)
		if !wanted || !state.Cassandra.IsBackfilled() {
			return err
		}
		return lease.Named(w.Control.Table(), name, followLeaseTTL).Do(ctx, func(ctx context.Context) error { return work(ctx, state) })
	}
}

// Followed is what has happened since Follow was called, whichever process held the leases.
type Followed struct {
	// Counts is of the rows that were polled, or that this process copied with their whole table.
	job.Counts
	// Changes counts the inserts, updates and deletes that were applied from binary logs.
	Changes int64
	// Unfollowable names the tables whose changes nothing can follow as things are, whether they change or not.
	Unfollowable []phase.Blocker
}

func (f Followed) String() string {
	if f.Changes == 0 {
		return f.Counts.String()
	}
	return fmt.Sprintf("%s; %d changes applied from the binary log", f.Counts, f.Changes)
}

// Follow runs FollowTasks until ctx ends, the site is retired, or the config no longer fits it. It outlasts outages, and
// reports its totals and what has failed about once a second.
func (w *Worker) Follow(ctx context.Context, report func(Followed, error)) (Followed, error) {
	state, err := w.Control.State(ctx)
	if err != nil {
		return Followed{}, err
	}
	if state.Retired || state.Rung == phase.MySQL {
		_, refusal := state.StartBackfill(composite.New, nil)
		return Followed{}, refusal
	}
	tally := &followTally{Worker: w}
	if tally.last, err = w.loadFollowers(ctx, state); err != nil {
		return Followed{}, err
	}
	stop := periodic.Start(ctx, w.followTasks(tally.noteFailure, tally.noteCopied)...)
	var ended error
	for ended == nil && !state.Retired && periodic.Sleep(ctx, time.Second) == nil {
		now, _, err := w.stateToFollow(ctx)
		if _, refused := errors.AsType[*phase.Refusal](err); refused {
			ended = err
		} else if err == nil {
			state = now
			err = errors.Join(tally.update(ctx, state), tally.findUnfollowable(ctx, state))
		}
		if ended == nil && ctx.Err() == nil {
			totals, failure := tally.take()
			report(totals, errors.Join(err, failure))
		}
	}
	stop()
	briefly, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = tally.update(briefly, state) // otherwise the totals are a second old
	totals, _ := tally.take()
	return totals, ended
}

// followTally adds up what the tasks of one Follow do.
type followTally struct {
	*Worker
	last followers

	mu      sync.Mutex
	totals  Followed
	failure error
}

func (t *followTally) noteFailure(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure = err
}

func (t *followTally) noteCopied(counts job.Counts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Add(counts)
}

// take returns the totals, and the last failure since the call before.
func (t *followTally) take() (Followed, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	failure := t.failure
	t.failure = nil
	return t.totals, failure
}

// update adds what the stored progress has gained.
func (t *followTally) update(ctx context.Context, state phase.State) error {
	now, err := t.loadFollowers(ctx, state)
	if err != nil || state.Retired { // the progress stays behind in MySQL
		return err
	}
	before, after := t.last.polled.Counts, now.polled.Counts
	if !now.polled.Backfilled.Equal(t.last.polled.Backfilled) {
		before = job.Counts{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Add(job.Counts{
		Read: after.Read - before.Read, Written: after.Written - before.Written,
		Expired: after.Expired - before.Expired, Quarantined: after.Quarantined - before.Quarantined,
	})
	for server, progress := range now.logs {
		t.totals.Changes += progress.Changes - t.last.logs[server].Changes
	}
	t.last = now
	return nil
}

func (t *followTally) findUnfollowable(ctx context.Context, state phase.State) error {
	tables, listErr := t.listTables(ctx)
	records, err := t.loadRecords(ctx, state)
	var unfollowable Coverage
	for _, table := range tables {
		isPolledLater := table.Traits().AppendOnly && !records.baseline.Has(table.Name())
		if why, found := records.whyUnfollowable(table, state); found && !isPolledLater {
			why.Reason = "cannot be followed, as " + why.Reason
			unfollowable = append(unfollowable, why)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Unfollowable = unfollowable.Blockers()
	return errors.Join(listErr, err)
}

// behind names the tables that are new or have changed since their last copy, and whose changes nothing follows.
func (w *Worker) behind(ctx context.Context, state phase.State) ([]string, error) {
	records, recordsErr := w.loadRecords(ctx, state)
	tables, err := w.listTables(ctx)
	if err := errors.Join(recordsErr, err); err != nil {
		return nil, err
	}
	tables = slices.DeleteFunc(tables, func(table driver.ForeignTable) bool {
		return logOf(records.logs, table.Name()).isUsable() || records.polled.keepsUpWith(table.Name()) || records.pollerTakesUp(table)
	})
	changed, err := records.copied.Changed(ctx, tables)
	return append(slices.DeleteFunc(namesOf(tables), records.copied.Has), changed...), err
}
