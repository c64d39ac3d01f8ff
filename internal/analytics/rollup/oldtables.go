package rollup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Watcher tells the rollups what applications change in their old tables, since those leave no marks. It follows each
// server's binary log, and polls the tables that no log covers. Its methods are safe for concurrent use.
//
// It follows the logs in every phase. While the rollups read Cassandra, a change is therefore marked twice: here, and
// when it is copied. So a move in either direction needs no hand-over, however far behind either follower is.
type Watcher struct {
	Control *control.Control
	Tables  driver.ForeignTables
	Logs    []feed.Source
	Schema  func(phase.State) driver.Schema
	// Admits fails if this process's config does not fit the site.
	Admits func(phase.State) error
	// Copiers apply the logs to Cassandra. Coverage says which tables have changes that it lacks.
	Copiers  []feed.Follower
	Coverage func(context.Context, phase.State) (reconcile.Coverage, error)

	mu   sync.Mutex
	feed *feed.Feed
}

// Followers returns the followers that mark the changes in each server's log.
func (w *Watcher) Followers() (followers []feed.Follower) {
	for _, source := range w.Logs {
		apply := func(ctx context.Context, before feed.Progress, batch *feed.Batch) error {
			return w.apply(ctx, source.Server(), before, batch)
		}
		followers = append(followers, feed.Follower{Source: source, Consumer: "rollups", Table: w.Control.Table(), Wanted: w.isWanted, Apply: apply})
	}
	return followers
}

func (w *Watcher) isWanted(ctx context.Context) (bool, error) {
	state, err := w.Control.State(ctx)
	if err != nil || state.Retired {
		return false, err
	}
	if inUse, err := InUse(ctx, w.Control.Table()); !inUse {
		return false, err
	}
	err = w.Admits(state)
	return err == nil, err
}

// apply leaves the events other than Dropped to Poll, which finds them as gaps in the progress.
func (w *Watcher) apply(ctx context.Context, server string, before feed.Progress, batch *feed.Batch) error {
	state, err := w.Control.State(ctx)
	if err != nil {
		return err
	}
	var rows []*driver.Row
	for _, change := range batch.Changes {
		// A purged row stays counted, and its bucket may be all that is left of it.
		if table, mapped := w.Tables.Named(change.Table); mapped && !change.IsPurge(table.Traits().PurgedAfter) {
			rows = append(rows, change.Before, change.After)
		}
	}
	if err := w.mark(ctx, state, rows); err != nil {
		return err
	}
	for _, event := range batch.Events {
		if event.Kind == driver.Dropped && !readsOnlyCopies(state, before.CaughtUp) {
			return w.noteDropped(ctx, state, server, event.Table)
		}
	}
	return nil
}

// readsOnlyCopies reports whether the rollups have read Cassandra ever since a time.
func readsOnlyCopies(state phase.State, since time.Time) bool {
	return state.Authority() == composite.New && since.After(state.Since)
}

// noteDropped asks for a refresh even if Cassandra keeps the rows, since they are not read from there until its follower
// has seen the drop. A bucket that was computed before that lacks them.
func (w *Watcher) noteDropped(ctx context.Context, state phase.State, server, table string) error {
	for _, copier := range w.Copiers {
		if copier.Server() == server && state.Cassandra.IsBackfilled() {
			if err := copier.Await(ctx); err != nil {
				return err
			}
		}
	}
	return updateCatalog(ctx, w.Control.CurrentTable(), func(c *catalog) error {
		c.noteDropped(time.Now())
		c.Refresh.request(time.Now(), "rows of the table "+table+" were dropped")
		return nil
	})
}

// mark skips the rows that are nil.
func (w *Watcher) mark(ctx context.Context, state phase.State, rows []*driver.Row) error {
	var entries []driver.Entry
	schema := w.Schema(state)
	for _, row := range rows {
		if row != nil {
			entries = schema.Place(entries, row)
		}
	}
	if len(entries) == 0 {
		return nil
	}
	return (&Hook{Table: w.Control.CurrentTable}).Mark(ctx, entries)
}

// CatchUp returns once each change that has been committed so far is marked, or has led to a refresh.
func (w *Watcher) CatchUp(ctx context.Context) error {
	if w == nil {
		return nil
	}
	if wanted, err := w.isWanted(ctx); !wanted {
		return err
	}
	state, err := w.Control.State(ctx)
	if err != nil {
		return err
	}
	var group errgroup.Group
	for _, follower := range slices.Concat(w.Followers(), w.copiersRead(state)) {
		group.Go(func() error { return follower.Await(ctx) })
	}
	err = group.Wait()
	return errors.Join(err, w.Poll(ctx))
}

// copiersRead returns the Copiers if the rollups read what they write.
func (w *Watcher) copiersRead(state phase.State) []feed.Follower {
	if state.Authority() == composite.New {
		return w.Copiers
	}
	return nil
}

// awaitReplicas returns once a scan sees all that has been committed so far.
func (w *Watcher) awaitReplicas(ctx context.Context, state phase.State) error {
	if w == nil || state.Authority() != composite.Old {
		return nil
	}
	tables, err := w.Tables.List(ctx)
	if err == nil {
		_, err = feed.Now(ctx, tables)
	}
	return err
}

// refreshForGaps closes a follower's gaps with a refresh. If they do not say when they began, that was at the last poll.
func (w *Watcher) refreshForGaps(ctx context.Context, follower feed.Follower, progress feed.Progress, polled time.Time) error {
	if len(progress.Gaps) == 0 {
		return nil
	}
	hasCounted, err := hasCounted(ctx, w.Control.Table())
	if err != nil {
		return err
	}
	for _, gap := range progress.Gaps {
		if gap.First && !hasCounted {
			continue
		}
		if err := refreshForUnseen(ctx, w.Control.Table(), beginningOf(gap, polled), describeGap(follower, gap)); err != nil {
			return err
		}
	}
	return follower.CloseGaps(ctx, progress.GapCount, func(feed.Gap) bool { return true })
}

func beginningOf(gap feed.Gap, polled time.Time) time.Time {
	if gap.Since.IsZero() {
		return earlier(polled, gap.Found)
	}
	return gap.Since
}

func describeGap(follower feed.Follower, gap feed.Gap) string {
	if gap.Table == "" {
		return fmt.Sprintf("changes on the server %s may have been missed (%s)", follower.Server(), gap.Reason)
	}
	return fmt.Sprintf("changes to the table %s may have been missed (%s)", gap.Table, gap.Reason)
}

// hasCounted is false if every rollup waits for a build that has read nothing yet.
func hasCounted(ctx context.Context, table driver.Table) (bool, error) {
	plan, err := document.Load[buildPlan](ctx, table, catalogAddress, "scan")
	if err != nil || plan.Exists() {
		return true, err
	}
	d, err := loadCatalog(ctx, table)
	return slices.ContainsFunc(d.Value.active(), func(r rollup) bool { return !r.Scanning }), err
}
