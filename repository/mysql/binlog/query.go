package binlog

import (
	"bytes"
	"encoding/binary"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// query is a logged statement.
type query struct {
	sql      []byte
	tokens   cursor
	whole    bool     // the tokens are all of it
	failed   bool     // it ended in an error, after some of its work
	database string   // the session's
	used     []string // the databases that it read or changed, if the server says
}

// readQuery reads the stream's current event, which holds a statement.
func readQuery(s *stream) (q query, _ error) {
	var e *replication.QueryEvent
	switch s.header.EventType {
	case replication.EXECUTE_LOAD_QUERY_EVENT:
		// It is a query with 13 more bytes after the first 13, and the library does not decode the statement.
		body, err := s.peek(1 << 16)
		if err != nil {
			return q, err
		}
		e = &replication.QueryEvent{}
		if len(body) < 26 || 26+int(binary.LittleEndian.Uint16(body[11:]))+int(body[8]) >= len(body) {
			return q, lostError("the binary log is damaged: a LOAD DATA statement is malformed")
		}
		if err := e.Decode(append(bytes.Clone(body[:13]), body[26:]...)); err != nil {
			return q, unreadable(err)
		}
	case replication.MARIADB_QUERY_COMPRESSED_EVENT:
		body, err := s.peek(1 << 16)
		if err != nil {
			return q, err
		}
		if len(body) > 13 {
			start := min(13+int(binary.LittleEndian.Uint16(body[11:]))+int(body[8])+1, len(body))
			if s.oversized() || inflatedSize(body[start:]) > maxEventBytes {
				return q, lostError("a compressed statement is too large to read; give every session binlog_format=ROW")
			}
		}
		fallthrough
	default:
		parsed, err := s.parse()
		if err != nil {
			return q, err
		}
		e = parsed.(*replication.QueryEvent)
	}
	mode, used := readStatus(e.StatusVars)
	q = query{sql: e.Query, failed: e.ErrorCode != 0, database: string(e.Schema), used: used}
	q.tokens, q.whole = tokenize(e.Query, mode)
	q.whole = q.whole && !s.oversized()
	return q, nil
}

// inflatedSize returns the size of what MariaDB has compressed, which precedes it.
func inflatedSize(compressed []byte) int {
	if len(compressed) < 5 {
		return len(compressed)
	}
	return int(protocol.BFixedLengthInt(compressed[1 : 1+min(compressed[0]&7, 4)]))
}

// The codes of the values that a server logs with a statement.
const (
	statusSQLMode   = 1
	statusTimeZone  = 5
	statusCatalog   = 6
	statusInvoker   = 11
	statusDatabases = 12
)

// statusSizes has the size of each value that may precede the databases, where that is fixed.
var statusSizes = [statusDatabases]int{0: 4, statusSQLMode: 8, 3: 4, 4: 6, 7: 2, 8: 2, 9: 8, 10: 4}

// readStatus returns a statement's sql_mode, and the databases that it used.
func readStatus(status []byte) (mode uint64, used []string) {
	for len(status) > 1 {
		code, value := status[0], status[1:]
		size := 0
		switch {
		case code == statusDatabases:
			names := bytes.Split(value[1:], []byte{0})
			for _, name := range names[:min(int(value[0]), len(names)-1)] {
				used = append(used, string(name))
			}
			return mode, used
		case code == statusTimeZone || code == statusCatalog:
			size = 1 + int(value[0])
		case code == statusInvoker && len(value) > 1+int(value[0]):
			size = 2 + int(value[0]) + int(value[1+int(value[0])])
		case code < statusDatabases:
			size = statusSizes[code]
		}
		if size == 0 || size > len(value) {
			break
		}
		if code == statusSQLMode {
			mode = binary.LittleEndian.Uint64(value)
		}
		status = value[size:]
	}
	return mode, nil
}
