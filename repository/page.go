package repository

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/events"
)

// maxExamined bounds the rows that one request reads and does not return.
const maxExamined = 20_000

// Resolver picks the rows that readers see, out of one partition's rows taken from the greatest key down.
type Resolver struct {
	AllVersions bool
	decided     events.Key
}

// Visible reports whether readers see row. The first row of an event decides it: that is its highest version here,
// or else the marker which says that a higher one lies elsewhere.
func (v *Resolver) Visible(row *Row) bool {
	if v.repeats(row) {
		return false
	}
	if v.AllVersions {
		v.decided = row.Key
		return !row.Key.Marker
	}
	v.decided = row.Key.Floor()
	return !row.Key.Marker && !row.Retracted
}

func (v *Resolver) repeats(row *Row) bool {
	return row.Key == v.decided || row.Key.Floor() == v.decided
}

// Readable returns an error if the row, read from the named store, is too damaged to be shown as an event.
func (r *Row) Readable(store string) error {
	if r.Intact() || (r.Type != "" && jsontext.Value(r.Attributes.JSON()).IsValid()) {
		return nil
	}
	return fmt.Errorf("event %q of user %q is damaged in %s: run `verifier run --repair`", r.Key.ID, r.Key.UserID, store)
}

func (r *Repository) page(ctx context.Context, partition Partition, q Query) (Page, error) {
	remaining, err := q.keyRange(partition, r.Schema().Cutoff(time.Now()))
	if err != nil {
		return Page{}, err
	}
	var page Page
	limit, size, skipped := remaining.Limit, 0, 0
	resolver := Resolver{AllVersions: q.AllVersions}
	for {
		// One row more than the page needs shows whether there is a next page. Reads grow while rows are skipped.
		remaining.Limit = limit - len(page.Events) + 1 + min(2*skipped, maxExamined-skipped)
		slice, err := r.store.Read(ctx, partition, remaining)
		if err != nil {
			return Page{}, err
		}
		if page.Store = slice.Store; page.Events == nil {
			page.Events = make([]events.Event, 0, min(limit, len(slice.Rows)))
		}
		for i := range slice.Rows {
			row := &slice.Rows[i]
			if (len(page.Events) == limit || size >= PageBytes) && !resolver.repeats(row) {
				page.Next = encodeCursor(partition, resolver.decided)
				return page, nil
			}
			if !resolver.Visible(row) || (q.Type != "" && row.Type != q.Type) {
				skipped++
				continue
			}
			if err := row.Readable(slice.Store); err != nil {
				return Page{}, err
			}
			page.Events = append(page.Events, row.Event())
			size += len(row.Attributes.JSON())
		}
		if !slice.More {
			return page, nil
		}
		if skipped >= maxExamined {
			page.Next = encodeCursor(partition, resolver.decided)
			return page, nil
		}
		remaining.Before = resolver.decided
	}
}

// keyRange returns the keys that q asks for, with the page size as the limit.
func (q Query) keyRange(partition Partition, cutoff int64) (Range, error) {
	if q.Limit < 0 || q.Limit > MaxLimit {
		return Range{}, fmt.Errorf("%w: limit is %d, but must be from 1 to %d", ErrInvalid, q.Limit, MaxLimit)
	}
	r, err := q.Period(cutoff)
	if err != nil {
		return Range{}, err
	}
	r.Limit = cmp.Or(q.Limit, DefaultLimit)
	if q.Cursor != "" {
		position, err := decodeCursor(partition, q.Cursor)
		if err != nil {
			return Range{}, err
		}
		if position.Compare(r.Before) < 0 {
			r.Before = position
		}
	}
	if r.Before.Compare(r.From) < 0 {
		r.Before = r.From
	}
	return r, nil
}

// Period returns the keys from q.From, or from the cut-off if that is later, to q.To.
func (q Query) Period(cutoff int64) (Range, error) {
	if !q.From.IsZero() && !q.To.IsZero() && q.To.Before(q.From) {
		return Range{}, fmt.Errorf("%w: from is later than to", ErrInvalid)
	}
	r := Everything(0)
	r.From.Time = cutoff
	if !q.From.IsZero() {
		r.From.Time = max(cutoff, q.From.UnixMicro())
	}
	if !q.To.IsZero() {
		r.Before.Time = q.To.UnixMicro()
	}
	return r, nil
}
