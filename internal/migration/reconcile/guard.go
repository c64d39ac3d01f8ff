package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
)

// TableGuard answers the gate that keeps a site from leaving changes to its old tables behind.
type TableGuard struct {
	Worker *Worker
	Layout phase.Config
}

// Facts returns the worker's TableFacts, provided that its config has every table that the site has recorded.
func (g TableGuard) Facts(ctx context.Context) (phase.TableFacts, error) {
	state, err := g.Worker.Control.State(ctx)
	if err != nil {
		return phase.TableFacts{}, err
	}
	for _, part := range state.Parts(phase.Table) {
		if !slices.Contains(g.Layout.Keys(), part.Key()) {
			return phase.TableFacts{}, fmt.Errorf("this config lacks %s as it was recorded", part)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 9*time.Second)
	defer cancel()
	return g.Worker.TableFacts(ctx)
}

// RequireUnchanged refuses if an application may have written to an old table since the trackers stopped reading it.
func (g TableGuard) RequireUnchanged(ctx context.Context, state phase.State) error {
	if state.Rung != phase.Cassandra || state.Retired {
		return nil
	}
	facts, err := g.Facts(ctx)
	if err != nil || len(facts.Unverified) == 0 {
		return err
	}
	return phase.Refuse(phase.GateTables, "`migrator backfill --reverse`, `verifier run`, and `verifier run --repair` to copy the changes",
		"%v may have changed since the last verification, and Cassandra would lack those changes", facts.Unverified)
}
