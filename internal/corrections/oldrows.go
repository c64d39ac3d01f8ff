package corrections

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// Replaced returns those of the rows that come from a user's own table and have been corrected.
//
// A marker hides a row only where it lay when it was corrected. The table's application may then change the row's time
// or an indexed column, so readers must ask. Other rows cost nothing.
func (n *Notes) Replaced(ctx context.Context, rows []*driver.Row) (map[*driver.Row]bool, error) {
	var foreign []*driver.Row
	for _, row := range rows {
		if row.Foreign() {
			foreign = append(foreign, row)
		}
	}
	members, err := n.foreign.among(ctx, foreign, time.Now().Add(-pollEvery))
	if len(members) == 0 {
		return nil, err
	}
	hidden := make(map[*driver.Row]bool, len(members))
	for _, row := range members {
		hidden[row] = true
	}
	return hidden, nil
}

// Remember adds corrected rows of users' own tables to those that Replaced returns. It is for corrections that may have
// been stored without these notes. It returns the rows that were among those already.
func (n *Notes) Remember(ctx context.Context, rows []*driver.Row) (known []*driver.Row, err error) {
	if known, err = n.foreign.confirm(ctx, rows); err != nil {
		return nil, err
	}
	var unknown []eventHash
	for _, row := range without(rows, known) {
		unknown = append(unknown, hashEvent(row.Key.UserID, row.Key.ID))
	}
	return known, n.foreign.add(ctx, unknown, original)
}

// Hiding returns a store whose reads leave out the rows that Replaced returns.
func (n *Notes) Hiding(store driver.ReadWriter) driver.ReadWriter { return hiding{store, n} }

type hiding struct {
	driver.ReadWriter
	notes *Notes
}

func (h hiding) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	limit := r.Limit
	for {
		slice, err := h.ReadWriter.Read(ctx, partition, r)
		if err != nil {
			return driver.Slice{}, err
		}
		rows := make([]*driver.Row, len(slice.Rows))
		for i := range rows {
			rows[i] = &slice.Rows[i]
		}
		hidden, err := h.notes.Replaced(ctx, rows)
		if err != nil || len(hidden) == 0 {
			return driver.Merge(limit, slice), err
		}
		slice.Rows = make([]driver.Row, 0, len(rows)) // a new slice, since a shadow read may still be comparing the old one
		for _, row := range rows {
			if !hidden[row] {
				slice.Rows = append(slice.Rows, *row)
			} else {
				driver.BudgetOf(ctx).Release(row.Size())
			}
		}
		if len(slice.Rows) > 0 || !slice.More {
			return driver.Merge(limit, slice), nil
		}
		r.Before = rows[len(rows)-1].Key
		r.Limit = max(limit, shortHistory)
	}
}
