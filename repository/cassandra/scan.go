package cassandra

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository"
)

// scanPageRows bounds a page at 64 MiB, since no body in it is over maxPagedBytes. The next one is then made smaller.
const scanPageRows = 4096

// maxSpanRows is where the server's paging stops, as if the rows had run out.
const maxSpanRows = math.MaxInt32

// scanCursor is the server's paging state, with what the scan has learnt so far.
type scanCursor struct {
	pageRows, seen uint32
	state          []byte
}

func (c scanCursor) encode() []byte {
	return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, c.pageRows), c.seen), c.state...)
}

// rowsWithin returns how many rows to ask for in a page of that size, since pageRows is for the usual size.
func (c scanCursor) rowsWithin(pageBytes int) uint32 {
	const smallRowBytes = 512
	if c.pageRows == scanPageRows {
		return uint32(min(max(pageBytes/smallRowBytes, 1), scanPageRows))
	}
	return uint32(max(int64(c.pageRows)*int64(pageBytes)/repository.PageBytes, 1))
}

func parseCursor(b []byte) (c scanCursor, ok bool) {
	if len(b) <= 8 {
		return scanCursor{pageRows: scanPageRows / 4}, b == nil
	}
	c = scanCursor{binary.BigEndian.Uint32(b), binary.BigEndian.Uint32(b[4:]), b[8:]}
	return c, c.pageRows >= 1 && c.pageRows <= scanPageRows
}

// Scan reads a page of a token range. It leaves out lookup entries that are in the wrong bucket or in an unlisted one.
func (s *Store) Scan(ctx context.Context, span repository.Span, cursor []byte) (page repository.ScanPage, err error) {
	at, ok := parseCursor(cursor)
	if !ok || len(span.Bounds) != 16 {
		return page, fmt.Errorf("%w: the span or its cursor does not come from Cassandra", repository.ErrInvalid)
	}
	after, through := int64(binary.BigEndian.Uint64(span.Bounds)), int64(binary.BigEndian.Uint64(span.Bounds[8:]))
	table := eventsTable
	if span.Lookups {
		table = lookupsTable
	}
	at.pageRows = at.rowsWithin(span.PageSize())
	maxBytes := min(4*span.PageSize(), repository.PageBytes) // above the aim, so that a page is seldom read twice
	err = s.use(ctx, func(session *session) error {
		for {
			scan := scanning{rowReader: rowReader{session: session, table: table, maxBytes: maxBytes}, store: s}
			results := session.scanPage(ctx, table, after, through, at.state, at.pageRows)
			if err := scan.take(results); err != nil {
				return err
			}
			if scan.taken < results.NumRows() { // a scan can go on only from the end of a page
				at.pageRows = uint32(scan.taken)
				continue
			}
			if at.seen += uint32(scan.taken); at.seen >= maxSpanRows {
				return errors.New("a span has more rows than Cassandra can page through: split the job into more parts")
			}
			if at.state = results.PageState(); len(at.state) > 0 {
				// The next page aims below the limit, so that it is seldom read twice.
				fitting := scan.taken * (repository.PageBytes * 3 / 4) / max(scan.bytes, 1)
				at.pageRows = uint32(min(max(fitting, 1), scanPageRows))
				page.Next = at.encode()
			}
			page.Entries, err = scan.entries(ctx)
			return err
		}
	})
	if err != nil {
		return repository.ScanPage{}, err
	}
	return page, nil
}

func (s *session) scanPage(ctx context.Context, table *entryTable, after, through int64, state []byte, rows uint32) *gocql.Iter {
	// Any node can coordinate a range, so the routing key only has to spread the work.
	spread := binary.BigEndian.AppendUint64(nil, uint64(through))
	return s.query(ctx, spread, table.scan, after, through).PageSize(int(rows)).PageState(state).Iter()
}

// scanning is one page of a Scan.
type scanning struct {
	rowReader
	store *Store
	taken int
	runs  []run
}

// run is the rows of one stored partition, which end before rows[end].
type run struct {
	repository.Partition
	key    []byte
	end    int
	hidden bool
}

// take reads rows until the page ends or holds enough.
func (s *scanning) take(results *gocql.Iter) (err error) {
	s.rows = make([]repository.Row, 0, results.NumRows())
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
		return run{Partition: repository.History(string(s.partition)), key: s.partition}
	}
	partition, err := parseLookup(s.partition)
	return run{Partition: partition, key: s.partition, hidden: err != nil}
}

// entries returns those of the page's rows that Read can reach.
func (s *scanning) entries(ctx context.Context) ([]repository.Entry, error) {
	if err := cmp.Or(s.fetchLarge(ctx), s.hideUnlisted(ctx)); err != nil {
		return nil, err
	}
	entries := make([]repository.Entry, 0, len(s.rows))
	var place []byte
	start := 0
	for _, run := range s.runs {
		width, rows := s.store.widthOf(run.Partition), withoutTwins(s.rows[start:run.end])
		start = run.end
		for i := range rows {
			entry := repository.Entry{Partition: run.Partition, Row: &rows[i]}
			if place = appendPlace(place[:0], entry, width); !run.hidden && bytes.Equal(place, run.key) {
				entries = append(entries, entry)
			}
		}
	}
	return entries, s.findTwinsAtEdges(ctx, entries)
}

// findTwinsAtEdges replaces a damaged row at either end of a page, if its intact twin lies on the neighbouring page.
func (s *scanning) findTwinsAtEdges(ctx context.Context, entries []repository.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	for _, edge := range []repository.Entry{entries[0], entries[len(entries)-1]} {
		if edge.Intact() {
			continue
		}
		slice, err := s.store.Read(ctx, edge.Partition, repository.Only(edge.Key))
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
			list, start := appendPartition(nil, run.Partition, width), width.start(s.rows[run.end-1].Key.Time)
			listings := s.session.query(ctx, list, listedBuckets, list, start, start).Iter()
			run.hidden = listings.NumRows() == 0
			return listings.Close()
		})
	}
	return group.Wait()
}
