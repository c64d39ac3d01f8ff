package reconcile

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// A job and a follower may write the same copy in either order. The job stamps its writes with a time from before it read
// the rows, so they lose to whatever the follower makes of a later change.

// stamped is a store whose writes have an AsOf.
type stamped struct {
	driver.Store
	asOf time.Time
}

func (s stamped) Put(ctx context.Context, batch driver.Batch) error {
	batch.AsOf = s.asOf
	return s.Store.Put(ctx, batch)
}

// site returns the worker whose stores are the site's, and not those of some pods.
func (w *Worker) site() *Worker {
	if pod, isPod := w.Stores[composite.New].(podStore); isPod {
		return pod.site
	}
	return w
}

// stamp returns the AsOf for rows that are read from now on. It is zero where no follower can write.
func (w *Worker) stamp(ctx context.Context, state phase.State) (time.Time, error) {
	if len(w.Logs) == 0 || state.Retired || !state.Rung.Writes(composite.New) {
		return time.Time{}, nil
	}
	return w.now(ctx)
}

// stampCopy is stamp for a job that copies. It must come before the job's marks, which wait for the replicas.
func (w *Worker) stampCopy(ctx context.Context, spec jobSpec) (time.Time, error) {
	asOf, err := w.stamp(ctx, spec.state)
	if err != nil || asOf.IsZero() || spec.isReverse() {
		return asOf, err
	}
	if !w.coversTables(spec.token) {
		// The job reads Cassandra, which must not still show a copy whose removal has an earlier stamp.
		return asOf, w.site().AwaitFollowers(ctx)
	}
	for _, follower := range w.site().Followers() {
		if err := follower.Begin(ctx); err != nil {
			return asOf, err
		}
	}
	return asOf, nil
}

func (spec jobSpec) isReverse() bool {
	return spec.token.Source == composite.New && spec.token.Target == composite.Old
}

// stampLate gives this worker a stamp for a plan that has none, as those of release 0.1.0.
func (j *jobRun) stampLate(ctx context.Context, spec jobSpec) (err error) {
	if j.AsOf, err = j.stampCopy(ctx, spec); err != nil || j.AsOf.IsZero() || !j.coversTables(spec.token) {
		return err
	}
	tables, err := j.listTables(ctx)
	if err == nil {
		_, err = feed.Now(ctx, tables) // to wait for the replicas
	}
	return err
}
