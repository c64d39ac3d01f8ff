package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
)

// TableGuard answers the gate that keeps a site from leaving old tables, or changes to them, behind.
type TableGuard struct {
	Worker *Worker
	Layout phase.Config
	// Unmapped names the tables that may hold events, and that are neither read nor ignored.
	Unmapped func(context.Context) ([]string, error)
}

// Facts returns what the gates need to know of the old tables, provided that the config has all that the site has recorded.
func (g TableGuard) Facts(ctx context.Context) (facts phase.TableFacts, err error) {
	w := g.Worker
	state, err := w.Control.State(ctx)
	if err != nil {
		return facts, err
	}
	for _, part := range state.Parts(phase.Table) {
		if !slices.Contains(g.Layout.Keys(), part.Key()) {
			return facts, fmt.Errorf("this config lacks %s as it was recorded", part)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 9*time.Second)
	defer cancel()
	if w.Tables != nil {
		if err := w.Control.CheckServers(ctx, state); err != nil { // in another database, every table would seem dropped
			return facts, err
		}
	}
	if facts.Stale, err = w.StaleTables(ctx, state); err != nil {
		return facts, err
	}
	if facts.Rejected, err = countRejected(ctx, w.Control); err != nil {
		return facts, err
	}
	if facts.Unmapped, err = g.Unmapped(ctx); err != nil {
		facts.UnmappedProblem = "cannot tell whether a table with events is left unmapped: " + err.Error()
	}
	return facts, nil
}
