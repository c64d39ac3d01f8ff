package cassandra

import (
	"context"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/gocql/gocql"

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
