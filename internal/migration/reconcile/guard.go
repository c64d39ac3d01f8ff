package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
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
	b, err := w.backlog(ctx, state)
	if err != nil {
		return facts, err
	}
	facts.Unfollowed = b.unfollowed
	facts.Uncopied = withRows(b.uncopied)
	if facts.Renamed, err = w.findRenamed(ctx, facts.Uncopied); err != nil {
		return facts, err
	}
	if facts.Unverified, err = w.unverified(ctx, state, b.tables); err != nil {
		return facts, err
	}
	if facts.Unmapped, err = g.Unmapped(ctx); err != nil {
		facts.UnmappedProblem = "cannot tell whether a table with events is left unmapped: " + err.Error()
	}
	return facts, nil
}

// unverified returns the tables that have changed since the last verification began. One that has come since has changed
// if it has rows, or may have had some since it was copied.
func (w *Worker) unverified(ctx context.Context, state phase.State, tables []driver.ForeignTable) (names []string, _ error) {
	marks, err := w.loadMarks(ctx, verifiedField)
	if err != nil {
		return nil, err
	}
	if state.Cassandra.Complete() || state.Rung == phase.Cassandra { // until then, the gate verify speaks for them
		sizes, err := marks.Sizes(ctx, tables)
		if err != nil {
			return nil, err
		}
		known, err := w.loadKnown(ctx)
		if err != nil {
			return nil, err
		}
		names = withRows(sizes)
		for name, size := range sizes {
			if size == feed.Empty {
				marks[name] = known[name]
			}
		}
	}
	changed, err := marks.Changed(ctx, tables)
	return append(changed, names...), err
}

func withRows(sizes map[string]feed.Size) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(sizes)), func(name string) bool { return sizes[name] == feed.Empty })
}

// RequireUnchanged refuses if an application may have written to an old table since the trackers stopped reading it,
// or if a table with events is not mapped.
func (g TableGuard) RequireUnchanged(ctx context.Context, state phase.State) error {
	if state.Rung != phase.Cassandra || state.Retired {
		return nil
	}
	facts, err := g.Facts(ctx)
	if err != nil {
		return err
	}
	changed := facts.Unverified
	facts.Unverified = nil // they take other commands in this phase
	facts.Uncopied = without(facts.Uncopied, changed)
	facts.Unfollowed = nil // no follower runs in this phase
	blockers := facts.Blockers(phase.Cassandra)
	if len(changed) > 0 {
		blockers = append(blockers, phase.Blocker{
			Gate:   phase.GateTables,
			Reason: fmt.Sprintf("%v may have changed since the last verification, and Cassandra would lack those changes", changed),
			Next:   "`migrator backfill --reverse`, `verifier run`, and `verifier run --repair` to copy the changes",
		})
	}
	if len(blockers) > 0 {
		return &phase.Refusal{Blockers: blockers}
	}
	return nil
}
