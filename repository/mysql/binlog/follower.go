package binlog

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// follower reads one connection to the log, and hands what commits to a reader.
type follower struct {
	log     *Log
	reader  *reader
	catalog *catalog
	opened  offset // where the log ended at first

	// at is the end of the last transaction, and cursor that of the last event. By GTID, a server may start before at.
	at       offset
	cursor   place
	nextFile string
	// gtids is all transactions so far, even while at has none as the last one was anonymous. It is nil if they are unknown.
	gtids gtidSet

	current *transaction
	summary *summary
	xa      map[string]*summary
	xaBytes int // of the steps in xa

	output
}

// flushEvents is after how many events what has been read is handed on, even if more are waiting.
const flushEvents = 2048

func (f *follower) run(ctx context.Context, s *stream) error {
	for count := 1; ; count++ {
		h, err := s.next()
		if err == nil {
			err = f.handle(ctx, s, h)
		}
		if err != nil {
			// A server hangs up while a very large transaction is delivered. The next reader must start after that one.
			_ = f.flush(ctx)
			return err
		}
		if count%flushEvents == 0 || f.current == nil && s.packets.drained() {
			if err := f.flush(ctx); err != nil {
				return err
			}
		}
	}
}

func (f *follower) handle(ctx context.Context, s *stream, h *replication.EventHeader) error {
	switch h.EventType {
	case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2:
		if f.current != nil || f.nextFile != "" {
			return nil
		}
	case replication.GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT, replication.ANONYMOUS_GTID_EVENT, replication.MARIADB_GTID_EVENT:
		return f.begin(s)
	case replication.ROTATE_EVENT, replication.FORMAT_DESCRIPTION_EVENT, replication.PREVIOUS_GTIDS_EVENT:
		if err := f.readFileEvent(s); err != nil || f.nextFile != "" {
			return err
		}
	case replication.STOP_EVENT, replication.MARIADB_GTID_LIST_EVENT, replication.MARIADB_BINLOG_CHECKPOINT_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
	default:
		if f.current != nil {
			return f.readStep(ctx, s)
		}
		if err := unknownEvent(h); err != nil {
			return err
		}
	}
	f.move(h)
	if f.current != nil {
		return nil
	}
	return f.settle(ctx)
}

// move sets the cursor after an event. Its header holds only 32 bits of the position, or zero if the server made it up.
func (f *follower) move(h *replication.EventHeader) {
	low := uint32(f.cursor.Position)
	ahead := h.LogPos - low
	wrapped := low > 1<<31 && ahead < 1<<31
	if h.LogPos != 0 && (h.LogPos > low || wrapped) {
		f.cursor.Position += uint64(ahead)
	}
}

// readFileEvent handles the events with which a file starts. A file counts once its time of creation is known.
func (f *follower) readFileEvent(s *stream) error {
	if s.header.EventType == replication.PREVIOUS_GTIDS_EVENT && f.gtids != nil {
		return nil
	}
	e, err := s.parse()
	switch e := e.(type) {
	case *replication.RotateEvent:
		f.nextFile = string(e.NextLogName)
	case *replication.FormatDescriptionEvent:
		if f.current != nil {
			return errUnfinished
		}
		if f.nextFile != "" {
			f.cursor.File, f.cursor.Position, f.cursor.Created = f.nextFile, firstPosition, int64(s.header.Timestamp)
		}
		f.nextFile = ""
	case *replication.PreviousGTIDsEvent:
		f.gtids, _ = parseGTIDs(e.GTIDSets, false) // for when gtid_mode is turned on
	}
	return err
}

const errUnfinished lostError = "the binary log has a transaction without an end, as after a crash"

func (f *follower) begin(s *stream) (err error) {
	if f.current != nil {
		return errUnfinished
	}
	f.move(&s.header)
	f.summary = &summary{Start: f.cursor}
	f.summary.Start.Position -= uint64(s.header.EventSize)
	f.current, err = newTransaction(s, f.catalog)
	return err
}

func (f *follower) readStep(ctx context.Context, s *stream) error {
	st, result, err := f.current.read(s)
	if err != nil {
		return err
	}
	f.move(&s.header)
	if st.number != 0 {
		f.summary.hold(st, f.log.heldBytes)
	}
	if result == unfinished {
		return nil
	}
	f.summary.Undone = f.current.undone
	if result == committed {
		err = f.deliver(ctx, f.summary)
	} else {
		err = f.decide(ctx, f.current.xid, result)
	}
	if err != nil {
		return err
	}
	f.countGTID()
	f.current, f.summary = nil, nil
	return f.settle(ctx)
}

// decide handles a phase of an XA transaction.
func (f *follower) decide(ctx context.Context, xid string, result outcome) error {
	earlier := f.xa[xid]
	switch {
	case result == xaCommit && earlier == nil:
		f.catalog.tell(driver.Gap, "", "an XA transaction committed that was prepared before the follower started")
	case result == xaCommit:
		if err := f.deliver(ctx, earlier); err != nil {
			return err
		}
	}
	if earlier != nil {
		f.xaBytes -= earlier.size
		delete(f.xa, xid)
	}
	if result == prepared {
		if f.summary.steps == nil || f.xaBytes+f.summary.size > 4*f.log.heldBytes {
			f.summary.steps, f.summary.size = nil, 0
		}
		f.xa[xid], f.xaBytes = f.summary, f.xaBytes+f.summary.size
	}
	f.tables = nil
	return nil
}

func (f *follower) countGTID() {
	var e *replication.GTIDEvent
	switch gtid := f.current.gtid.(type) {
	case *replication.MariadbGTIDEvent:
		if set, ok := f.gtids.(mariaDBSet); ok {
			set[gtid.GTID.DomainID] = gtid.GTID
		}
	case *replication.GtidTaggedLogEvent:
		e = &gtid.GTIDEvent
	case *replication.GTIDEvent:
		e = gtid
	default:
		f.at.gtids = nil
		return
	}
	if set, ok := f.gtids.(mysqlSet); ok && e != nil {
		set.AddGTIDWithTag([replication.SidLength]byte(e.SID), e.Tag, e.GNO)
	}
	f.at.gtids = f.gtids
}

// settle moves the position to the cursor, which lies between two transactions.
func (f *follower) settle(ctx context.Context) error {
	if f.at.Server != f.cursor.Server || f.cursor.compare(f.at.place) > 0 {
		f.at.place = f.cursor
	}
	if len(f.catalog.expected) > 0 && f.at.reached(f.opened) {
		if err := f.catalog.admitExpected(ctx); err != nil {
			f.output = output{} // its snapshot is not that of the new position
			return err
		}
	}
	f.catalog.passed(f.at)
	f.renewSnapshot()
	f.moved = true
	return nil
}

// renewSnapshot must be called only between two transactions.
func (f *follower) renewSnapshot() {
	if f.catalog.changed {
		f.snapshot, f.tables = f.catalog.snapshot(), nil
	}
}

// asLost reports whether an error means that changes can never be read, and why.
func asLost(err error) (reason string, ok bool) {
	if lost, ok := errors.AsType[lostError](err); ok {
		return string(lost), true
	}
	if mysql.IsError(err, errCannotSend) {
		return fmt.Sprintf("the server cannot send its binary log from where the follower was, as when it was purged or reset (%v)", err), true
	}
	return "", false
}
