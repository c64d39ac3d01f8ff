package reconcile

import (
	"context"
	"strings"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// maxOverlap bounds the rows of a table that are kept in mind.
const maxOverlap = 200_000

// OpenTail returns the span of the rows that a table has got since a mark, and the mark to go on from.
func OpenTail(ctx context.Context, table driver.ForeignTable, since driver.Mark) (span driver.Span, next driver.Mark, changed bool, err error) {
	if changed, err = table.ChangedSince(ctx, since); err != nil || !changed {
		return span, since, false, err
	}
	if next, err = table.Mark(ctx); err != nil { // before the scan, so that no row falls between two tails
		return span, since, false, err
	}
	span, err = table.Tail(ctx, since)
	return span, next, true, err
}

// Overlap is the rows of a table's last tail, some of which the next one holds again.
type Overlap struct {
	rows     map[events.Key]bool
	rejected map[string]bool
}

// Scan visits the rows of a tail that the last one lacked, with the number of such rows that cannot be events.
// It returns the overlap for the next tail.
func (o Overlap) Scan(ctx context.Context, store driver.Store, tail driver.Span, visit func(ctx context.Context, fresh []driver.Entry, rejected int64) error) (Overlap, error) {
	return o.scan(ctx, new(portion), store, tail, visit)
}

func (o Overlap) scan(ctx context.Context, p *portion, store driver.Store, tail driver.Span, visit func(ctx context.Context, fresh []driver.Entry, rejected int64) error) (Overlap, error) {
	next := Overlap{map[events.Key]bool{}, map[string]bool{}}
	err := p.eachWindow(ctx, store, tail, func(ctx context.Context, w window) error {
		fresh, rejected := w.entries[:0], int64(0)
		for _, entry := range w.entries {
			if len(next.rows) < maxOverlap {
				key := entry.Key
				key.ID, key.UserID = strings.Clone(key.ID), strings.Clone(key.UserID) // or they would keep the whole row
				next.rows[key] = true
			}
			if !o.rows[entry.Key] {
				fresh = append(fresh, entry)
			}
		}
		for _, row := range w.rejected {
			if len(next.rejected) < maxOverlap {
				next.rejected[row.Row] = true
			}
			if !o.rejected[row.Row] {
				rejected++
			}
		}
		return visit(ctx, fresh, rejected)
	})
	return next, err
}
