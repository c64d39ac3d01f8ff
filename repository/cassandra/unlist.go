package cassandra

import (
	"context"
	"slices"
	"time"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// unlistMargin is more than a write can last, or clocks differ. A write lists its bucket as it begins, and its entry
// may not be there yet, so a listing that is newer than this must stay.
const unlistMargin = time.Hour

// listing is a row of the table buckets. It holds an indexed value, which may be personal.
type listing struct {
	List  []byte `json:"list"`
	Start int64  `json:"start"`
}

func (l listing) partition() []byte { return appendBucket(slices.Clip(l.List), l.Start) }

// postponedListing is a listing that could not be deleted yet. Its field is the bucket's partition key.
type postponedListing struct {
	Listing listing   `json:"listing"`
	Due     time.Time `json:"due"`
}

var postponedRow = family.EmptiedBuckets.Row("")

// unlistEmptied deletes the listings of the buckets that an erasure has emptied, or leaves them to UnlistPostponed.
func (s *Store) unlistEmptied(ctx context.Context, lookups []driver.Extent) error {
	listings := map[string]listing{}
	for _, extent := range lookups {
		if stored, width := s.storedAs(extent.Partition); width > 0 {
			l := listing{appendPartition(nil, stored, width), width.start(extent.From.Time)}
			listings[string(l.partition())] = l
		}
	}
	now := time.UnixMicro(s.nextTimestamp())
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for field, l := range listings {
		group.Go(func() error {
			if settled, err := s.unlistIfEmpty(ctx, l, now); settled || err != nil {
				return err
			}
			value, err := document.Encode(postponedListing{l, now.Add(unlistMargin)})
			if err != nil {
				return err
			}
			return s.LocalTable().Set(ctx, postponedRow, []driver.Cell{{Field: field, Value: value}}, 0)
		})
	}
	return group.Wait()
}

// UnlistPostponed deletes the listings of emptied buckets that were too new for Erase, or that a data centre held up.
// Call it now and then.
func (s *Store) UnlistPostponed(ctx context.Context) error {
	return s.unlistDue(ctx, time.UnixMicro(s.nextTimestamp()))
}

func (s *Store) unlistDue(ctx context.Context, now time.Time) error {
	table := s.LocalTable()
	return driver.EachCell(ctx, table, postponedRow, "", func(cell driver.Cell) error {
		postponed, err := document.Decode[postponedListing](cell.Value)
		if err != nil || !now.After(postponed.Due) {
			return err
		}
		if settled, err := s.unlistIfEmpty(ctx, postponed.Listing, now); !settled || err != nil {
			return err
		}
		return table.Remove(ctx, postponedRow, cell.Field)
	})
}

// unlistIfEmpty reports whether the listing is gone now, or is needed for an entry.
func (s *Store) unlistIfEmpty(ctx context.Context, l listing, now time.Time) (settled bool, err error) {
	partition := l.partition()
	err = s.use(ctx, func(session *session) error {
		// Another data centre may have an entry that this one has missed.
		for _, consistency := range []gocql.Consistency{gocql.LocalQuorum, gocql.EachQuorum} {
			rows := session.query(ctx, partition, anyLookup, partition).Consistency(consistency).Iter()
			settled = rows.NumRows() > 0
			err := rows.Close()
			if isTombstoneFailure(err) || (consistency == gocql.EachQuorum && LacksQuorum(err)) {
				return nil
			}
			if err != nil || settled {
				return err
			}
		}
		if err := session.query(ctx, l.List, unlistBucket, l.List, l.Start).WithTimestamp(now.Add(-unlistMargin).UnixMicro()).Exec(); err != nil {
			return err
		}
		left := session.query(ctx, l.List, listedBuckets, l.List, l.Start, l.Start).Iter()
		settled = left.NumRows() == 0
		return left.Close()
	})
	return settled, err
}
