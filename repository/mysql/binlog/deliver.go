package binlog

import (
	"context"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/crossfade/crossfade/repository/driver"
)

// deliver hands on a transaction that has committed.
func (f *follower) deliver(ctx context.Context, t *summary) error {
	take := func(st step) error {
		if st.table != "" && t.undid(st.number) {
			return nil
		}
		return f.take(ctx, st)
	}
	if t.Relevant && t.steps == nil {
		err := f.reread(ctx, t.Start, take)
		if reason, isLost := asLost(err); isLost {
			f.catalog.tell(driver.Gap, "", "a large or XA transaction could not be read again at its commit: "+reason)
			return nil
		}
		return err
	}
	for _, st := range t.steps {
		if err := take(st); err != nil {
			return err
		}
	}
	return nil
}

// reread visits the steps of the transaction that starts at a place, over a connection of its own.
func (f *follower) reread(ctx context.Context, start place, visit func(step) error) error {
	if start.Server != f.cursor.Server {
		return lostError("another server has taken over")
	}
	s, err := f.log.dump(ctx, offset{place: start})
	if err != nil {
		return err
	}
	defer s.close()
	var t *transaction
	for result := unfinished; result == unfinished; {
		h, err := s.next()
		if err != nil {
			return err
		}
		var st step
		switch h.EventType {
		case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2, replication.ROTATE_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
		case replication.FORMAT_DESCRIPTION_EVENT:
			if _, err = s.parse(); int64(h.Timestamp) != start.Created {
				err = errReset
			}
		default:
			if t == nil {
				t, err = newTransaction(s, f.catalog)
			} else {
				st, result, err = t.read(s)
			}
		}
		if err == nil && st.number != 0 {
			err = visit(st)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
