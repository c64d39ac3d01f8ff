package mysql

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
)

var (
	deleteRows    = newDelete(byUser.table, byUser.list("=?", " AND "))
	deleteLookups = newDelete(byValue.table, byValue.list("=?", " AND "))
)

// Delete removes the entries from every server.
func (s *Store) Delete(ctx context.Context, entries []driver.Entry) error {
	var rows, lookups []place
	for _, entry := range entries {
		if entry.Partition.IsHistory() {
			rows = append(rows, placeOf(entry))
		} else {
			lookups = append(lookups, placeOf(entry))
		}
	}
	statements := append(forPlaces(deleteLookups, byValue, lookups), forPlaces(deleteRows, byUser, rows)...)
	return s.onEach(ctx, func(ctx context.Context, _ int, server *server) error { return server.executeEach(ctx, statements) })
}

// forPlaces sorts places that all belong in ix, and returns the statements that take their keys.
func forPlaces(b bulk, ix index, places []place) []statement {
	slices.SortFunc(places, comparePlaces)
	args := make([]any, 0, len(places)*len(ix.columns))
	for i := range places {
		for _, c := range ix.columns {
			args = append(args, c.value(&places[i]))
		}
	}
	return b.statements(len(places), args)
}

// Purge removes old rows and their lookup entries from every server, and counts the rows.
// Lookups have no index on time, which would slow every write, so it reads through all their keys.
func (s *Store) Purge(ctx context.Context, before time.Time) (int64, error) {
	cutoff := &place{Key: storable(events.Key{Time: before.UnixMicro()})}
	var purged atomic.Int64
	err := s.onEach(ctx, func(ctx context.Context, _ int, server *server) error {
		if err := server.purgeRows(ctx, cutoff, &purged); err != nil {
			return err
		}
		return server.purgeLookups(ctx, cutoff)
	})
	return purged.Load(), err
}

// purgeStep is the number of entries that one step looks at. It finds them without locks, and deletes them by key.
const purgeStep = 1024

func (s *server) purgeRows(ctx context.Context, cutoff *place, purged *atomic.Int64) error {
	var from *place // lets each step skip the deleted rows that the server has not yet cleared away
	return repeatWithPauses(ctx, func() (bool, error) {
		step, err := s.places(ctx, byTime, from, cutoff, purgeStep)
		old := expired(step, cutoff) // by their keys, as the column time may have been edited
		if err != nil || len(old) == 0 {
			return false, err
		}
		from = new(old[len(old)-1])
		if err := s.executeEach(ctx, forPlaces(deleteRows, byUser, old)); err != nil {
			return false, err
		}
		purged.Add(int64(len(old)))
		return len(step) == purgeStep, nil
	})
}

func (s *server) purgeLookups(ctx context.Context, cutoff *place) error {
	var from *place
	return repeatWithPauses(ctx, func() (bool, error) {
		step, err := s.places(ctx, byValue, from, nil, purgeStep)
		if err != nil || len(step) == 0 {
			return false, err
		}
		last := step[len(step)-1]
		more := len(step) == purgeStep
		from = &place{last.Partition, last.Next()}
		if last.Compare(cutoff.Key) >= 0 { // the value's remaining entries are newer still, so skip them
			from.Key = events.Key{Time: maxTime + 1}
		}
		return more, s.executeEach(ctx, forPlaces(deleteLookups, byValue, expired(step, cutoff)))
	})
}

func expired(places []place, cutoff *place) []place {
	return slices.DeleteFunc(places, func(p place) bool { return p.Compare(cutoff.Key) >= 0 })
}

// repeatWithPauses repeats a step while it has more to do, and sleeps after each for as long as it took.
func repeatWithPauses(ctx context.Context, step func() (more bool, err error)) error {
	for {
		start := time.Now()
		if more, err := step(); err != nil || !more {
			return err
		}
		if err := periodic.Sleep(ctx, time.Since(start)); err != nil {
			return err
		}
	}
}
