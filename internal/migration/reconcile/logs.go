package reconcile

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Followers returns the followers that apply each server's binary log to Cassandra.
func (w *Worker) Followers() (followers []feed.Follower) {
	for _, source := range w.Logs {
		a := &applier{Worker: w, vanished: w.Vanished(), purges: map[string]*purgeWatch{}}
		follower := feed.Follower{Source: source, Consumer: "cassandra", Table: w.Control.Table(), Now: w.now, Apply: a.apply}
		follower.Wanted = w.notingLostPods(follower)
		followers = append(followers, follower)
	}
	return followers
}

// notingLostPods returns wantsChanges for one follower. It opens a gap whenever a serving pod has been lost.
func (w *Worker) notingLostPods(follower feed.Follower) func(context.Context) (bool, error) {
	var noted atomic.Int64
	return func(ctx context.Context) (bool, error) {
		state, wanted, err := w.stateToFollow(ctx)
		if !wanted || state.ServingLosses <= noted.Load() {
			return wanted, err
		}
		if err := follower.NoteLosses(ctx, state.ServingLosses, "a pod was lost, which alone may have had the last changes"); err != nil {
			return false, err
		}
		noted.Store(state.ServingLosses)
		return true, nil
	}
}

func (w *Worker) wantsChanges(ctx context.Context) (bool, error) {
	_, wanted, err := w.stateToFollow(ctx)
	return wanted, err
}

// stateToFollow reports whether this worker should pass changes on to Cassandra. It fails if its config does not fit the site.
func (w *Worker) stateToFollow(ctx context.Context) (state phase.State, wanted bool, err error) {
	state, err = w.Control.State(ctx)
	if err != nil || state.Retired || state.Rung == phase.MySQL || w.Stores[composite.New] == nil {
		return state, false, err
	}
	if w.Admits != nil {
		err = w.Admits(state)
	}
	return state, err == nil && (w.MayFollow == nil || w.MayFollow(ctx)), err
}

// now returns the time for a driver.Batch's AsOf.
func (w *Worker) now(ctx context.Context) (time.Time, error) {
	if w.Clock == nil {
		return time.Now(), nil
	}
	return w.Clock.Now(ctx)
}

// AwaitFollowers returns once Cassandra has every change that has been committed so far, of the servers whose log is available.
func (w *Worker) AwaitFollowers(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, follower := range w.Followers() {
		group.Go(func() error { return follower.Await(ctx) })
	}
	return group.Wait()
}

// LogProgress returns each follower's progress, by server. A server whose log is turned off has the zero Progress.
func (w *Worker) LogProgress(ctx context.Context) (_ map[string]feed.Progress, err error) {
	all := map[string]feed.Progress{}
	for _, follower := range w.Followers() {
		if all[follower.Server()], err = follower.Progress(ctx); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// admitFollowed makes tables known before a follower copies rows of them. It leaves out those that were renamed, and returns them.
func (w *Worker) admitFollowed(ctx context.Context, names []string) (renamed map[string]string, _ error) {
	known, err := w.KnownTables(ctx)
	if names = without(names, known); err != nil || len(names) == 0 {
		return nil, err
	}
	if renamed, err = w.findRenamed(ctx, names); err != nil {
		return nil, err
	}
	marks := feed.Position{}
	for _, name := range without(names, slices.Collect(maps.Keys(renamed))) {
		marks[name] = nil
	}
	return renamed, w.addKnown(ctx, marks)
}

// copiesBeside returns the copies of old rows that a store has under the user, time and id of any of the rows.
func copiesBeside(ctx context.Context, store driver.Store, rows []*driver.Row) ([]*driver.Row, error) {
	histories := make([]driver.Entry, len(rows))
	for i, row := range rows {
		histories[i] = driver.Entry{Partition: driver.History(row.Key.UserID), Row: row}
	}
	found, err := entriesBeside(ctx, store, histories)
	copies := make([]*driver.Row, len(found))
	for i, entry := range found {
		copies[i] = entry.Row
	}
	return copies, err
}
