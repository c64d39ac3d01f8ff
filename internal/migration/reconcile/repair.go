package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// repair fixes what it may of differences that were read after asOf, and returns the suspects that show whether it has.
func (v *verification) repair(ctx context.Context, differences []difference, asOf time.Time) ([]suspect, error) {
	ctx, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	if err := v.stillCurrent(ctx); err != nil {
		return nil, err
	}
	if err := v.keep(ctx, differences); err != nil {
		return nil, err
	}
	var puts [2][]driver.Row
	var deletes [2][]driver.Entry
	suspects := make([]suspect, len(differences))
	for i, d := range differences {
		suspects[i] = d.suspect
		switch {
		case d.fate != nil && v.ofPods(): // the suspect may name the other pod's entry
			deletes[d.in] = v.schema.Place(deletes[d.in], d.entry.Row)
			suspects[i].Bare = false
		case d.kind == Extra && (!d.lastCopy || v.options.Prune):
			deletes[d.in] = append(deletes[d.in], d.entry)
			if d.isOutdated() && d.fate.Current.Key.Time >= v.schema.Cutoff(time.Now()) { // the row may have changed again since its scan
				puts[d.in] = append(puts[d.in], *d.fate.Current)
			}
			suspects[i].Bare = false
		case v.options.Restore && v.onlyCassandraHas(d):
			puts[composite.Old] = append(puts[composite.Old], *d.entry.Row)
		case v.goesToCassandra(d):
			puts[composite.New] = append(puts[composite.New], *d.entry.Row)
		case (d.kind == Stale && v.FencingToken.Source != v.FencingToken.Target) || (d.kind == Missing && v.ofPods() && d.in == v.FencingToken.Source):
			puts[1-d.in] = append(puts[1-d.in], *d.right)
			fallthrough
		case d.kind != Extra && d.right != nil:
			puts[d.in] = append(puts[d.in], *d.right)
		}
	}
	for _, side := range []composite.Side{v.FencingToken.Target, 1 - v.FencingToken.Target} {
		if err := v.write(ctx, side, slices.Compact(puts[side]), deletes[side], asOf); err != nil {
			return nil, err
		}
	}
	return suspects, v.markReplaced(ctx, differences)
}

// write stamps all that a follower may write too. Any other entry is deleted by its key, whatever it holds.
func (v *verification) write(ctx context.Context, side composite.Side, puts []driver.Row, deletes []driver.Entry, asOf time.Time) error {
	batch := v.schema.Batch(puts)
	batch.AsOf = asOf
	removal := driver.Batch{AsOf: asOf} // apart, since it may hold only some of a row's entries
	var others []driver.Entry
	for _, entry := range deletes {
		if !asOf.IsZero() && entry.Foreign() {
			removal.Remove = append(removal.Remove, entry)
		} else {
			others = append(others, entry)
		}
	}
	for _, b := range []driver.Batch{batch, removal} {
		if len(b.Changed()) == 0 {
			continue
		}
		if err := v.Stores[side].Put(ctx, b); err != nil {
			return err
		}
	}
	if len(others) == 0 {
		return nil
	}
	return v.Stores[side].Delete(ctx, others)
}
