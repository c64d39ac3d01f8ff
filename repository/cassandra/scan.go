package cassandra

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Scan reads a page of a token range. Lookup entries in the wrong bucket or in an unlisted one are Unreachable.
func (s *Store) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	at, err := parseCursor(span, cursor)
	if err != nil {
		return driver.ScanPage{}, err
	}
	var page driver.ScanPage
	err = s.use(ctx, func(session *session) (err error) {
		// The parts of a region that was split are mostly empty.
		for tries := 0; err == nil && len(page.Entries)+len(page.Unreachable) == 0 && len(at.Regions) > 0 && tries < splitParts; tries++ {
			page, err = s.scanRegion(ctx, session, span, &at)
		}
		if !isTombstoneFailure(err) {
			return err
		}
		parts, splitErr := session.splitRegion(ctx, tableOfSpan(span), at.Regions[0])
		if parts == nil {
			return cmp.Or(splitErr, err)
		}
		at.Regions = append(parts, at.Regions[1:]...)
		return nil
	})
	if err != nil {
		return driver.ScanPage{}, err
	}
	page.Next = at.encode()
	return page, nil
}

func tableOfSpan(span driver.Span) *entryTable {
	if span.Lookups {
		return lookupsTable
	}
	return eventsTable
}

// scanRegion reads a page of the cursor's first region, and moves the cursor past it.
func (s *Store) scanRegion(ctx context.Context, session *session, span driver.Span, at *scanCursor) (page driver.ScanPage, _ error) {
	table := tableOfSpan(span)
	rows := at.rowsWithin(span.PageSize())
	maxBytes := min(4*span.PageSize(), driver.PageBytes) // above the target size, so that a page is seldom read twice
	for {
		scan := scanning{rowReader: rowReader{session: session, table: table, maxBytes: maxBytes}, store: s}
		wanted := at.Regions[0]
		skipsExpired := span.Since > 0 && !session.refusesFiltering.Load()
		if skipsExpired {
			since := events.Key{Time: span.Since}.Append(nil)[:timeBytes]
			wanted.Keys.From = slices.MaxFunc([][]byte{wanted.Keys.From, since}, bytes.Compare)
		}
		if wanted.Keys.isEmpty() {
			return page, at.advance(&scan, nil)
		}
		results := session.scanPage(ctx, table, wanted, rows)
		switch err := scan.take(results); {
		case skipsExpired && isCode(err, gocql.ErrCodeInvalid, "ALLOW FILTERING"): // the guardrail allow_filtering_enabled is off
			session.refusesFiltering.Store(true)
		case err != nil:
			return page, err
		case scan.taken < results.NumRows(): // a scan can go on only from the end of a page
			rows = uint32(scan.taken)
		default:
			entries, err := scan.entries(ctx)
			if err != nil {
				return page, err
			}
			return driver.ScanPage{Entries: entries, Unreachable: scan.unreachable}, at.advance(&scan, results.PageState())
		}
	}
}

// timeBytes is the length of the time with which a key starts.
const timeBytes = 8

func (s *session) scanPage(ctx context.Context, table *entryTable, r region, rows uint32) *gocql.Iter {
	// Any node can coordinate a range, so the routing key only has to spread the work.
	spread := binary.BigEndian.AppendUint64(nil, uint64(r.Through))
	statement, args := table.scan, []any{r.After, r.Through}
	if !r.Keys.isAll() {
		statement, args = table.scanKeys, append(args, r.Keys.From, r.Keys.Before)
	}
	return s.query(ctx, spread, statement, args...).PageSize(int(rows)).PageState(r.State).Iter()
}

// scanning is one page of a Scan.
type scanning struct {
	rowReader
	store *Store
	taken int
	runs  []run
	// unreachable is filled in by entries.
	unreachable []driver.Entry
}

// run is the rows of one stored partition, which end before rows[end].
type run struct {
	driver.Partition
	key    []byte
	end    int
	hidden bool
}

// take reads rows until the page ends or holds enough.
func (s *scanning) take(results *gocql.Iter) (err error) {
	s.rows = make([]driver.Row, 0, results.NumRows())
	for err == nil && !s.full() && s.next(results) {
		s.taken++
		if len(s.runs) == 0 || !bytes.Equal(s.partition, s.runs[len(s.runs)-1].key) {
			s.runs = append(s.runs, s.newRun())
		}
		run := &s.runs[len(s.runs)-1]
		if !run.hidden {
			row, largeBytes, parseErr := s.parse(run.Partition)
			s.keep(row, largeBytes)
			err = parseErr
		}
		run.end = len(s.rows)
	}
	return cmp.Or(err, results.Close())
}

func (s *scanning) newRun() run {
	if s.table == eventsTable {
		return run{Partition: driver.History(string(s.partition)), key: s.partition}
	}
	partition, ok := parseLookup(s.partition)
	return run{Partition: partition, key: s.partition, hidden: !ok}
}

// entries returns those of the page's rows that Read can reach.
func (s *scanning) entries(ctx context.Context) ([]driver.Entry, error) {
	if err := cmp.Or(s.fetchLarge(ctx), s.hideUnlisted(ctx)); err != nil {
		return nil, err
	}
	entries := make([]driver.Entry, 0, len(s.rows))
	var place []byte
	start := 0
	for _, run := range s.runs {
		width := s.store.widthOf(run.Partition)
		rows := driver.DropDuplicates(slices.DeleteFunc(s.rows[start:run.end], wasRemoved))
		start = run.end
		for i := range rows {
			entry := driver.Entry{Partition: run.Partition, Row: &rows[i]}
			place = appendPlace(place[:0], entry, width)
			if !run.hidden && bytes.Equal(place, run.key) {
				entries = append(entries, entry)
			} else {
				entry.Partition = withWidth(run.Partition, storedWidth(run.key))
				s.unreachable = append(s.unreachable, entry)
			}
		}
	}
	return entries, s.findDuplicatesAtEdges(ctx, entries)
}

// findDuplicatesAtEdges replaces a damaged row at either end of a page, if its intact duplicate lies on the neighbouring page.
func (s *scanning) findDuplicatesAtEdges(ctx context.Context, entries []driver.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	for _, edge := range []driver.Entry{entries[0], entries[len(entries)-1]} {
		if edge.Intact() {
			continue
		}
		slice, err := s.store.Read(ctx, edge.Partition, driver.Only(edge.Key))
		if err != nil {
			return err
		}
		if len(slice.Rows) > 0 {
			*edge.Row = slice.Rows[0]
		}
	}
	return nil
}

func (s *scanning) hideUnlisted(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i := range s.runs {
		run := &s.runs[i]
		width := s.store.widthOf(run.Partition)
		if run.hidden || width == 0 {
			continue
		}
		group.Go(func() error {
			list := appendPartition(nil, run.Partition, width)
			start := width.start(s.rows[run.end-1].Key.Time)
			listings := s.session.query(ctx, list, listedBuckets, list, start, start).Iter()
			run.hidden = listings.NumRows() == 0
			return listings.Close()
		})
	}
	return group.Wait()
}

// Split cuts the ring into equal token ranges, for events and for lookups.
func (s *Store) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	parts = max(parts, 1)
	var spans []driver.Span
	err := s.use(ctx, func(session *session) error {
		for _, table := range []*entryTable{eventsTable, lookupsTable} {
			rows := session.estimateRows(ctx, s.options.Keyspace, table) / int64(parts)
			after := int64(math.MinInt64) // no partition has the lowest token
			for i := range parts {
				through := after + int64(math.MaxUint64/uint64(parts)) // may wrap, which gives the right token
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
