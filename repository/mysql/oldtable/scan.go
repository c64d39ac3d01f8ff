package oldtable

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	pageRows = 4000
	// countRows bounds one COUNT, which would outlast the connection's timeout on a span of a large table.
	countRows = 1_000_000
)

// bounds is what a span's Bounds hold. A nil position leaves that end open.
type bounds struct {
	Order string `json:"order"` // its signature
	// Tail spans lie on the primary, in the order of the increasing column.
	Tail bool `json:"tail,omitempty"`
	// Whole spans lie on the primary too, in the order of the key.
	Whole  bool     `json:"whole,omitempty"`
	From   position `json:"from,omitempty"`
	Before position `json:"before,omitempty"`
}

// cursor is what ScanPage.Next holds.
type cursor struct {
	After position `json:"after"`
	Rows  int      `json:"rows"` // how many to ask for in a page of the usual size, going by the size of the last ones
}

func encode[T bounds | cursor | mark](value T) []byte {
	encoded, _ := json.Marshal(value) // these types cannot fail
	return encoded
}

func decode[T bounds | cursor | mark](encoded []byte, value *T, what string) error {
	if err := json.Unmarshal(encoded, value); err != nil {
		return fmt.Errorf("%w: the %s was not made by an old table", driver.ErrInvalid, what)
	}
	return nil
}

func (l *layout) span(b bounds, rows int64) driver.Span {
	return driver.Span{Server: l.server, Table: l.name, Foreign: true, Bounds: encode(b), Rows: rows}
}

// walk is the rows of a span, in an order that tells them apart.
type walk struct {
	*layout
	order     order
	from      string
	condition string
}

func (l *layout) keyWalk() walk { return walk{l, l.key.order, l.through(l.key.Name), always} }

func useSpan[T any](ctx context.Context, t *Table, span driver.Span, operation func(walk) (T, error)) (none T, _ error) {
	var b bounds
	if err := decode(span.Bounds, &b, "span"); err != nil {
		return none, t.primary.explain(err)
	}
	if span.Server != t.server || span.Table != t.mapping.Name {
		return none, t.primary.explain(fmt.Errorf("%w: the span lies in %s/%s", driver.ErrInvalid, span.Server, span.Table))
	}
	s := t.scans
	if b.Tail || b.Whole {
		s = t.primary
	}
	return use(ctx, t, s, func(l *layout) (T, error) {
		w := l.keyWalk()
		if b.Tail && l.canFollow() {
			w = l.tailWalk()
		}
		if b.Order != w.order.signature() {
			return none, fmt.Errorf("%w: its key has changed since the job was planned; start the job afresh", driver.ErrInvalid)
		}
		if err := w.order.check(b.From, b.Before); err != nil {
			return none, err
		}
		w.condition = allOf(w.condition, w.order.from(b.From), w.order.before(b.Before))
		return operation(w)
	})
}

// Scan returns the next rows of a span, as entries in their users' histories.
func (t *Table) Scan(ctx context.Context, span driver.Span, next []byte) (driver.ScanPage, error) {
	return useSpan(ctx, t, span, func(w walk) (driver.ScanPage, error) {
		at := cursor{Rows: pageRows}
		if next != nil {
			if err := decode(next, &at, "cursor"); err != nil {
				return driver.ScanPage{}, err
			}
		}
		if err := w.order.check(at.After); err != nil {
			return driver.ScanPage{}, err
		}
		rows := int64(at.Rows) * int64(span.PageSize()) / driver.PageBytes
		return w.page(ctx, at.After, int(max(1, min(rows, int64(t.pageRows)))), span.PageSize())
	})
}

func (w walk) page(ctx context.Context, after position, limit, maxBytes int) (page driver.ScanPage, err error) {
	selections := slices.Clone(w.selections)
	var ranks []int
	for _, p := range w.order {
		ranks = append(ranks, selections.cellOf(p.rank()))
	}
	if w.filter != always {
		// As a condition, a filter that few rows pass would let one query run through the whole span.
		selections = append(selections, "IF("+w.filter+",1,NULL)")
	}
	query := fmt.Sprintf("%s%s WHERE %s%s LIMIT %d", selectAll(selections), w.from, allOf(w.condition, w.order.after(after)), w.order.by(), limit)

	reader := rowReader{layout: w.layout}
	var rows []driver.Row
	var seen, size int
	last := make(position, len(ranks))
	err = each(ctx, w.db, query, func(cells []cell) bool {
		seen++
		size += sizeOf(cells)
		for i, cell := range ranks {
			last[i] = append(last[i][:0], cells[cell].value...)
		}
		if w.filter != always && cells[len(cells)-1].null {
			return size < maxBytes
		}
		if rows == nil {
			rows = make([]driver.Row, 0, limit)
		}
		if row, err := reader.row(cells); err == nil {
			rows = append(rows, row)
		} else {
			page.Rejected = append(page.Rejected, w.rejected(cells, err))
		}
		return size < maxBytes
	})
	if err != nil {
		return page, err
	}
	page.Entries = make([]driver.Entry, len(rows))
	for i := range rows {
		page.Entries[i] = driver.Entry{Partition: driver.History(rows[i].Key.UserID), Row: &rows[i]}
	}
	if seen == limit || size >= maxBytes {
		if last.equal(after) {
			return page, fmt.Errorf("the server returned the key %q again when asked for those after it", last)
		}
		// Ending a page before its LIMIT closes the connection, so the next page aims at half the size.
		page.Next = encode(cursor{After: last, Rows: int(int64(seen) * (driver.PageBytes / 2) / int64(size+1))})
	}
	return page, nil
}

func sizeOf(cells []cell) (size int) {
	for i := range cells {
		size += len(cells[i].value)
	}
	return size
}

// Count has the server count a span's rows that pass the filter.
func (t *Table) Count(ctx context.Context, span driver.Span) (int64, error) {
	return useSpan(ctx, t, span, func(w walk) (total int64, _ error) {
		var start position
		for {
			rest := allOf(w.condition, w.order.from(start))
			end, err := w.order.seek(ctx, w.db, w.from, rest, t.countRows)
			if err != nil {
				return 0, err
			}
			r, err := firstRecord(ctx, w.db, "SELECT COUNT(*) n"+w.from+" WHERE "+allOf(rest, w.order.before(end), w.filter))
			total += r.number("n")
			if err != nil || end == nil {
				return total, err
			}
			start = end
		}
	})
}
