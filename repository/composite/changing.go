package composite

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
)

// looksAtForeign is how often a foreign row must differ in the same way once the changes before have been applied.
// Few looks could all find a row that changes back and forth just ahead of its copy.
const looksAtForeign = 24

var errPending = errors.New("the rows that differ have changes on their way")

// withoutChanging returns a mismatch's rows, less the foreign ones that differ only since their application changes them.
// It fails if that cannot be told of any row.
func (s *Store) withoutChanging(found *Mismatch) ([][2]*driver.Row, error) {
	if s.options.Pending == nil || !slices.ContainsFunc(found.Rows, isForeign) {
		return found.Rows, nil
	}
	lasting, err := s.withoutPending(found.Rows)
	for range looksAtForeign {
		if err != nil || !slices.ContainsFunc(lasting, isForeign) {
			break
		}
		if lasting, err = s.unchanged(found.Partition, lasting); err == nil {
			err = periodic.Sleep(s.closing, s.options.ShadowGrace/128)
		}
	}
	return lasting, err
}

// isForeign is false for a row that both stores have: its content differs under one key, which no change explains.
func isForeign(rows [2]*driver.Row) bool {
	return (rows[Old] == nil || rows[New] == nil) && cmp.Or(rows[Old], rows[New]).Foreign()
}

// withoutPending waits up to ShadowGrace for the changes until now to be applied, and leaves out the rows that still wait.
func (s *Store) withoutPending(differing [][2]*driver.Row) ([][2]*driver.Row, error) {
	for began := time.Now(); ; {
		ctx, cancel := context.WithTimeout(s.closing, shadowReadTimeout)
		isPending, err := s.options.Pending(ctx, began)
		cancel()
		if err != nil {
			return nil, err
		}
		settled := slices.DeleteFunc(slices.Clone(differing), func(rows [2]*driver.Row) bool {
			return isForeign(rows) && isPending(cmp.Or(rows[Old], rows[New]))
		})
		switch waited := time.Since(began) >= s.options.ShadowGrace; {
		case waited && len(settled) == 0:
			return nil, errPending
		case waited || len(settled) == len(differing):
			return settled, nil
		}
		if err := periodic.Sleep(s.closing, s.options.ShadowGrace/16); err != nil {
			return nil, err
		}
	}
}

// unchanged returns the differences in which each store still has or lacks the row as before.
func (s *Store) unchanged(partition driver.Partition, differing [][2]*driver.Row) (same [][2]*driver.Row, _ error) {
	for _, before := range differing {
		now, err := s.readBoth(partition, cmp.Or(before[Old], before[New]).Key)
		if err != nil {
			return nil, err
		}
		if (now[Old] == nil) == (before[Old] == nil) && (now[New] == nil) == (before[New] == nil) {
			same = append(same, before)
		}
	}
	return same, nil
}
