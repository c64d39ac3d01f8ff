package rollup

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// pageBuckets is how many steps one page covers.
const pageBuckets = 256

// head is the cell through which every change to a series goes, by compare-and-set. So all tiers change as one, and a
// worker that was overtaken changes nothing. It holds the newest changes, until there are enough to move into pages.
type head struct {
	Revision int64
	Edition  int64
	// Clock is the latest time that a worker has gone by, so that a tier which one has let go is never used by another.
	Clock int64
	// Last is Series.Last in microseconds, if Counted is set.
	Last    int64
	Counted bool
	Paged   bool
	// Changes are by step and start. They override the pages.
	Changes map[int64]map[int64]summary
	// Lost, if not zero, is a time before which damage may have taken buckets whose events had expired.
	Lost int64 `msgpack:"-"`
}

// storedHead is a head in format 2. Format 1 has only the first member, in place of the whole.
type storedHead struct {
	Head head
	Lost int64
}

func (h *head) encode() []byte { return encode(&storedHead{*h, h.Lost}) }

func decodeHead(stored []byte) (head, error) {
	if len(stored) > 0 && stored[0] == 1 {
		return decode[head](stored)
	}
	whole, err := decode[storedHead](stored)
	whole.Head.Lost = whole.Lost
	return whole.Head, err
}

// isAhead reports whether a worker with a wild clock has been at the series.
func (h *head) isAhead(now time.Time) bool { return h.Clock > now.Unix()+clockSlack }

// page holds the buckets of one tier that are not empty, oldest first, as of a revision of the head.
type page struct {
	Revision int64
	Buckets  []summary
}

// span is the time from From up to To, which it leaves out.
type span struct{ From, To int64 }

func (s span) holds(t int64) bool { return s.From <= t && t < s.To }

func pageOf(step, t int64) span {
	from := floor(t, step*pageBuckets)
	return span{from, from + step*pageBuckets}
}

// pageField sorts the newest page first, which is the order in which events are read.
func pageField(start int64) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(math.MaxInt64/2-start)))
}

func pageStart(field string) int64 {
	var number [8]byte
	copy(number[:], field)
	return math.MaxInt64/2 - int64(binary.BigEndian.Uint64(number[:]))
}

// series is the stored form of one key of one rollup.
type series struct {
	head
	table   driver.Table
	id, key string
	stored  []byte
}

// asText returns the key that users see. A long value is shortened in its lookup, which may have cut a character in two.
func asText(key string) string {
	return strings.ToValidUTF8(key, strings.Repeat("?", len(key)-len(strings.ToValidUTF8(key, ""))))
}

const headField = "head"

func (s *series) headAddress() driver.Address {
	return family.RollupHeads.Row(s.id + "/" + asText(s.key))
}

func (s *series) pagesAddress(step int64) driver.Address {
	return family.RollupPages.Row(fmt.Sprint(s.id, "/", step, "/", asText(s.key)))
}

// loadSeries returns an empty series along with the error if its head cannot be decoded.
func loadSeries(ctx context.Context, table driver.Table, id, key string) (s *series, err error) {
	s = &series{table: table, id: id, key: key}
	if s.stored, err = table.Get(ctx, s.headAddress(), headField); err != nil {
		return nil, err
	}
	if s.head, err = decodeHead(s.stored); s.Changes == nil {
		s.Changes = map[int64]map[int64]summary{}
	}
	return s, err
}

// pageCells returns up to limit of the pages that overlap a span, newest first.
func (s *series) pageCells(ctx context.Context, step int64, within span, limit int) ([]driver.Cell, error) {
	if !s.Paged || within.From >= within.To {
		return nil, nil
	}
	oldest, newest := pageOf(step, within.From).From, pageOf(step, within.To-1).From
	if oldest == newest {
		value, err := s.table.Get(ctx, s.pagesAddress(step), pageField(newest))
		if value == nil {
			return nil, err
		}
		return []driver.Cell{{Field: pageField(newest), Value: value}}, err
	}
	cells, err := s.table.Slice(ctx, s.pagesAddress(step), pageField(newest+1), int(min(int64(limit), 1+(newest-oldest)/(step*pageBuckets))))
	return slices.DeleteFunc(cells, func(cell driver.Cell) bool { return pageStart(cell.Field) < oldest }), err
}

// buckets returns those of a tier that start within a span and are not empty, oldest first. If they lie in more than
// maxPages pages it returns the newest. Either way it returns the part of the span that it has covered.
func (s *series) buckets(ctx context.Context, step int64, within span, maxPages int) ([]summary, span, error) {
	cells, err := s.pageCells(ctx, step, within, maxPages)
	if err != nil {
		return nil, within, err
	}
	if len(cells) == maxPages {
		within.From = max(within.From, pageStart(cells[maxPages-1].Field))
	}
	var paged []summary
	for _, cell := range slices.Backward(cells) {
		p, err := decode[page](cell.Value)
		if err != nil {
			return nil, within, err
		}
		paged = append(paged, p.Buckets...)
	}
	return overlay(paged, s.Changes[step], within), within, nil
}

// overlay returns the buckets within a span, as changed. It uses up the slice that it is given.
func overlay(buckets []summary, changes map[int64]summary, within span) []summary {
	buckets = slices.DeleteFunc(buckets, func(b summary) bool {
		_, changed := changes[b.Start]
		return changed || !within.holds(b.Start)
	})
	for change := range maps.Values(changes) {
		if change.Count > 0 && within.holds(change.Start) {
			buckets = append(buckets, change)
		}
	}
	slices.SortFunc(buckets, func(a, b summary) int { return cmp.Compare(a.Start, b.Start) })
	return buckets
}
