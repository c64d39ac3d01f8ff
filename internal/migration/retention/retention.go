// Package retention purges expired events from the stores that do not drop them by themselves, and checks the clock
// that retention depends on.
package retention

import (
	"context"
	"log/slog"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

// purgeInterval is the time from the start of one purge to that of the next, in the whole site.
const purgeInterval = time.Hour

// Purger removes expired rows from MySQL or the embedded store.
type Purger struct {
	// Store is nil on a site that has only Cassandra.
	Store driver.Purger
	// Table holds the lease.
	Table driver.Table
	// State returns the newest state, without asking a server.
	State func() phase.State
	Log   *slog.Logger
}

// Purge does nothing if any process has begun a purge within the last hour.
func (p Purger) Purge(ctx context.Context, state phase.State) error {
	layout, now := state.Layout, driver.Steady(time.Now())
	if p.Store == nil || state.Retired || layout.Retention == 0 || now.Sub(layout.RetentionSince) < phase.PurgeDelay {
		return nil
	}
	held, err := lease.Named(p.Table, "purge", time.Minute).Acquire(ctx)
	if held == nil {
		return err
	}
	next := time.Now().Add(purgeInterval)
	defer func() { held.ReleaseAfter(time.Until(next)) }()

	// A purge of years of rows takes long, and must stop if the retention is raised meanwhile.
	ctx, cancel := context.WithDeadline(held.Context(), next)
	defer cancel()
	stopWatching := periodic.Start(ctx, periodic.Task{Delay: time.Second, Interval: time.Second, Do: func(context.Context) error {
		if p.State().Layout.Retention != layout.Retention {
			cancel()
		}
		return nil
	}})
	defer stopWatching()
	rows, err := p.Store.Purge(ctx, now.Add(-layout.Retention-time.Hour))
	if rows > 0 {
		p.Log.Info("purged expired events", "rows", rows)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// Server is a store that can tell its server's time.
type Server interface {
	driver.Clock
	Name() string
}

// CheckClock refuses a local clock that is far from the server's. Retention would go by it, and drop events or rollup
// buckets that are still wanted.
func CheckClock(ctx context.Context, server Server) error {
	ctx, cancel := context.WithTimeout(ctx, 9*time.Second)
	defer cancel()
	theirs, err := server.Now(ctx)
	if err != nil {
		return err
	}
	if off := time.Since(theirs).Abs(); off > 30*time.Minute {
		return phase.Refuse(phase.GateConfig, "correct the clock that is wrong",
			"this machine's clock and that of %s differ by %s, and retention depends on them", server.Name(), off.Round(time.Minute))
	}
	return nil
}
