package phase

import "github.com/crossfade/crossfade/repository/composite"

// StartTableCopy allows old tables to be copied alone. Unlike a backfill, that does not need MySQL to have our own events,
// so it also works in Cassandra and on the way back.
func (s State) StartTableCopy(reports []Report) (FencingToken, error) {
	if s.Retired || s.Rung != Cassandra {
		return s.StartBackfill(composite.New, reports)
	}
	return s.newToken(composite.Old, composite.New, reports)
}
