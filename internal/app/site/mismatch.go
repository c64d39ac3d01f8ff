package site

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// recordMismatches keeps what reads have found to differ, and withdraws the completeness of the store that is wrong.
func (s *Session) recordMismatches(ctx context.Context, _ phase.State) (err error) {
	for range len(s.Monitor.Mismatches) {
		found := <-s.Monitor.Mismatches
		failure := s.Control.SaveMismatch(ctx, found)
		if failure == nil {
			failure = s.Control.RecordMismatch(ctx, found, func(state phase.State) (bool, error) { return s.stillDiffers(ctx, state, found) })
		}
		if failure != nil {
			s.Monitor.Requeue(found)
			err = errors.Join(err, failure)
		}
	}
	return err
}

// stillDiffers reports whether the stores still hold a row as the mismatch found it, and nothing explains that.
func (s *Session) stillDiffers(ctx context.Context, state phase.State, found *composite.Mismatch) (bool, error) {
	const clockMargin = time.Minute // Cassandra expires rows by its own clock
	ctx, cancel := context.WithTimeout(ctx, control.AttemptTimeout)
	defer cancel()
	cutoff := s.Schema(state).Cutoff(time.Now()) + clockMargin.Microseconds()
	unfollowed, _ := s.Worker().Unfollowed(ctx) // if that cannot be told, the row counts
	for _, copies := range found.Rows {
		row := cmp.Or(copies[composite.Old], copies[composite.New])
		// The gate tables already keeps reads off Cassandra, until the follower has brought the row.
		awaitsFollower := len(unfollowed) > 0 && row.Foreign() && copies[composite.New] == nil
		if awaitsFollower || row.Key.Time < cutoff {
			continue
		}
		if unchanged, err := s.holds(ctx, state, found.Partition, row.Key, copies); unchanged || err != nil {
			return unchanged, err
		}
	}
	return false, nil
}

// holds reports whether each store that is written has just the given copy of a row, where nil stands for none.
func (s *Session) holds(ctx context.Context, state phase.State, partition driver.Partition, key events.Key, copies [2]*driver.Row) (bool, error) {
	for side, store := range s.Sides {
		if !state.Rung.Writes(composite.Side(side)) {
			continue
		}
		slice, err := store.Read(ctx, partition, driver.Only(key))
		if err != nil {
			return false, err
		}
		var want []driver.Row
		if copies[side] != nil {
			want = append(want, *copies[side])
		}
		if !slices.Equal(slice.Rows, want) {
			return false, nil
		}
	}
	return true, nil
}
