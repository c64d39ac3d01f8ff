package cassandra

import (
	"context"
	"encoding/binary"
	"math"
	"strconv"

	"github.com/crossfade/crossfade/repository/driver"
)

// Split cuts the ring into equal token ranges, for events and for lookups.
func (s *Store) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	parts = max(parts, 1)
	var spans []driver.Span
	err := s.use(ctx, func(session *session) error {
		for _, table := range []*entryTable{eventsTable, lookupsTable} {
			rows := session.estimateRows(ctx, s.options.Keyspace, table) / int64(parts)
			after := int64(math.MinInt64) // no partition has the lowest token
			for i := range parts {
				through := after + int64(math.MaxUint64/uint64(parts)) // may wrap, and so comes out right
				if i == parts-1 {
					through = math.MaxInt64
				}
				bounds := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(after)), uint64(through))
				spans = append(spans, driver.Span{Table: table.name, Lookups: table == lookupsTable, Bounds: bounds, Rows: rows})
				after = through
			}
		}
		return ctx.Err()
	})
	return spans, err
}

// estimateRows scales one node's size estimates up to the ring, and divides by the size of a few rows.
// It returns zero if there are none, as on a table that has not been flushed yet.
func (s *session) estimateRows(ctx context.Context, keyspace string, table *entryTable) int64 {
	const estimates = "SELECT range_start, range_end, partitions_count, mean_partition_size FROM system.size_estimates" +
		" WHERE keyspace_name=? AND table_name=?"
	var bytes, ringShare float64
	var startText, endText string
	var partitions, meanSize int64
	ranges := s.query(ctx, []byte(keyspace), estimates, keyspace, table.name).Iter()
	for ranges.Scan(&startText, &endText, &partitions, &meanSize) {
		start, _ := strconv.ParseInt(startText, 10, 64)
		end, _ := strconv.ParseInt(endText, 10, 64)
		ringShare += float64(uint64(end-start-1)) / math.MaxUint64
		bytes += float64(partitions) * float64(meanSize)
	}
	if ranges.Close() != nil || bytes == 0 || ringShare == 0 {
		return 0
	}

	var sample rowReader
	rows := s.scanPage(ctx, table, region{After: math.MinInt64, Through: math.MaxInt64, Keys: allKeys}, 256)
	for sample.next(rows) {
		sample.bytes += len(sample.key) + len(sample.body)
	}
	if rows.Close() != nil || sample.bytes == 0 {
		return 0
	}
	return int64(bytes / ringShare * float64(rows.NumRows()) / float64(sample.bytes))
}
