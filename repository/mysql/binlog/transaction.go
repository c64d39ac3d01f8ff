package binlog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// step is what one event of a transaction does to the old tables: it changes rows of one, or it has effects.
type step struct {
	number  int // of the event within its transaction
	table   string
	images  oldtable.Images
	effects []effect
}

// size is about the memory that the step's rows take, once they are no longer compressed.
func (s *step) size() int {
	const overhead = 400
	if isCompressed(s.images.Type) {
		return overhead + inflatedSize(s.images.Data)
	}
	return overhead*(1+len(s.effects)) + len(s.images.Data)
}

func isCompressed(t replication.EventType) bool {
	return replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1 <= t && t <= replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1
}

// outcome is how a transaction's events end.
type outcome int

const (
	unfinished outcome = iota
	committed          // all but what it undid, which may be all of its rows
	prepared           // an XA transaction, of which a later one decides
	xaCommit
	xaRollback
)

// span is the events after one number, up to another.
type span struct {
	After int `json:"after"`
	To    int `json:"to"`
}

// maxSavepoints bounds the memory of a transaction that keeps making up names.
const maxSavepoints = 100_000

// transaction interprets the events that follow a GTID event.
type transaction struct {
	catalog *catalog
	gtid    replication.Event // nil if it is anonymous
	began   bool              // it lasts beyond its first statement
	xid     string            // of an XA transaction
	count   int
	// undone is the events whose rows were rolled back, in order. A server logs them if it cannot undo all that a session did.
	undone     []span
	savepoints map[string]int
	tables     map[uint64]string // the old tables, by their ids in the log
}

// newTransaction takes the stream's current event, which holds a GTID.
func newTransaction(s *stream, c *catalog) (t *transaction, err error) {
	t = &transaction{catalog: c}
	if s.header.EventType != replication.ANONYMOUS_GTID_EVENT {
		t.gtid, err = s.parse()
	}
	if e, ok := t.gtid.(*replication.MariadbGTIDEvent); ok {
		t.began = !e.IsStandalone()
	}
	return t, err
}

// read takes the stream's current event. The step has no number if the event does nothing to the old tables.
func (t *transaction) read(s *stream) (st step, result outcome, err error) {
	t.count++
	switch s.header.EventType {
	case replication.TABLE_MAP_EVENT:
		err = t.readTableMap(s)
	case replication.WRITE_ROWS_EVENTv1, replication.UPDATE_ROWS_EVENTv1, replication.DELETE_ROWS_EVENTv1,
		replication.WRITE_ROWS_EVENTv2, replication.UPDATE_ROWS_EVENTv2, replication.DELETE_ROWS_EVENTv2, replication.PARTIAL_UPDATE_ROWS_EVENT,
		replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1,
		replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
		st, err = t.readRows(s)
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT, replication.EXECUTE_LOAD_QUERY_EVENT:
		var q query
		if q, err = readQuery(s); err == nil {
			st.effects, result = t.readStatement(q)
		}
	case replication.XID_EVENT:
		result = committed
	case replication.XA_PREPARE_LOG_EVENT:
		var onePhase []byte
		if onePhase, err = s.peek(1); len(onePhase) > 0 && onePhase[0] != 0 {
			result = committed
		} else {
			result = prepared
		}
	case replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT, replication.ROWS_QUERY_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT, replication.IGNORABLE_EVENT,
		replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT, replication.MARIADB_ANNOTATE_ROWS_EVENT:
	default:
		err = unknownEvent(&s.header)
	}
	if st.table != "" || len(st.effects) > 0 {
		st.number = t.count
	}
	return st, result, err
}

func unknownEvent(h *replication.EventHeader) error {
	switch {
	case h.EventType == replication.INCIDENT_EVENT:
		return lostError("the server says that it failed to log some changes; its error log has the cause")
	case h.Flags&replication.LOG_EVENT_IGNORABLE_F != 0:
		return nil
	}
	return lostError(fmt.Sprintf("the binary log has an event of type %d, which Crossfade cannot read there", h.EventType))
}

const tableIDBytes = 6

// readTableMap looks at no more than the names of a table that is not mapped.
func (t *transaction) readTableMap(s *stream) error {
	const nameStart = tableIDBytes + 2
	body, err := s.peek(nameStart + 2*(1+255+1))
	if err != nil {
		return err
	}
	var names [2][]byte // each has a length before it, and a zero after it
	rest := body[min(nameStart, len(body)):]
	for i := range names {
		if len(rest) == 0 || len(rest) < int(rest[0])+2 {
			return lostError("the binary log is damaged: a table map is malformed")
		}
		names[i], rest = rest[1:1+int(rest[0])], rest[int(rest[0])+2:]
	}
	id, name := protocol.FixedLengthInt(body[:tableIDBytes]), ""
	if t.catalog.database.is(string(names[0])) {
		name = t.catalog.mapped(names[1])
	}
	if name == "" {
		delete(t.tables, id)
		return nil
	}
	if t.tables == nil {
		t.tables = map[uint64]string{}
	}
	t.tables[id] = name
	_, err = s.parse() // the parser keeps it for the rows
	return err
}

func (t *transaction) readRows(s *stream) (step, error) {
	if len(t.tables) == 0 {
		return step{}, nil
	}
	body, err := s.peek(tableIDBytes)
	name := t.tables[protocol.FixedLengthInt(body[:min(tableIDBytes, len(body))])]
	if err != nil || name == "" {
		return step{}, err
	}
	tooLarge := step{effects: []effect{{written, name, "a change to one row takes more than 16 MiB in the log"}}}
	if s.oversized() {
		return tooLarge, nil
	}
	e, err := s.parse()
	if err != nil {
		return step{}, err
	}
	st := step{table: name, images: oldtable.Images{
		Type: s.header.EventType, Event: e.(*replication.RowsEvent), Data: s.rows, Time: time.Unix(int64(s.header.Timestamp), 0),
	}}
	if st.size() > maxEventBytes {
		return tooLarge, nil
	}
	return st, nil
}

func (t *transaction) readStatement(q query) ([]effect, outcome) {
	rest := q.tokens
	switch {
	case rest.take("BEGIN"), rest.take("XA", "START"):
		t.began = true
	case rest.take("XA", "END"):
		t.xid = xidOf(q)
	case rest.take("XA", "COMMIT"):
		t.xid = xidOf(q)
		return nil, xaCommit
	case rest.take("XA", "ROLLBACK"):
		t.xid = xidOf(q)
		return nil, xaRollback
	case rest.take("COMMIT"):
		return nil, committed
	case rest.take("SAVEPOINT"):
		if t.savepoints == nil || len(t.savepoints) >= maxSavepoints {
			t.savepoints = map[string]int{}
		}
		t.savepoints[strings.ToLower(rest.next().text)] = t.count
	case rest.take("ROLLBACK", "TO"):
		after, known := t.savepoints[strings.ToLower(rest.next().text)]
		if !known {
			return []effect{{written, "", "a transaction rolled back to a savepoint that Crossfade cannot find"}}, unfinished
		}
		t.undo(after)
	case rest.take("ROLLBACK"):
		t.undo(0)
		return nil, committed
	case t.began:
		return analyze(q, t.catalog.database, t.catalog.isMapped), unfinished
	default:
		return analyze(q, t.catalog.database, t.catalog.isMapped), committed
	}
	return nil, unfinished
}

// xidOf returns the id in an XA statement. A server always logs it in the same hexadecimal form.
func xidOf(q query) string {
	words := strings.Fields(string(q.sql))
	return strings.ToLower(words[len(words)-1])
}

func (t *transaction) undo(after int) {
	kept, _ := slices.BinarySearchFunc(t.undone, after, func(s span, after int) int { return cmp.Compare(s.After, after) })
	t.undone = append(t.undone[:kept], span{after, t.count})
}

// heldBytes is how much of one transaction is kept until its end is known. A larger one is read a second time.
const heldBytes = 2 << 20

// summary is what it takes to deliver a transaction.
type summary struct {
	Start place `json:"start"`
	// Relevant is set if it does anything to the old tables.
	Relevant bool   `json:"relevant,omitzero"`
	Undone   []span `json:"undone,omitempty"`

	steps []step // all of them, or none
	size  int
}

func (s *summary) hold(st step, limit int) {
	s.Relevant, s.size = true, s.size+st.size()
	if s.steps = append(s.steps, st); s.size > limit {
		s.steps = nil
	}
}

// undid reports whether the rows of an event were rolled back.
func (s *summary) undid(number int) bool {
	i, _ := slices.BinarySearchFunc(s.Undone, number, func(s span, number int) int { return cmp.Compare(s.To, number) })
	return i < len(s.Undone) && s.Undone[i].After < number
}
