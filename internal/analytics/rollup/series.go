package rollup

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// pageBuckets is how many steps one page covers.
const pageBuckets = 256

// head is the cell through which every change to a series goes, by compare-and-set. So all tiers change as one, and a
// worker with outdated results changes nothing. It holds the newest changes, until there are enough to move into pages.
type head struct {
	Revision    int64
	BuildNumber int64
	// Clock is the latest time that any worker has used, so that none relies on buckets which another has let expire.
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

// storedHead is a head in format 2. In format 1, the cell holds Head alone.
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

// isAhead reports whether a worker whose clock was far ahead has changed the series.
func (h *head) isAhead(now time.Time) bool { return h.Clock > now.Unix()+clockSlack }

// page holds the buckets of one tier that are not empty, oldest first, as of a revision of the head.
type page struct {
	Revision int64
	Buckets  []summary
}

func pageOf(step, t int64) period {
	from := floor(t, step*pageBuckets)
	return period{from, from + step*pageBuckets}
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
	s.stored, err = table.Get(ctx, s.headAddress(), headField)
	if err != nil {
		return nil, err
	}
	s.head, err = decodeHead(s.stored)
	if s.Changes == nil {
		s.Changes = map[int64]map[int64]summary{}
	}
	return s, err
}

// pageCells returns up to limit of the pages that overlap a period, newest first.
func (s *series) pageCells(ctx context.Context, step int64, within period, limit int) ([]driver.Cell, error) {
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

// buckets returns those of a tier that start within a period and are not empty, oldest first. If they lie in more than
// maxPages pages it returns the newest. Either way it returns the part of the period that it has covered.
func (s *series) buckets(ctx context.Context, step int64, within period, maxPages int) ([]summary, period, error) {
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

// overlay returns the buckets within a period, with the changes applied. It overwrites the slice that it is given.
func overlay(buckets []summary, changes map[int64]summary, within period) []summary {
	buckets = slices.DeleteFunc(buckets, func(b summary) bool {
		_, changed := changes[b.Start]
		return changed || !within.holds(b.Start)
	})
	for _, change := range changes {
		if change.Count > 0 && within.holds(change.Start) {
			buckets = append(buckets, change)
		}
	}
	slices.SortFunc(buckets, func(a, b summary) int { return cmp.Compare(a.Start, b.Start) })
	return buckets
}

// maxChanges is how many buckets a head may hold before they move into pages.
const maxChanges = 128

var errConflict = errors.New("another worker changed the series first")

// blankHeadTTL ends a head that has never counted an event. No listing names such a head, so no erasure could find its key.
// Until then it makes a worker with outdated results fail.
const blankHeadTTL = 10 * time.Minute

func (h *head) hasCountedChange() bool {
	for _, changes := range h.Changes {
		for _, change := range changes {
			if change.Count > 0 {
				return true
			}
		}
	}
	return false
}

// commit stores the head, unless it has changed since it was read.
func (s *series) commit(ctx context.Context) error {
	s.Revision++
	next := s.encode()
	var ttl time.Duration
	if !s.Counted && !s.Paged && s.Lost == 0 && !s.hasCountedChange() {
		ttl = blankHeadTTL
	}
	swapped, err := s.table.Swap(ctx, s.headAddress(), headField, s.stored, next, ttl)
	if err == nil && !swapped {
		return errConflict
	}
	s.stored = next
	return err
}

// prune forgets the changes that their tiers keep no longer, and returns how many are left. The changes of a
// tier that was removed from the config stay, as its pages do, and are not counted.
func (s *series) prune(ts tiers) (left int) {
	for i, t := range ts {
		horizon := ts.horizon(i, s.Clock)
		maps.DeleteFunc(s.Changes[t.Step], func(start int64, _ summary) bool { return start < horizon })
		left += len(s.Changes[t.Step])
	}
	return left
}

// flush moves the changes of a committed head into pages, if there are many. It is safe to interrupt or delay: the
// head keeps each change until its page has it, and a page never goes back to an earlier revision.
func (s *series) flush(ctx context.Context, ts tiers) error {
	if s.prune(ts) <= maxChanges {
		return nil
	}
	for i, t := range ts {
		byPage := map[period]map[int64]summary{}
		for start, change := range s.Changes[t.Step] {
			covers := pageOf(t.Step, start)
			if byPage[covers] == nil {
				byPage[covers] = map[int64]summary{}
			}
			byPage[covers][start] = change
		}
		for covers, changes := range byPage {
			if err := s.flushPage(ctx, ts, i, covers, changes); err != nil {
				return err
			}
		}
		delete(s.Changes, t.Step)
	}
	s.Paged = true
	return s.commit(ctx)
}

func (s *series) flushPage(ctx context.Context, ts tiers, i int, covers period, changes map[int64]summary) error {
	at, field := s.pagesAddress(ts[i].Step), pageField(covers.From)
	return document.UpdateCell(ctx, s.table, at, field, ts.ttl(i, covers.To, s.Clock), func(stored []byte) ([]byte, error) {
		p, err := decode[page](stored)
		if err != nil {
			return nil, err
		}
		if p.Revision >= s.Revision {
			return nil, document.ErrUnchanged
		}
		return encode(&page{s.Revision, overlay(p.Buckets, changes, covers)}), nil
	})
}
