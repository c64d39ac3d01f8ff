package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
)

var marksAddress = family.TableMarks.Row("")

// The documents at marksAddress.
const (
	copiedField   = "copied"   // the position at the start of the last backfill or clean verification
	verifiedField = "verified" // the position at the start of the last clean verification
	followedField = "followed"
)

const (
	followEvery = 500 * time.Millisecond
	// maxFollowerLag is how long ago a follower may last have caught up with a table, and still count as keeping up.
	maxFollowerLag = 15 * time.Second
)

// followed is how far the follower has come.
type followed struct {
	Epoch    int64                `json:"epoch"`
	Marks    feed.Position        `json:"marks"`
	CaughtUp map[string]time.Time `json:"caught_up"`
}

func (f followed) keepsUpWith(table string) bool {
	return time.Since(f.CaughtUp[table]).Abs() <= maxFollowerLag
}

func (w *Worker) loadFollowed(ctx context.Context) (followed, error) {
	d, err := document.Load[followed](ctx, w.Control.Table(), marksAddress, followedField)
	return d.Value, err
}

// follower copies the rows that applications add to their old tables.
type follower struct {
	*Worker
	state    phase.State // at its start
	feed     *feed.Feed
	scanner  job.Scanner // not throttled
	caughtUp map[string]time.Time
	counts   job.Counts
}

// Follow copies new rows of the old tables to Cassandra, from where the last copy began, until ctx ends. It outlasts
// outages, and after each round reports its totals and what failed.
func (w *Worker) Follow(ctx context.Context, report func(job.Counts, error)) (job.Counts, error) {
	state, token, err := w.authoriseBackfill(ctx, composite.New)
	if err != nil {
		return job.Counts{}, err
	}
	f := &follower{Worker: w, state: state, caughtUp: map[string]time.Time{}}
	f.feed = feed.New(w.Tables, &f.scanner, cmp.Or(w.Parallel, job.DefaultParallel))
	if err := f.resume(ctx); err != nil {
		return job.Counts{}, err
	}
	for ctx.Err() == nil {
		state, err := w.Control.State(ctx)
		if err == nil && state.Rung == phase.Cassandra {
			break // the gate to this rung has checked that the tables no longer change
		}
		if err == nil {
			if err := state.Honours(token); err != nil {
				return f.counts, err
			}
			err = f.round(ctx)
		}
		if ctx.Err() == nil {
			report(f.counts, err)
		}
		_ = periodic.Sleep(ctx, followEvery)
	}
	return f.counts, nil
}

// resume starts the feed where the last follower of this epoch stopped, or else where the last copy began.
func (f *follower) resume(ctx context.Context) error {
	copied, err := document.Load[feed.Position](ctx, f.Control.Table(), marksAddress, copiedField)
	if err != nil {
		return err
	}
	before, err := f.loadFollowed(ctx)
	if err != nil {
		return err
	}
	maps.Copy(f.feed.Position, copied.Value)
	if before.Epoch == f.state.Epoch {
		maps.Copy(f.feed.Position, before.Marks)
	}
	for _, table := range f.Tables {
		if _, marked := f.feed.Position[table.Name()]; !marked {
			return phase.Refuse(phase.GateBackfill, "migrator backfill", "%s has not been copied whole, so there is nothing to follow on from", table.Name())
		}
	}
	return nil
}

func (f *follower) round(ctx context.Context) error {
	start := time.Now().UTC()
	var mu sync.Mutex
	byTable := map[string]job.Counts{}
	caughtUp, err := f.feed.Read(ctx, func(ctx context.Context, changes feed.Changes) error {
		if changes.Unlisted != nil {
			return changes.Unlisted
		}
		counts, _, err := copyRows(ctx, &f.scanner, f.Stores[composite.New], f.Schema(f.state), changes.Rows)
		counts.Add(job.Counts{Read: changes.Rejected, Quarantined: changes.Rejected}) // the next verification lists them
		mu.Lock()
		defer mu.Unlock()
		counts.Add(byTable[changes.Table])
		byTable[changes.Table] = counts
		return err
	})
	for _, name := range caughtUp { // the rows of the other tables come again
		f.caughtUp[name] = start
		f.counts.Add(byTable[name])
	}
	// Of two followers either may win: both have copied all that lies before their positions.
	return errors.Join(err, document.Update(ctx, f.Control.Table(), marksAddress, followedField, func(stored *followed) error {
		*stored = followed{Epoch: f.state.Epoch, Marks: f.feed.Position, CaughtUp: f.caughtUp}
		return nil
	}))
}

// saveMarks adds some tables' marks to a stored position.
func (w *Worker) saveMarks(ctx context.Context, field string, marks feed.Position) error {
	if len(marks) == 0 {
		return nil
	}
	return document.Update(ctx, w.Control.Table(), marksAddress, field, func(stored *feed.Position) error {
		if *stored == nil {
			*stored = feed.Position{}
		}
		maps.Copy(*stored, marks)
		return nil
	})
}

// changedSince returns the tables that have changed since a stored position. It leaves out those that were never
// copied or verified, which other gates check.
func (w *Worker) changedSince(ctx context.Context, field string) ([]string, error) {
	if len(w.Tables) == 0 {
		return nil, nil
	}
	d, err := document.Load[feed.Position](ctx, w.Control.Table(), marksAddress, field)
	if err != nil {
		return nil, err
	}
	return d.Value.Changed(ctx, w.Tables)
}

// Unfollowed returns the old tables that have changed since they were last copied, with no follower keeping up.
func (w *Worker) Unfollowed(ctx context.Context) ([]string, error) {
	changed, err := w.changedSince(ctx, copiedField)
	if err != nil || len(changed) == 0 {
		return nil, err
	}
	follower, err := w.loadFollowed(ctx)
	return slices.DeleteFunc(changed, follower.keepsUpWith), err
}

// isFollowed reports whether a follower may be running.
func (w *Worker) isFollowed(ctx context.Context) bool {
	follower, err := w.loadFollowed(ctx)
	return err != nil || slices.ContainsFunc(slices.Collect(maps.Keys(follower.CaughtUp)), follower.keepsUpWith)
}

// TableGuard answers the gate that keeps a site from leaving changes to its old tables behind.
type TableGuard struct {
	Worker *Worker
	Layout phase.Config
}

// Facts returns what the gates need to know of the old tables, provided that the config has all that the site has recorded.
func (g TableGuard) Facts(ctx context.Context) (facts phase.TableFacts, err error) {
	state, err := g.Worker.Control.State(ctx)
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
	if facts.Unfollowed, err = g.Worker.Unfollowed(ctx); err == nil {
		facts.Unverified, err = g.Worker.changedSince(ctx, verifiedField)
	}
	return facts, err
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
