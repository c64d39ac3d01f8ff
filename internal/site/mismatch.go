package site

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

// recordMismatches keeps what reads have found to differ, and withdraws the completeness of the store that is wrong.
func (s *Session) recordMismatches(ctx context.Context, state phase.State) (err error) {
	for range len(s.Monitor.Mismatches) {
		found := <-s.Monitor.Mismatches
		failure := s.Control.SaveMismatch(ctx, found)
		if failure == nil && s.provesDamage(ctx, state, found) {
			failure = s.Control.RecordMismatch(ctx, found)
		}
		if failure != nil {
			s.Monitor.Requeue(found)
			err = errors.Join(err, failure)
		}
	}
	return err
}

// provesDamage reports whether a mismatch has a row that is not expected to differ.
func (s *Session) provesDamage(ctx context.Context, state phase.State, found *composite.Mismatch) bool {
	const clockMargin = time.Minute // Cassandra expires rows by its own clock
	cutoff := s.Schema(state).Cutoff(time.Now().Add(clockMargin))
	unfollowed, _ := s.Worker().Unfollowed(ctx) // if that cannot be told, the row counts
	return slices.ContainsFunc(found.Rows, func(copies [2]*repository.Row) bool {
		inMySQL, inCassandra := copies[composite.Old], copies[composite.New]
		if inCassandra != nil {
			return inCassandra.Key.Time >= cutoff
		}
		// The gate tables already keeps reads off Cassandra, until the follower has brought the row.
		awaitsFollower := inMySQL.Foreign() && len(unfollowed) > 0
		return inMySQL.Key.Time >= cutoff && !awaitsFollower
	})
}
