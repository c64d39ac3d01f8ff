package composite

import (
	"context"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

// replaceAltered reports the rows of an answer that do not match their digests, and puts the other store's copies in
// their places. A row that has no intact copy stays as it is, for the caller to refuse.
func (s *Store) replaceAltered(ctx context.Context, plan Plan, answered Side, partition driver.Partition, rows []driver.Row) {
	var altered []*driver.Row
	for i := range rows {
		if !rows[i].Intact() {
			altered = append(altered, &rows[i])
		}
	}
	if len(altered) == 0 {
		return
	}
	copies := map[events.Key]*driver.Row{}
	if plan.WriteOld && plan.WriteNew {
		copies = s.copiesOf(ctx, 1-answered, partition, altered)
	}
	mismatch := &Mismatch{Partition: partition}
	for _, row := range altered {
		var pair [2]*driver.Row
		pair[answered], pair[1-answered] = new(*row), copies[row.Key]
		if len(mismatch.Rows) < maxSuspects {
			mismatch.Rows = append(mismatch.Rows, pair)
		}
		if other := copies[row.Key]; other != nil && other.Intact() {
			*row = *other
		}
	}
	s.options.Observer.Compared(mismatch)
}

// copiesOf returns what a store has under the keys of some rows, which descend. If the store fails, some are left out.
func (s *Store) copiesOf(ctx context.Context, side Side, partition driver.Partition, rows []*driver.Row) map[events.Key]*driver.Row {
	ctx, cancel := context.WithTimeout(ctx, shadowReadTimeout)
	defer cancel()
	copies := make(map[events.Key]*driver.Row, len(rows))
	for _, row := range rows {
		copies[row.Key] = nil
	}
	keys := driver.Range{From: rows[len(rows)-1].Key, Before: rows[0].Key.Next(), Limit: repository.DefaultLimit}
	_ = driver.EachRow(ctx, s.stores[side], partition, keys, func(row *driver.Row) bool {
		if _, wanted := copies[row.Key]; wanted {
			copies[row.Key] = new(*row)
		}
		return true
	})
	return copies
}

// Altered says which stores hold a row that does not match its digest.
func (m *Mismatch) Altered() (altered [2]bool) {
	for _, copies := range m.Rows {
		for side, row := range copies {
			altered[side] = altered[side] || (row != nil && !row.Intact())
		}
	}
	return altered
}
