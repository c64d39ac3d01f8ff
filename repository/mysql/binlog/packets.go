package binlog

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	mysqldriver "github.com/go-sql-driver/mysql"
)

// packets reads a server's messages, each of which is one event. It never holds one as a whole, as it may take a gigabyte.
type packets struct {
	in        *bufio.Reader
	patience  *patience
	left      int  // of the current packet
	continued bool // the message goes on in another packet
	status    [1]byte
}

func newPackets(conn net.Conn, patience *patience) *packets {
	return &packets{in: bufio.NewReaderSize(deadlineReader{conn, patience}, 256<<10), patience: patience}
}

// next skips what is left of the current message, and starts the next.
func (p *packets) next() error {
	for started := false; !started; {
		if _, err := p.in.Discard(p.left); err != nil {
			return err
		}
		started = !p.continued
		if err := p.readHeader(); err != nil {
			return err
		}
	}
	if _, err := io.ReadFull(p, p.status[:]); err != nil {
		return err
	}
	switch p.status[0] {
	case protocol.OK_HEADER:
		return nil
	case protocol.ERR_HEADER:
		const codeAndState = 8
		body, err := io.ReadAll(io.LimitReader(p, 4096))
		if err != nil || len(body) < codeAndState {
			return errHungUp
		}
		return &mysqldriver.MySQLError{Number: binary.LittleEndian.Uint16(body), Message: string(body[codeAndState:])}
	}
	return errHungUp
}

func (p *packets) readHeader() error {
	header, err := p.in.Peek(4)
	if err != nil {
		return err
	}
	p.left = int(protocol.FixedLengthInt(header[:3]))
	p.continued = p.left == protocol.MaxPayloadLen
	_, err = p.in.Discard(4)
	return err
}

// Read reads from the current message.
func (p *packets) Read(into []byte) (int, error) {
	for p.left == 0 {
		if !p.continued {
			return 0, io.EOF
		}
		if err := p.readHeader(); err != nil {
			return 0, err
		}
	}
	n, err := p.in.Read(into[:min(len(into), p.left)])
	p.left -= n
	return n, err
}

// drained reports whether the next message has yet to arrive.
func (p *packets) drained() bool { return p.in.Buffered() <= p.left }

var errHungUp = connectionError{errors.New("the server has closed the connection")}

// connectionError is a failure of the connection, rather than something wrong with what it carries.
type connectionError struct{ error }

func (e connectionError) Unwrap() error { return e.error }

type deadlineReader struct {
	conn     net.Conn
	patience *patience
}

func (r deadlineReader) Read(into []byte) (n int, err error) {
	limit := r.patience.limit()
	if err = r.conn.SetReadDeadline(time.Now().Add(limit)); err == nil {
		n, err = r.conn.Read(into)
	}
	switch {
	case err == nil:
		return n, nil
	case errors.Is(err, io.EOF):
		return n, errHungUp
	case errors.Is(err, os.ErrDeadlineExceeded):
		r.patience.grow()
		err = fmt.Errorf("the server has sent nothing for %v", limit)
	}
	return n, connectionError{err}
}
