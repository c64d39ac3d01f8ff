package oldtable

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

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
		if err := sleep(ctx, time.Until(over)); err != nil {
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

// ChangedSince also answers yes where it has lost sight of the table, as after a restart of the server.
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
		if err := sleep(ctx, 250*time.Millisecond); err != nil {
			return false, err
		}
	}
}

func (l *layout) hashNewest(ctx context.Context) (uint64, error) {
	w := l.keyWalk()
	if l.canFollow() {
		w = l.tailWalk()
	}
	hash, size := xxhash.New(), 0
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

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
