package rollup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// An intent is a copy of a mark that is posted before the write, in the mark's field with intentSuffix added. A worker
// carries it from round to round until the mark joins it, so nothing is removed on the path of a write. If no mark
// comes, the write failed or its process died, and the intent serves as the mark.
const (
	intentSuffix = "?"
	// doubtFor is how long an intent waits for its mark. The write is given up after writeFor, and has the rest to land.
	doubtFor = 90 * time.Second
	writeFor = 80 * time.Second
)

// write is the marks of some entries.
type write struct {
	began   time.Time
	cells   laneCells
	covered []string // the indexes that the cells are for
	whole   bool     // they are for every index
	spooled bool     // the intent went to the spool, where the mark must follow it
}

// marks returns the cells, after adding those of any index that they did not cover yet.
func (w *write) marks(entries []driver.Entry, s *sighting) laneCells {
	isNew := func(index string) bool { return !slices.Contains(w.covered, index) }
	if w.whole || (!s.blind && !slices.ContainsFunc(s.indexes, isNew)) {
		return w.cells
	}
	late := w.began.Add(-LateAfter).UnixMicro()
	byIndex := [lanes]marks{recentLane: {}, lateLane: {}}
	for _, entry := range entries {
		// Rows of every type are marked, since one may hide a row that was counted.
		index := entry.Partition.Index
		if entry.Partition.IsHistory() || !isNew(index) || (!s.blind && !slices.Contains(s.indexes, index)) {
			continue
		}
		l, at := recentLane, second(entry.Key.Time)
		if entry.Key.Time < late {
			l = lateLane
		}
		byIndex[l].add(index, entry.Partition.Value, span{at, at + 1})
	}
	for l, touched := range byIndex {
		made := marks{}
		for index, keys := range touched {
			made[indexID(index)] = keys
		}
		w.cells[l] = append(w.cells[l], made.cells(w.began)...)
	}
	w.covered = append(w.covered, s.indexes...)
	w.whole = s.blind
	return w.cells
}

func asIntents(made laneCells) (intents laneCells) {
	for l, cells := range made {
		for _, cell := range cells {
			intents[l] = append(intents[l], driver.Cell{Field: cell.Field + intentSuffix, Value: cell.Value})
		}
	}
	return intents
}

// Around makes a change to some entries, which the rollups count even if it fails halfway or this process dies.
func (m *Marker) Around(ctx context.Context, entries []driver.Entry, change func(context.Context) error) (err error) {
	w := &write{began: time.Now()}
	intent := m.failed.covering(entries)
	if intent == nil {
		intent = w
		w.spooled, err = m.post(ctx, false, func(s *sighting) laneCells { return asIntents(w.marks(entries, s)) })
		if err != nil {
			return fmt.Errorf("tell the rollups of a write: %w", err)
		}
	}
	if intent == w && !w.whole && len(w.covered) == 0 { // the site has no rollups, unless one is added meanwhile
		if err := change(ctx); err != nil {
			return err
		}
		return m.mark(ctx, entries, w)
	}
	limited, cancel := context.WithDeadline(ctx, intent.began.Add(writeFor))
	defer cancel()
	if err = change(limited); err == nil {
		err = m.mark(ctx, entries, w)
	}
	if err != nil {
		m.failed.add(entries, intent)
		return err
	}
	for _, complete := range m.failed.stored(entries) {
		_, _ = m.post(ctx, complete.spooled, func(*sighting) laneCells { return complete.cells }) // or its intent waits out doubtFor
	}
	return nil
}

// Mark durably records entries that have just been put or deleted.
func (m *Marker) Mark(ctx context.Context, entries []driver.Entry) error {
	return m.mark(ctx, entries, &write{began: time.Now()})
}

func (m *Marker) mark(ctx context.Context, entries []driver.Entry, w *write) error {
	if _, err := m.post(ctx, w.spooled, func(s *sighting) laneCells { return w.marks(entries, s) }); err != nil {
		return fmt.Errorf("mark the rollups: %w", err)
	}
	return nil
}

// doubt is a worker's memory of an intent that has had no mark.
type doubt struct {
	since   time.Time // when this worker first met it
	counted bool
}

// weigh decides what becomes of an intent without a mark. What its write has stored is counted early, so that the
// buckets are soon right, and again once nothing more can land. Until then it is carried, and holds the freshness back.
func (s *shift) weigh(field string, still map[string]doubt) (count, carry bool) {
	d, known := s.doubts[field]
	if !known {
		d.since = time.Now()
	}
	made := markTime(field)
	// A command does not live long enough to watch an intent, and so must trust the writer's clock.
	over := time.Since(d.since) >= doubtFor || made.Before(s.WritersDiedBy) || (s.alone && s.now().Sub(made) >= doubtFor)
	early := !d.counted && (known || s.alone) // at first sight, most are of writes that are still under way
	still[field] = doubt{d.since, d.counted || early}
	return over || early, !over
}
