package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

const (
	followEvery = 500 * time.Millisecond
	// maxRemembered bounds the rows of a table that a follower keeps in mind, so as not to write the overlap again.
	maxRemembered = 200_000
)

// follower copies the rows that an application adds to its old tables.
type follower struct {
	*Worker
	schema  repository.Schema
	at      followed
	counts  Counts
	seen    map[string]remembered // by table
	portion portion
	lanes   chan struct{} // bounds the windows in memory
}

type remembered struct {
	rows     map[events.Key]bool
	rejected map[string]bool
}

// Follow copies new rows of the old tables to Cassandra, from where the last copy began, until ctx ends. It outlasts
// outages, and after each round reports its totals and what failed.
func (w *Worker) Follow(ctx context.Context, report func(Counts, error)) (Counts, error) {
	state, warrant, err := w.authorise(ctx, func(state phase.State, reports []phase.Report) (phase.Warrant, error) {
		return state.StartBackfill(composite.New, reports)
	})
	if err != nil {
		return Counts{}, err
	}
	f := &follower{Worker: w, schema: w.Schema(state), seen: map[string]remembered{}, lanes: make(chan struct{}, cmp.Or(w.Lanes, DefaultLanes))}
	if err := f.resume(ctx, state); err != nil {
		return Counts{}, err
	}
	for ctx.Err() == nil {
		state, err := w.Control.State(ctx)
		if err == nil && state.Rung == phase.Cassandra {
			break // the gate has seen the tables stand still
		}
		if err == nil {
			if err := state.Honours(warrant); err != nil {
				return f.counts, err
			}
			err = f.round(ctx)
		}
		if ctx.Err() == nil {
			report(f.counts, err)
		}
		_ = control.Sleep(ctx, followEvery)
	}
	return f.counts, nil
}

func (f *follower) resume(ctx context.Context, state phase.State) error {
	copied, err := control.Load[marks](ctx, f.Control.Table(), marksAddress, copiedField)
	if err != nil {
		return err
	}
	before, err := control.Load[followed](ctx, f.Control.Table(), marksAddress, followedField)
	if err != nil {
		return err
	}
	f.at = followed{Epoch: state.Epoch, Marks: marks{}, CaughtUp: map[string]time.Time{}}
	maps.Copy(f.at.Marks, copied.Value)
	if before.Value.Epoch == state.Epoch {
		maps.Copy(f.at.Marks, before.Value.Marks)
	}
	for _, table := range f.Tables {
		if _, marked := f.at.Marks[table.Name()]; !marked {
			return phase.Refuse(phase.GateBackfill, "migrator backfill", "%s has not been copied whole, so there is nothing to follow on from", table.Name())
		}
	}
	return nil
}

func (f *follower) round(ctx context.Context) error {
	start := time.Now().UTC()
	tails, err := askTables(f.Tables, func(table repository.ForeignTable) (tail, error) {
		next, err := f.catchUp(ctx, table)
		if err != nil {
			err = fmt.Errorf("follow %s: %w", table.Name(), err)
		}
		return next, err
	})
	for name, next := range tails {
		f.at.Marks[name], f.at.CaughtUp[name], f.seen[name] = next.mark, start, next.seen
		f.counts.Add(next.counts)
	}
	// Of two followers either may win: both have copied all that lies before their marks.
	d, saveErr := control.Load[followed](ctx, f.Control.Table(), marksAddress, followedField)
	if saveErr == nil {
		_, saveErr = d.Swap(ctx, f.at)
	}
	return errors.Join(err, saveErr)
}

// tail is what one round did for one table.
type tail struct {
	mark   repository.Mark
	seen   remembered
	counts Counts
}

func (f *follower) catchUp(ctx context.Context, table repository.ForeignTable) (next tail, err error) {
	since, before := f.at.Marks[table.Name()], f.seen[table.Name()]
	if changed, err := table.ChangedSince(ctx, since); err != nil || !changed {
		return tail{mark: since, seen: before}, err
	}
	if next.mark, err = table.Mark(ctx); err != nil {
		return next, err
	}
	span, err := table.Tail(ctx, since)
	if err != nil {
		return next, err
	}
	f.lanes <- struct{}{}
	defer func() { <-f.lanes }()
	next.seen = remembered{map[events.Key]bool{}, map[string]bool{}}
	err = eachWindow(ctx, f.Stores[composite.Old], span, func(ctx context.Context, w window) error {
		fresh := w.entries[:0]
		for _, entry := range w.entries {
			if len(next.seen.rows) < maxRemembered {
				key := entry.Key
				key.ID, key.UserID = strings.Clone(key.ID), strings.Clone(key.UserID) // or they would keep the whole row
				next.seen.rows[key] = true
			}
			if !before.rows[entry.Key] {
				fresh = append(fresh, entry)
			}
		}
		counts, _, err := f.portion.copyRows(ctx, f.Stores[composite.New], f.schema, fresh)
		for _, row := range w.rejected { // the next verification lists them
			if len(next.seen.rejected) < maxRemembered {
				next.seen.rejected[row.Row] = true
			}
			if !before.rejected[row.Row] {
				counts.Add(Counts{Read: 1, Quarantined: 1})
			}
		}
		next.counts.Add(counts)
		return err
	})
	return next, err
}
