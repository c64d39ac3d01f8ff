package reconcile

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/driver"
)

func (w *Worker) erased(ctx context.Context) (*erasure.List, error) {
	if w.Erased == nil {
		return nil, nil
	}
	return w.Erased(ctx)
}

// withoutErased must follow the reads. An erasure between two of them hides a row from the second only.
func (w *Worker) withoutErased(ctx context.Context, differences []difference) ([]difference, error) {
	if len(differences) == 0 {
		return differences, nil
	}
	list, err := w.erased(ctx)
	return slices.DeleteFunc(differences, func(d difference) bool { return list.Covers(d.entry.Key) }), err
}

// checkErased scans again the ranges in which the first scan has counted erased entries, and reports those that are left.
// They cannot be suspects, since the control table would then name their users.
func (v *verification) checkErased(ctx context.Context, first []job.Checkpoint, found *result) error {
	var ranges []job.Range
	var entries int64
	for _, lookups := range []bool{false, true} { // an event is reported with its history, if that is there
		for i, r := range v.Ranges {
			if first[i].Erased > 0 && r.Lookups == lookups {
				r.Since = v.schema.Cutoff(v.Started)
				ranges, entries = append(ranges, r), entries+first[i].Erased
			}
		}
	}
	if entries == 0 {
		return nil
	}
	// If no erasure is under way afterwards, all on this list are done.
	list, err := v.erased(ctx)
	if err != nil {
		return err
	}
	if v.IsErasing != nil {
		if underWay, err := v.IsErasing(ctx); err != nil || underWay {
			found.BeingErased = entries
			return err
		}
	}
	c := erasedCheck{verification: v, list: list, found: found, reported: [2]map[uint64]bool{{}, {}}}
	stop := c.scanner.Obey(ctx, v.pace())
	defer stop()
	for _, r := range ranges {
		if err := c.check(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

type erasedCheck struct {
	*verification
	list    *erasure.List
	found   *result
	scanner job.Scanner
	hasher  hasher
	// reported holds the hashes of rows, by side.
	reported [2]map[uint64]bool
}

func (c *erasedCheck) check(ctx context.Context, r job.Range) error {
	if c.options.Repair {
		err := c.scan(ctx, r, func(ctx context.Context, entries []driver.Entry) error {
			if err := c.Stores[r.Side].Erase(ctx, erasure.Extents(c.list, entries)); err != nil {
				return err
			}
			return c.report(r, entries, true)
		})
		if err != nil {
			return err
		}
	}
	return c.scan(ctx, r, func(_ context.Context, entries []driver.Entry) error {
		c.found.wrong[r.Side] = true
		if c.options.Repair {
			c.found.Remedy = cmp.Or(c.found.Remedy, "rows of erased users have outlasted their removal: check this machine's clock, and run verifier run --repair again")
		}
		return c.report(r, entries, false)
	})
}

func (c *erasedCheck) scan(ctx context.Context, r job.Range, visit func(context.Context, []driver.Entry) error) error {
	return c.scanner.Scan(ctx, c.Stores[r.Side], []driver.Span{r.Span}, job.WindowRows, func(ctx context.Context, w job.Window) error {
		entries := slices.DeleteFunc(w.Erased, func(entry driver.Entry) bool { return !c.list.Covers(entry.Key) })
		if len(entries) == 0 {
			return nil
		}
		return visit(ctx, entries)
	})
}

// report gives each row one finding, with the first of its entries.
func (c *erasedCheck) report(r job.Range, entries []driver.Entry, repaired bool) error {
	for _, entry := range entries {
		key, hash := entry.Key, c.hasher.hashKey(entry.Key)
		if c.reported[r.Side][hash] {
			continue
		}
		c.reported[r.Side][hash] = true
		c.found.Erased++
		if repaired {
			c.found.Repaired++
		}
		if c.options.Found == nil {
			continue
		}
		place := "history"
		if p := entry.Partition; !p.IsHistory() {
			index, _, _ := strings.Cut(p.Index, "\x00") // an unreachable entry's store adds to the name
			place = index + "=" + p.Value
		}
		err := c.options.Found(Finding{
			Kind: Erased, Store: c.Stores[r.Side].Name(), UserID: key.UserID, ID: key.ID, Time: time.UnixMicro(key.Time).UTC(),
			Version: key.Version, Marker: key.Marker, Places: []string{place}, Repaired: repaired,
		})
		if err != nil {
			return err
		}
	}
	return nil
}
