package binlog

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	mysqldriver "github.com/go-sql-driver/mysql"
)

const (
	// heartbeatPeriod is how often a server that has nothing to send says so. It then also notices that a reader has gone.
	heartbeatPeriod = 500 * time.Millisecond
	loginTimeout    = 10 * time.Second
)

// The server's error numbers.
const (
	errAccessDenied = 1045
	errTableDenied  = 1142
	errNeedsGrant   = 1227
	errCannotSend   = 1236 // the server cannot send its log from where it was asked to
	errNoBinaryLog  = 1381
)

var errOtherServer = errors.New("its address has led to another server, as after a failover")

// dump asks for the log that follows an offset, by its GTIDs if it has any. The stream ends with the context.
//
// The library's BinlogSyncer is of no use here. It holds a compressed transaction in memory as a whole, and when it is
// closed it kills a connection by an id that may be somebody else's after a failover.
func (l *Log) dump(ctx context.Context, from offset) (_ *stream, err error) {
	if from.gtids == nil && from.Position > math.MaxUint32 {
		return nil, lostError("a reader cannot resume beyond the first 4 GiB of a file")
	}
	socket, err := (&net.Dialer{Timeout: l.config.Timeout}).DialContext(ctx, l.config.Net, l.config.Addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	hangUp := func() { stop(); _ = socket.Close() }
	defer func() {
		if err != nil {
			hangUp()
		}
	}()
	if err := socket.SetDeadline(time.Now().Add(loginTimeout)); err != nil {
		return nil, err
	}
	conn, err := l.logIn(ctx, socket)
	if err != nil {
		return nil, asDriverError(err)
	}
	if err := requestLog(conn, from); err != nil {
		return nil, asDriverError(err)
	}
	return newStream(newPackets(conn.Conn.Conn, &l.patience), from.onMariaDB(), hangUp), nil
}

// requestLog does not register as a replica, so that no tool for failovers takes the reader for one.
func requestLog(conn *client.Conn, from offset) error {
	result, err := conn.Execute("SELECT " + serverIdentity + " LIMIT 1")
	if err != nil {
		return err
	}
	if server, _ := result.GetString(0, 0); server != from.Server {
		return errOtherServer
	}

	// The server waits ten minutes for a reader whose caller is busy. Meanwhile it cannot purge the file.
	settings := fmt.Sprintf("SET SESSION net_write_timeout=600, @master_binlog_checksum='NONE', @source_binlog_checksum='NONE',"+
		" @master_heartbeat_period=%d, @source_heartbeat_period=%[1]d, @mariadb_slave_capability=4", heartbeatPeriod)
	// A server hangs up on a replica that has the same id. People pick small ones.
	id := rand.Uint32() | 1<<31
	little := binary.LittleEndian
	command := make([]byte, 4) // room for the packet's header
	switch gtids := from.gtids.(type) {
	case mysqlSet:
		encoded := gtids.Encode()
		command = little.AppendUint16(append(command, protocol.COM_BINLOG_DUMP_GTID), replication.BINLOG_THROUGH_GTID)
		command = little.AppendUint32(little.AppendUint32(command, id), 0) // no file's name
		command = little.AppendUint32(little.AppendUint64(command, firstPosition), uint32(len(encoded)))
		command = append(command, encoded...)
	case mariaDBSet:
		settings += ", @slave_gtid_strict_mode=1, @slave_connect_state='" + gtids.String() + "'"
		command = appendDump(command, id, "", firstPosition)
	default:
		command = appendDump(command, id, from.File, uint32(from.Position))
	}
	if _, err := conn.Execute(settings); err != nil {
		return err
	}
	conn.ResetSequence()
	return conn.WritePacket(command)
}

// firstPosition is where the first event of a file starts.
const firstPosition = 4

func appendDump(command []byte, id uint32, file string, position uint32) []byte {
	little := binary.LittleEndian
	command = little.AppendUint32(append(command, protocol.COM_BINLOG_DUMP), position)
	command = little.AppendUint32(little.AppendUint16(command, replication.BINLOG_DUMP_NEVER_STOP), id)
	return append(command, file...)
}

// asDriverError gives a server's refusal the type that it has everywhere else.
func asDriverError(err error) error {
	if refusal, ok := errors.AsType[*protocol.MyError](err); ok {
		return &mysqldriver.MySQLError{Number: refusal.Code, Message: refusal.Message}
	}
	return err
}

// created returns when a file was started, which only the file itself says.
func (l *Log) created(ctx context.Context, file place) (int64, error) {
	file.Position = firstPosition
	first, err := l.firstFile(ctx, offset{place: file})
	return first.Created, err
}

// firstFile returns the start of the file in which the server begins to send what follows an offset.
func (l *Log) firstFile(ctx context.Context, from offset) (first place, _ error) {
	s, err := l.dump(ctx, from)
	if err != nil {
		return first, err
	}
	defer s.close()
	for {
		h, err := s.next()
		if err != nil {
			return first, err
		}
		if h.EventType != replication.ROTATE_EVENT && h.EventType != replication.FORMAT_DESCRIPTION_EVENT {
			continue
		}
		e, err := s.parse()
		rotation, isRotation := e.(*replication.RotateEvent)
		if !isRotation {
			first.Server, first.Position, first.Created = from.Server, firstPosition, int64(h.Timestamp)
			return first, err
		}
		first.File = string(rotation.NextLogName)
	}
}
