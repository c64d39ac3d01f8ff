package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const followEvery = 500 * time.Millisecond

// follower copies the rows that an application adds to its old tables.
type follower struct {
	*Worker
	schema  driver.Schema
	at      followed
	counts  Counts
	seen    map[string]Overlap // by table
	portion portion
	lanes   chan struct{} // bounds the windows in memory
}

// Follow copies new rows of the old tables to Cassandra, from where the last copy began, until ctx ends. It outlasts
// outages, and after each round reports its totals and what failed.
func (w *Worker) Follow(ctx context.Context, report func(Counts, error)) (Counts, error) {
	state, token, err := w.authorise(ctx, func(state phase.State, reports []phase.Report) (phase.FencingToken, error) {
		return state.StartBackfill(composite.New, reports)
	})
	if err != nil {
		return Counts{}, err
	}
	f := &follower{Worker: w, schema: w.Schema(state), seen: map[string]Overlap{}, lanes: make(chan struct{}, cmp.Or(w.Lanes, DefaultLanes))}
	if err := f.resume(ctx, state); err != nil {
		return Counts{}, err
	}
	for ctx.Err() == nil {
		state, err := w.Control.State(ctx)
		if err == nil && state.Rung == phase.Cassandra {
			break // the gate has seen the tables stand still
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

func (f *follower) resume(ctx context.Context, state phase.State) error {
	copied, err := document.Load[marks](ctx, f.Control.Table(), marksAddress, copiedField)
	if err != nil {
		return err
	}
	before, err := document.Load[followed](ctx, f.Control.Table(), marksAddress, followedField)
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
	tails, err := askTables(f.Tables, func(table driver.ForeignTable) (tail, error) {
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
	d, saveErr := document.Load[followed](ctx, f.Control.Table(), marksAddress, followedField)
	if saveErr == nil {
		_, saveErr = d.Swap(ctx, f.at)
	}
	return errors.Join(err, saveErr)
}

// tail is what one round did for one table.
type tail struct {
	mark   driver.Mark
	seen   Overlap
	counts Counts
}

func (f *follower) catchUp(ctx context.Context, table driver.ForeignTable) (next tail, err error) {
	before := f.seen[table.Name()]
	span, mark, changed, err := OpenTail(ctx, table, f.at.Marks[table.Name()])
	if next = (tail{mark: mark, seen: before}); err != nil || !changed {
		return next, err
	}
	f.lanes <- struct{}{}
	defer func() { <-f.lanes }()
	next.seen, err = before.scan(ctx, &f.portion, f.Stores[composite.Old], span, func(ctx context.Context, fresh []driver.Entry, rejected int64) error {
		counts, _, err := f.portion.copyRows(ctx, f.Stores[composite.New], f.schema, fresh)
		next.counts.Add(counts)
		next.counts.Add(Counts{Read: rejected, Quarantined: rejected}) // the next verification lists them
		return err
	})
	return next, err
}
