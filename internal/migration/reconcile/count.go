package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/repository/driver"
)

// beginCount has the server count a range of an old table, unless an earlier worker has, and notes where its log is.
func (f *fingerprinter) beginCount(ctx context.Context, resumed bool) (err error) {
	server := serverOf(f.part.Name())
	if resumed {
		f.counting = logStarts{server: f.LogStarts[server]}
		return nil
	}
	for _, follower := range f.Followers() {
		if follower.Server() == server {
			position, err := follower.Position(ctx)
			if err != nil {
				return err
			}
			f.counting = logStarts{server: {Offset: position.Offset, Tables: position.Tables}}
		}
	}
	f.Counted, err = union.Count(ctx, f.Tables, f.part.Span)
	return err
}

// checkCount catches paging that skips rows, which would hide them from the copy and from this scan alike. A scan may meet
// fewer rows than were counted before it only if a count afterwards is as low, or the log shows that so many have left.
func (f *fingerprinter) checkCount(ctx context.Context, scanned int64) error {
	if scanned >= f.Counted {
		return nil
	}
	after, err := union.Count(ctx, f.Tables, f.part.Span)
	if err != nil || scanned >= after {
		return err
	}
	if explained, err := f.haveLeft(ctx, f.Counted-scanned); explained || err != nil {
		return err
	}
	return fmt.Errorf("%w: its scan met %d rows, but the server counts %d before and %d after", job.ErrRestart, scanned, f.Counted, after)
}

// haveLeft reports whether the log shows that so many rows of the table were deleted, filtered out or given another key
// since the count.
func (f *fingerprinter) haveLeft(ctx context.Context, rows int64) (bool, error) {
	name := f.part.Name()
	erased, err := f.erased(ctx)
	if err != nil {
		return false, err
	}
	err = f.readLogs(ctx, maps.Clone(f.counting), func(batch driver.LogBatch) error {
		for _, c := range batch.Changes {
			stays := c.Before == nil || c.Rejected != nil || (c.After != nil && c.After.Key.ID == c.Before.Key.ID)
			mayBeErased := c.Deleted && !erased.IsEmpty() // such a row has no image
			if c.Table == name && (!stays || mayBeErased) {
				rows--
			}
		}
		if rows <= 0 || slices.ContainsFunc(batch.Events, func(e driver.TableEvent) bool { return e.Kind == driver.Dropped && e.Table == name }) {
			return errStop
		}
		return nil
	})
	if errors.Is(err, errStop) || isUnavailable(err) {
		return errors.Is(err, errStop), nil
	}
	return false, err
}
