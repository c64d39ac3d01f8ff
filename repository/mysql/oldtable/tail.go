package oldtable

import (
	"context"
	"fmt"
	"slices"

	"github.com/crossfade/crossfade/repository/driver"
)

// bandRows are the sizes of the bands that a mark counts, from the top of the increasing column down. A tail always
// overlaps the first, and reaches into another only if a row has committed there late.
var bandRows = []int64{100, 2_000, 18_000}

// band is the rows from a value of the increasing column up to the band before, or through the mark's top.
type band struct {
	From position `json:"from,omitempty"` // nil if the table ends first
	Rows int64    `json:"rows"`
	Sum  uint64   `json:"sum,string"` // of their values, lest a delete hide an insert
}

func (l *layout) canFollow() bool { return l.follow != nil && l.indexOn(l.follow) != "" }

// tailWalk goes by the increasing column, and among equal values by the key.
func (l *layout) tailWalk() walk {
	o := append(order{{column: l.follow}}, slices.DeleteFunc(slices.Clone(l.key.order), func(p part) bool { return p.column == l.follow })...)
	return walk{l, o, l.through(l.indexOn(l.follow)), l.follow.sql + " IS NOT NULL"}
}

func (l *layout) markTail(ctx context.Context, m *mark) (err error) {
	if !l.canFollow() {
		return nil
	}
	w := l.tailWalk()
	down := w.order[:1].reversed()
	m.Order = w.order.signature()
	if m.Top, err = down.seek(ctx, l.db, w.from, w.condition, 0); err != nil || m.Top == nil {
		return err
	}
	for i, rows := range bandRows {
		from, err := down.seek(ctx, l.db, w.from, allOf(w.condition, m.below(w.order, i)), rows-1)
		if err != nil {
			return err
		}
		m.Bands = append(m.Bands, band{From: from})
		if m.Bands[i].Rows, m.Bands[i].Sum, err = w.countBand(ctx, *m, i); err != nil || from == nil {
			return err
		}
	}
	return nil
}

// below returns the upper bound of band i.
func (m mark) below(o order, i int) string {
	if i == 0 {
		return o.through(m.Top)
	}
	return o.before(m.Bands[i-1].From)
}

func (w walk) countBand(ctx context.Context, m mark, i int) (rows int64, sum uint64, err error) {
	r, err := firstRecord(ctx, w.db, "SELECT COUNT(*) n, SUM(CRC32("+w.follow.sql+")) total"+w.from+
		" WHERE "+allOf(w.condition, m.below(w.order, i), w.order.from(m.Bands[i].From)))
	return r.number("n"), uint64(r.number("total")), err
}

// deepestChanged returns the lowest of the mark's bands that holds other rows now, or -1.
func (l *layout) deepestChanged(ctx context.Context, m mark) (int, error) {
	w := l.tailWalk()
	positions := []position{m.Top}
	for _, b := range m.Bands {
		positions = append(positions, b.From)
	}
	if err := w.order.check(positions...); err != nil {
		return -1, err
	}
	for i, b := range slices.Backward(m.Bands) {
		if rows, sum, err := w.countBand(ctx, m, i); err != nil || rows != b.Rows || sum != b.Sum {
			return i, err
		}
	}
	return -1, nil
}

// Tail returns the rows that are new since a mark. Take the next mark first: a row that commits in between is then
// missing from that mark's counts, and so lies in its tail.
func (t *Table) Tail(ctx context.Context, since driver.Mark) (driver.Span, error) {
	return use(ctx, t, t.primary, func(l *layout) (none driver.Span, _ error) {
		var m mark
		switch err := decode(since, &m, "mark"); {
		case err != nil:
			return none, err
		case l.follow == nil:
			return none, fmt.Errorf("%w: follow: the table has no auto-increment column; name an indexed one that increases", driver.ErrInvalid)
		case !l.canFollow():
			return none, fmt.Errorf("%w: follow: no index starts with column %s; add one, or name another column", driver.ErrInvalid, l.follow.Name)
		}
		b := bounds{Order: l.tailWalk().order.signature(), Tail: true}
		// A mark that went by another column says nothing of this one, so the tail is the whole table.
		if m.Order == b.Order && len(m.Bands) > 0 {
			deepest, err := l.deepestChanged(ctx, m)
			if err != nil {
				return none, err
			}
			b.From = m.Bands[max(deepest, 0)].From
		}
		return l.span(b, 0), nil
	})
}
