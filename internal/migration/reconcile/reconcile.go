// Package reconcile copies, verifies and repairs a site's stores.
//
// Each of these is a job (see package job), whose plan lies in the control table with a fencing token. Its result counts
// only if the state still honours that token when it ends.
package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Worker runs jobs on a site.
type Worker struct {
	Control *control.Control
	// Stores is indexed by composite.Side. A store that the site does not have is nil.
	Stores [2]driver.Store
	// Tables are the old tables, which the Old store reads and scans too. It is nil if none is mapped.
	Tables driver.ForeignTables
	// Logs holds the binary log of each server that has old tables, unless the config turns it off.
	Logs []feed.Source
	// Clock is Cassandra's. It is nil where something else stands in for that.
	Clock driver.Clock
	// Own is the Old store without the old tables, and is only read. It is nil if there is no such store.
	Own driver.OwnStore
	// Kept holds the copies of deleted rows. Its table is nil if the config has no Cassandra.
	Kept vanished.Kept
	// Pod returns the New store and its table as one data centre has them. It is nil if the config has no Cassandra.
	Pod func(name string) (driver.Store, driver.Table)
	// Admits, if not nil, refuses a state that this worker's config does not fit.
	Admits func(phase.State) error
	// BeforePaying, if not nil, is called once there is debt to pay. It is for a process that has not checked its Cassandra.
	BeforePaying func(context.Context) error
	// MayFollow, if not nil, reports whether this process can write the old tables' changes to Cassandra now.
	MayFollow func(context.Context) bool
	// Erased is the filter that the stores and tables have, if any.
	Erased erasure.Filter
	// IsErasing, if not nil, reports whether some erasure is not done yet.
	IsErasing func(context.Context) (bool, error)
	// Schema returns the schema under a state.
	Schema func(phase.State) driver.Schema

	job.Options
	Limits Limits

	// beforeCatchUp holds the plans that nobody was working on when CatchUp was first called.
	beforeCatchUp planIDs
}

// withoutOldTables returns the store of one side, for reads that need not search the old tables.
func (w *Worker) withoutOldTables(side composite.Side) driver.Store {
	if side == composite.Old && w.Tables != nil {
		return w.Own
	}
	return w.Stores[side]
}

// listTables returns the old tables that exist now.
func (w *Worker) listTables(ctx context.Context) ([]driver.ForeignTable, error) {
	if w.Tables == nil {
		return nil, nil
	}
	return w.Tables.List(ctx)
}

// authorise waits until the rule allows a job, and returns the state under which it did.
func (w *Worker) authorise(ctx context.Context, rule func(phase.State, []phase.Report) (phase.FencingToken, error)) (state phase.State, token phase.FencingToken, err error) {
	err = control.Patiently(ctx, func() (err error) {
		if state, err = w.Control.Advance(ctx); err != nil {
			return err
		}
		reports, err := w.Control.Reports(ctx)
		if err == nil && w.Admits != nil { // advancing may just have made a part required
			err = w.Admits(state)
		}
		if err == nil {
			token, err = rule(state, reports)
		}
		return err
	})
	return state, token, err
}

// Limits says when a job yields to live traffic. A zero field sets no limit.
type Limits struct {
	ReplicaLag time.Duration
	// Latency limits the time of a read of one row, which the worker tries on each store every second.
	Latency time.Duration
	// TrackerLag limits the Kafka records that wait for the trackers.
	TrackerLag int64
}

// DefaultLimits yield before readers and producers would notice much.
var DefaultLimits = Limits{ReplicaLag: 10 * time.Second, Latency: time.Second, TrackerLag: 100_000}

// pace is for work that has no checkpoints, and obeys the throttle and the limits as a job does.
func (w *Worker) pace() job.Pace {
	return job.Pace{Table: w.Control.Table(), Rate: w.Rate, Yield: w.exceededLimit}
}

// exceededLimit says which limit is exceeded, if any. It ignores failures: the job meets them too, and reports them better.
func (w *Worker) exceededLimit(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second+2*w.Limits.Latency)
	defer cancel()
	if limit := w.Limits.TrackerLag; limit > 0 {
		leases, _ := w.Control.Leases(ctx)
		lag := int64(0)
		for _, lease := range leases {
			lag += lease.Lag
		}
		if lag > limit {
			return fmt.Sprintf("the trackers lag by %d records, over --max-tracker-lag %d", lag, limit)
		}
	}
	if limit := w.Limits.ReplicaLag; limit > 0 && w.Tables != nil {
		tables, _ := w.Tables.Candidates(ctx)
		for _, table := range tables {
			if lag, err := table.ReplicaLag(ctx); err == nil && lag > limit {
				return fmt.Sprintf("the replica of %s lags by %s, over --max-replica-lag %s", table.Name(), lag, limit)
			}
		}
	}
	for side := range w.Stores {
		store := w.withoutOldTables(composite.Side(side)) // an old table may lack the index for this read
		if limit := w.Limits.Latency; limit > 0 && store != nil {
			start := time.Now()
			if _, err := store.Read(ctx, driver.History("crossfade latency probe"), driver.Everything(1)); err == nil && time.Since(start) > limit {
				return fmt.Sprintf("a read of %s took %s, over --max-latency %s", store.Name(), time.Since(start).Round(time.Millisecond), limit)
			}
		}
	}
	return ""
}
