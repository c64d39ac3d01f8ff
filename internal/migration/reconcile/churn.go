package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// A copy that comes or goes while the stores are scanned is met by some scans and not by others, so it leaves a sum in the
// sketch. The logs name those copies, and the followers answer for them. Taking their sums out leaves the true differences.

// churned is a copy that has come or gone since the verification began.
type churned struct {
	row uint64
	// weights are those of its entries when they are held.
	weights []uint32
	// purged is set if the follower leaves the copy as it is, so that all of its entries must have been met.
	purged bool
}

const (
	// maxChurned is about the most that the largest sketch can tell apart.
	maxChurned = 700_000
	// maxChurnedEntries bounds the sums that one copy may have left, which double with each entry.
	maxChurnedEntries = 8
)

// takeOutChurn takes out of the sketch of all ranges what the logs explain.
func (v *verification) takeOutChurn(ctx context.Context, total sketch) error {
	const hopeless = 0.95
	if left := total.leftOver(); left == 0 || left > hopeless || !v.comparesOldTables() {
		return nil
	}
	copies, err := v.listChurned(ctx, total)
	total.takeOut(copies)
	return err
}

func (s sketch) takeOut(copies []churned) {
	// Each sum that is taken out may leave another alone in its cell.
	for count := len(copies) + 1; len(copies) < count; {
		count = len(copies)
		copies = slices.DeleteFunc(copies, func(c churned) bool { return c.takeOut(s) })
	}
}

// listChurned returns those that may have left a sum.
func (v *verification) listChurned(ctx context.Context, total sketch) (copies []churned, _ error) {
	var h hasher
	var placed []driver.Entry
	listed := map[uint64]bool{}
	add := func(row *driver.Row, purged bool) {
		hash := h.hashKey(row.Key)
		if placed = v.checked.Place(placed[:0], row); listed[hash] || !total.suspects(hash) || len(placed) > maxChurnedEntries {
			return
		}
		c := churned{hash, make([]uint32, len(placed)), purged}
		for i, entry := range placed {
			c.weights[i] = h.weigh(term{entry, composite.New, true}, row.Key)
		}
		listed[hash] = true
		copies = append(copies, c)
	}
	err := v.readLogs(ctx, maps.Clone(v.LogStarts), func(batch driver.LogBatch) error {
		for _, change := range batch.Changes {
			for _, row := range rowsOf(change) {
				add(row, v.isPurge(change))
			}
		}
		if len(copies) >= maxChurned {
			return errStop
		}
		return nil
	})
	if errors.Is(err, errStop) || isUnavailable(err) { // the second scan does the rest
		return copies, nil
	}
	return copies, err
}

func (v *verification) isPurge(change driver.RowChange) bool {
	table, mapped := v.Tables.Named(change.Table)
	return mapped && change.IsPurge(table.Traits().PurgedAfter)
}

// takeOut reports whether the sketch no longer holds a sum of the copy. If its table's scan missed the row, that sum is
// the weights of the entries that were met. Otherwise it is minus those of the entries that were not.
func (c churned) takeOut(total sketch) bool {
	if !total.suspects(c.row) {
		return true
	}
	all, first := 1<<len(c.weights)-1, 1
	if c.purged {
		first = all
	}
	for some := first; some <= all; some++ {
		var sum uint32
		for i, weight := range c.weights {
			sum += weight * uint32(some>>i&1)
		}
		for _, left := range []uint32{sum, -sum} {
			if total.hasCell(c.row, left) {
				total.addToRow(c.row, -left)
				return true
			}
		}
	}
	return false
}
