package cassandra

import (
	"context"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// Erase leaves a range tombstone for each extent. Unlike a row's tombstone it holds no body,
// and compaction drops the row tombstones that it covers.
func (s *Store) Erase(ctx context.Context, extents []driver.Extent) error {
	lookups, histories, err := driver.GroupExtents(extents)
	if err != nil {
		return err
	}
	if err := s.eraseLookups(ctx, lookups); err != nil {
		return err
	}
	if err := s.eraseDeparted(ctx, histories); err != nil {
		return err
	}
	return s.eraseAll(ctx, histories)
}

func (s *Store) eraseLookups(ctx context.Context, lookups []driver.Extent) error {
	if err := s.eraseAll(ctx, lookups); err != nil {
		return err
	}
	return s.unlistEmptied(ctx, lookups)
}

func (s *Store) eraseAll(ctx context.Context, extents []driver.Extent) error {
	var partition, from, before []byte
	for len(extents) > 0 {
		p := new(plan)
		for ; len(extents) > 0 && !p.full(); extents = extents[1:] {
			extent, table := extents[0], tableOf(extents[0].Partition)
			stored, width := s.storedAs(extent.Partition)
			partition = appendPartition(partition[:0], stored, width)
			if width > 0 {
				partition = appendBucket(partition, width.start(extent.From.Time))
			}
			from, before = appendKey(from[:0], stored, extent.From), appendKey(before[:0], stored, extent.Before)
			p.add(table.erase, partition, rowOverhead+len(from)+len(before), partition, from, before)
			p.sampleErasure(table, partition, before)
		}
		if err := s.send(ctx, p, gocql.LocalQuorum); err != nil {
			return err
		}
	}
	return nil
}

// widthMark joins an index's name and a bucket width that it no longer has. No index has it in its name.
const widthMark = "\x00"

// withWidth names the place of an unreachable entry, so that Erase can find it.
func withWidth(p driver.Partition, width bucketWidth) driver.Partition {
	p.Index += widthMark + strconv.FormatInt(int64(width), 10)
	return p
}

// storedWidth returns the width in a partition key that parseLookup has accepted.
func storedWidth(partition []byte) bucketWidth {
	width, _ := binary.Uvarint(partition[1+int(partition[0]):])
	return bucketWidth(width)
}

// storedAs is the inverse of withWidth. Any other partition has the width of its index.
func (s *Store) storedAs(p driver.Partition) (driver.Partition, bucketWidth) {
	index, digits, _ := strings.Cut(p.Index, widthMark)
	if width, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return driver.Partition{Index: index, Value: p.Value}, bucketWidth(width)
	}
	return p, s.widthOf(p)
}

// unlistMargin is more than a write can last, or clocks differ. A write lists its bucket as it begins, and its entry
// may not be there yet, so a listing that is newer than this must stay.
const unlistMargin = time.Hour

// unlistEmptied deletes the listings of the buckets that are now empty, since they hold the indexed value.
func (s *Store) unlistEmptied(ctx context.Context, lookups []driver.Extent) error {
	type bucket struct {
		list  string
		start int64
	}
	buckets := map[bucket]struct{}{}
	for _, extent := range lookups {
		if stored, width := s.storedAs(extent.Partition); width > 0 {
			buckets[bucket{string(appendPartition(nil, stored, width)), width.start(extent.From.Time)}] = struct{}{}
		}
	}
	if len(buckets) == 0 {
		return nil
	}
	stamp := s.nextTimestamp() - unlistMargin.Microseconds()
	return s.use(ctx, func(session *session) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(32)
		for b := range buckets {
			group.Go(func() error { return session.unlistIfEmpty(ctx, []byte(b.list), b.start, stamp) })
		}
		return group.Wait()
	})
}

func (s *session) unlistIfEmpty(ctx context.Context, list []byte, start, stamp int64) error {
	partition := appendBucket(slices.Clip(list), start)
	// Another data centre may have an entry that this one has missed. If it cannot be asked, the listing stays.
	for _, consistency := range []gocql.Consistency{gocql.LocalQuorum, gocql.EachQuorum} {
		rows := s.query(ctx, partition, anyLookup, partition).Consistency(consistency).Iter()
		found := rows.NumRows() > 0
		err := rows.Close()
		if isTombstoneFailure(err) || (consistency == gocql.EachQuorum && LacksQuorum(err)) {
			return nil
		}
		if err != nil || found {
			return err
		}
	}
	return s.query(ctx, list, unlistBucket, list, start).WithTimestamp(stamp).Exec()
}
