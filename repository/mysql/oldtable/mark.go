package oldtable

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// hashedRows is how many of the newest rows a mark hashes whole.
const hashedRows = 100

// mark is what a driver.Mark holds. Each part sees changes that the others can miss.
type mark struct {
	Definition uint64 `json:"definition"`
	// Written is the table's UPDATE_TIME, and Taken the server's clock, in Unix seconds.
	Written int64 `json:"written"`
	Taken   int64 `json:"taken"`
	// Unsure is set if a transaction was still open that could commit without changing Written.
	Unsure bool   `json:"unsure,omitempty"`
	Newest uint64 `json:"newest"`
	Order  string `json:"order,omitempty"` // the signature of the order that Top and Bands lie in
	// Top is the increasing column's highest value.
	Top   position `json:"top,omitempty"`
	Bands []band   `json:"bands,omitempty"`
}

// Mark describes the table now. If it was written within this second, Mark waits for the next.
func (t *Table) Mark(ctx context.Context) (driver.Mark, error) {
	m, err := use(ctx, t, t.primary, func(l *layout) (m mark, err error) {
		written, now, err := l.updateTime(ctx)
		if err != nil {
			return m, err
		}
		// UPDATE_TIME has whole seconds, so a later commit shows only once that second is over, on the server's
		// coarse clock too.
		over := time.Now().Add(min(time.Unix(written+1, 0).Sub(now), time.Second) + 20*time.Millisecond)
		m = mark{Definition: xxhash.Sum64String(l.definition), Written: written, Taken: now.Unix()}
		if m.Newest, err = l.hashNewest(ctx); err != nil {
			return m, err
		}
		if err := l.markTail(ctx, &m); err != nil {
			return m, err
		}
		if err := periodic.Sleep(ctx, time.Until(over)); err != nil {
			return m, err
		}
		m.Unsure, err = l.mayCommitUnseen(ctx, written)
		return m, err
	})
	if err == nil {
		err = t.awaitReplica(ctx)
	}
	if err != nil {
		return nil, err
	}
	return encode(m), nil
}

// ChangedSince also returns true if it cannot tell, as after a restart of the server.
func (t *Table) ChangedSince(ctx context.Context, since driver.Mark) (bool, error) {
	return use(ctx, t, t.primary, func(l *layout) (bool, error) {
		var m mark
		if err := decode(since, &m, "mark"); err != nil {
			return false, err
		}
		written, now, err := l.updateTime(ctx)
		// On MariaDB the time can also go back.
		if err != nil || written != m.Written || m.Unsure || m.Definition != xxhash.Sum64String(l.definition) {
			return true, err
		}
		if written == 0 { // a restart forgets the time
			uptime, err := firstRecord(ctx, l.db, "SHOW GLOBAL STATUS LIKE 'Uptime'")
			if err != nil || now.Unix()-uptime.number("value") > m.Taken {
				return true, err
			}
		}
		if newest, err := l.hashNewest(ctx); err != nil || newest != m.Newest {
			return true, err
		}
		if !l.canFollow() || m.Order != l.tailWalk().order.signature() {
			return false, nil
		}
		changed, err := l.deepestChanged(ctx, m)
		return changed >= 0, err
	})
}

// updateTime returns when the table was last written, or zero if the server does not know, and the server's clock.
func (l *layout) updateTime(ctx context.Context) (written int64, now time.Time, err error) {
	r, err := l.statistics(ctx, "FLOOR(UNIX_TIMESTAMP(UPDATE_TIME)) written, FLOOR(UNIX_TIMESTAMP(NOW(6))*1000000) now")
	return r.number("written"), time.UnixMicro(r.number("now")), err
}

// mayCommitUnseen looks for open transactions that began in the second of the last write, and gives them a moment to
// end. MariaDB sets UPDATE_TIME to when a transaction began, where MySQL takes its commit.
func (l *layout) mayCommitUnseen(ctx context.Context, written int64) (bool, error) {
	if !l.mariaDB || written == 0 {
		return false, nil
	}
	query := fmt.Sprintf("SELECT 1 FROM information_schema.INNODB_TRX WHERE NOT trx_autocommit_non_locking"+
		" AND UNIX_TIMESTAMP(CONVERT_TZ(trx_started,'SYSTEM','+00:00'))=%d", written)
	for tries := 1; ; tries++ {
		open, err := records(ctx, l.db, query)
		if mysql.IsError(err, errNeedsGrant) { // PROCESS, which is optional
			return false, nil
		}
		if err != nil || len(open) == 0 || tries == 8 {
			return len(open) > 0, err
		}
		// The server refreshes this list only when nobody has read it for 100 ms.
		if err := periodic.Sleep(ctx, 250*time.Millisecond); err != nil {
			return false, err
		}
	}
}

func (l *layout) hashNewest(ctx context.Context) (uint64, error) {
	w := l.keyWalk()
	if l.canFollow() {
		w = l.tailWalk()
	}
	hash := xxhash.New()
	var size int
	var head []byte
	query := fmt.Sprintf("%s%s WHERE %s%s LIMIT %d", selectAll(l.selections), w.from, w.condition, w.order.reversed().by(), hashedRows)
	err := each(ctx, l.db, query, func(cells []cell) bool {
		for _, c := range cells {
			length := int64(len(c.value))
			if c.null {
				length = -1
			}
			head = binary.AppendVarint(head[:0], length)
			_, _ = hash.Write(head)
			_, _ = hash.Write(c.value)
		}
		size += sizeOf(cells)
		return size < driver.PageBytes
	})
	return hash.Sum64(), err
}

// bandRows are the sizes of the bands that a mark counts, from the top of the increasing column down. A tail always
// overlaps the first, and reaches into another only if a row has committed there late.
var bandRows = []int64{100, 2_000, 18_000}

// band is the rows from a value of the increasing column up to the band before, or through the mark's top.
type band struct {
	From position `json:"from,omitempty"` // nil if the table ends first
	Rows int64    `json:"rows"`
	Sum  uint64   `json:"sum,string"` // of their values, so that a delete cannot hide an insert
}

func (l *layout) canFollow() bool { return l.follow != nil && l.indexOn(l.follow) != "" }

// tailWalk orders by the increasing column, and among equal values by the key.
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
	m.Top, err = down.seek(ctx, l.db, w.from, w.condition, 0)
	if err != nil || m.Top == nil {
		return err
	}
	for i, rows := range bandRows {
		from, err := down.seek(ctx, l.db, w.from, allOf(w.condition, m.below(w.order, i)), rows-1)
		if err != nil {
			return err
		}
		m.Bands = append(m.Bands, band{From: from})
		m.Bands[i].Rows, m.Bands[i].Sum, err = w.countBand(ctx, *m, i)
		if err != nil || from == nil {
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
		if since == nil {
			return l.span(bounds{Order: l.key.order.signature(), Whole: true}, 0), nil
		}
		var m mark
		err := decode(since, &m, "mark")
		switch {
		case err != nil:
			return none, err
		case m.Definition != xxhash.Sum64String(l.definition):
			return none, fmt.Errorf("%w: the table was altered, which may have changed any of its rows", driver.ErrInvalid)
		case l.follow == nil:
			return none, fmt.Errorf("%w: follow: the table has no auto-increment column; name an indexed one that increases", driver.ErrInvalid)
		case !l.canFollow():
			return none, fmt.Errorf("%w: follow: no index starts with column %s; add one, or name another column", driver.ErrInvalid, l.follow.Name)
		}
		b := bounds{Order: l.tailWalk().order.signature(), Tail: true}
		// A mark that followed another column says nothing of this one, so the tail is the whole table.
		if m.Order == b.Order && len(m.Bands) > 0 {
			deepest, err := l.deepestChanged(ctx, m)
			if err != nil {
				return none, err
			}
			b.From = m.Bands[max(deepest, 0)].From
			if deepest == len(m.Bands)-1 {
				rows, _, err := l.tailWalk().countBand(ctx, m, deepest)
				if err != nil {
					return none, err
				}
				if rows == 0 { // the table was emptied or replaced, and its values may have begun again
					b.From = nil
				}
			}
		}
		return l.span(b, 0), nil
	})
}
