package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// DefaultQuietFor is how long the old tables must have been left alone before MySQL is retired.
const DefaultQuietFor = time.Minute

const stopTheApplication = "stop the application that writes there, and run `migrator retire` once the tables are quiet"

// RequireRetirable refuses if retiring MySQL would leave events or changes behind, or if an application still seems to write
// there. It waits for nothing.
func (g TableGuard) RequireRetirable(ctx context.Context, state phase.State, quietFor time.Duration) error {
	if state.Rung != phase.Cassandra || state.Retired {
		return nil
	}
	facts, err := g.Facts(ctx)
	if err != nil {
		return err
	}
	f, err := g.Worker.loadFollowers(ctx, state)
	if err != nil {
		return err
	}
	return refuse(slices.Concat(facts.Blockers(phase.Cassandra), f.notQuiet(quietFor), state.QuarantineBlockers(facts.Rejected)))
}

// refuse returns nil if there are no blockers.
func refuse(blockers []phase.Blocker) error {
	if len(blockers) == 0 {
		return nil
	}
	return &phase.Refusal{Blockers: blockers}
}

func (f followers) notQuiet(quietFor time.Duration) (blockers []phase.Blocker) {
	latest := map[string]time.Time{"an append-only table": f.polled.LastChange}
	for server, progress := range f.logs {
		latest["a table on "+server] = progress.LastChange
	}
	for _, subject := range slices.Sorted(maps.Keys(latest)) {
		if ago := max(time.Since(latest[subject]), 0); ago < quietFor {
			reason := fmt.Sprintf("a change to %s was followed %s ago, and --quiet-for is %s", subject, ago.Round(time.Second), quietFor)
			blockers = append(blockers, phase.Blocker{Gate: phase.GateTables, Reason: reason, Next: stopTheApplication})
		}
	}
	return blockers
}

// Retire retires MySQL once Cassandra has every change to the old tables, and those are quiet.
func (g TableGuard) Retire(ctx context.Context, quietFor time.Duration, why control.Change) error {
	w := g.Worker
	state, err := w.Control.State(ctx)
	if err != nil {
		return err
	}
	if state.Rung != phase.Cassandra || state.Retired {
		return w.Control.Retire(ctx, why)
	}
	if slices.Contains(why.Override, phase.GateTables) {
		rejected, err := countRejected(ctx, w.Control)
		if err := cmp.Or(err, refuse(state.QuarantineBlockers(rejected))); err != nil {
			return err
		}
		return w.Control.Retire(ctx, why)
	}
	// Whatever the followers are not awaited for shows in these marks.
	marks, err := w.markAll(ctx)
	if err != nil {
		return err
	}
	stop := periodic.Start(ctx, w.FollowTasks(nil)...) // the coverage names what fails
	coverage, err := w.AwaitCoverage(ctx, feed.MaxLag, func(Coverage) {})
	stop()
	if err != nil {
		return err
	}
	if err := g.RequireRetirable(ctx, state, quietFor); err != nil {
		return err
	}
	if err := refuse(coverage.Blockers()); err != nil {
		return err
	}
	err = w.Control.RetireIf(ctx, why, func() error {
		changed, err := w.changedSince(ctx, marks)
		if len(changed) > 0 {
			return phase.Refuse(phase.GateTables, stopTheApplication, "%s changed just now", phase.ListTables(changed))
		}
		return err
	})
	if err != nil {
		return err
	}
	switch changed, err := w.changedSince(ctx, marks); {
	case err != nil:
		return fmt.Errorf("MySQL is retired, but keep its servers until you know that nothing wrote to the old tables meanwhile: %w", err)
	case len(changed) > 0:
		return fmt.Errorf("MySQL is retired, but %s changed meanwhile, and Cassandra may lack that: keep the servers, "+
			"stop the application that writes there, and send its latest changes as events", phase.ListTables(changed))
	}
	return nil
}

func (w *Worker) markAll(ctx context.Context) (feed.Position, error) {
	tables, err := w.listTables(ctx)
	if err != nil {
		return nil, err
	}
	return feed.Now(ctx, tables)
}

// changedSince names the tables that differ from their marks, or have come since and have rows.
func (w *Worker) changedSince(ctx context.Context, marks feed.Position) ([]string, error) {
	tables, listErr := w.listTables(ctx)
	changed, changedErr := marks.Changed(ctx, tables)
	sizes, err := marks.Sizes(ctx, tables)
	return append(changed, withRows(sizes)...), errors.Join(listErr, changedErr, err)
}
