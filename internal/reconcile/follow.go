package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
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
	schema repository.Schema
	at     followed
	counts Counts
	seen   map[string]remembered // by table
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
	f := &follower{Worker: w, schema: w.Schema(state), seen: map[string]remembered{}}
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

func (f *follower) round(ctx context.Context) (err error) {
	for _, table := range f.Tables {
		start := time.Now().UTC()
		if tableErr := f.catchUp(ctx, table); tableErr != nil {
			err = errors.Join(err, fmt.Errorf("follow %s: %w", table.Name(), tableErr))
		} else {
			f.at.CaughtUp[table.Name()] = start
		}
	}
	// Of two followers either may win: both have copied all that lies before their marks.
	d, saveErr := control.Load[followed](ctx, f.Control.Table(), marksAddress, followedField)
	if saveErr == nil {
		_, saveErr = d.Swap(ctx, f.at)
	}
	return errors.Join(err, saveErr)
}

func (f *follower) catchUp(ctx context.Context, table repository.ForeignTable) error {
	name := table.Name()
	if changed, err := table.ChangedSince(ctx, f.at.Marks[name]); err != nil || !changed {
		return err
	}
	next, err := table.Mark(ctx)
	if err != nil {
		return err
	}
	span, err := table.Tail(ctx, f.at.Marks[name])
	if err != nil {
		return err
	}
	before, now := f.seen[name], remembered{map[events.Key]bool{}, map[string]bool{}}
	err = eachWindow(ctx, f.Stores[composite.Old], span, func(ctx context.Context, w window) error {
		fresh := w.entries[:0]
		for _, entry := range w.entries {
			if len(now.rows) < maxRemembered {
				now.rows[entry.Key] = true
			}
			if !before.rows[entry.Key] {
				fresh = append(fresh, entry)
			}
		}
		counts, _, err := copyRows(ctx, f.Stores[composite.New], f.schema, fresh)
		if err != nil {
			return err
		}
		for _, row := range w.rejected { // the next verification lists them
			if len(now.rejected) < maxRemembered {
				now.rejected[row.Row] = true
			}
			if !before.rejected[row.Row] {
				counts.Add(Counts{Read: 1, Quarantined: 1})
			}
		}
		f.counts.Add(counts)
		return nil
	})
	if err == nil {
		f.at.Marks[name], f.seen[name] = next, now
	}
	return err
}
