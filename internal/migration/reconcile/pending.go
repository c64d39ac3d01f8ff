package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/driver"
)

// Pending returns a test for the rows of old tables. It picks those that a change from before some time may still be
// on its way to, by a follower that is behind or by a copy of their table. It is for shadow reads.
func (w *Worker) Pending(ctx context.Context, before time.Time) (func(*driver.Row) bool, error) {
	state, err := w.Control.State(ctx)
	if err != nil {
		return nil, err
	}
	records, recordsErr := w.loadRecords(ctx, state)
	tables, err := w.listTables(ctx)
	return func(row *driver.Row) bool {
		name, _ := vanished.SplitID(row.Key.ID)
		isNamed := slices.Contains(namesOf(tables), name)
		return slices.ContainsFunc(tables, func(table driver.ForeignTable) bool {
			mayHoldIt := table.Name() == name || (!isNamed && table.Traits().IDColumn)
			return mayHoldIt && records.isOnItsWay(table, before)
		})
	}, errors.Join(recordsErr, err)
}

// isOnItsWay reports whether Cassandra is still to be given changes that were made to a table before some time.
func (r tableRecords) isOnItsWay(table driver.ForeignTable, before time.Time) bool {
	name, log := table.Name(), logOf(r.logs, table.Name())
	switch {
	case r.awaitsCopy(table):
		return true
	case log.leavesToPoller(table):
		return r.polled.Unlisted[name] == "" && r.polled.CaughtUp[name].Before(before)
	}
	return log.isUsable() && log.CaughtUp.Before(before)
}

// AwaitCoverage waits while FollowTasks, which some process must run, are catching up with what has been committed so far.
// It tells waiting of each Coverage that makes it wait, and returns the last one once its patience has ended.
func (w *Worker) AwaitCoverage(ctx context.Context, patience time.Duration, waiting func(Coverage)) (Coverage, error) {
	began := time.Now()
	if err := w.AwaitFollowers(ctx); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; {
		state, err := w.Control.State(ctx)
		if err != nil {
			return nil, err
		}
		polled, polledErr := w.loadPolled(ctx, state)
		coverage, err := w.Coverage(ctx, state)
		for i, table := range coverage {
			if table.State == Polled && polled.CaughtUp[table.Table].Before(began) {
				coverage[i] = TableCoverage{table.Table, CatchingUp, "has not been polled just now", followCommand}
			}
		}
		if err := errors.Join(polledErr, err); err != nil || !coverage.Has(CatchingUp) || time.Now().After(deadline) {
			return coverage, err
		}
		waiting(coverage)
		if err := periodic.Sleep(ctx, 250*time.Millisecond); err != nil {
			return nil, err
		}
	}
}
