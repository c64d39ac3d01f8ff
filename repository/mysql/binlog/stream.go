package binlog

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxEventBytes is the most of one event that is held in memory. Only a single row or statement makes one so large.
	maxEventBytes = 16 << 20
	// maxWindowBytes is enough to decompress every binlog_transaction_compression_level_zstd up to 20.
	maxWindowBytes = 32 << 20
	headerBytes    = replication.EventHeaderSize
)

// stream yields the events of one connection, with those of a compressed transaction in its place.
// It reads an event's body only on demand.
type stream struct {
	packets     *packets
	hangUp      func()
	parser      *replication.BinlogParser
	checksummed bool // the events of the current file end in a checksum

	header replication.EventHeader
	from   io.Reader // of the current event
	read   []byte    // what has been read of it
	rows   []byte    // the images of the event that was parsed last

	decompressor *zstd.Decoder
	payload      *bufio.Reader // not nil within a compressed transaction
	payloadEnd   uint32
}

func newStream(p *packets, mariaDB bool, hangUp func()) *stream {
	s := &stream{packets: p, hangUp: hangUp, parser: replication.NewBinlogParser()}
	if mariaDB {
		s.parser.SetFlavor(protocol.MariaDBFlavor)
	}
	s.parser.SetTableMapOptionalMetaDecodeFunc(func([]byte) error { return nil })
	s.parser.SetRowsEventDecodeFunc(func(e *replication.RowsEvent, data []byte) error {
		start, err := e.DecodeHeader(data)
		s.rows = data[start:]
		return err
	})
	return s
}

func (s *stream) close() {
	s.hangUp()
	if s.decompressor != nil {
		s.decompressor.Close()
	}
}

// next returns the next event's header, which is valid until the call after that.
func (s *stream) next() (*replication.EventHeader, error) {
	if s.payload != nil {
		if _, err := s.payload.Discard(int(s.header.EventSize) - len(s.read)); err != nil {
			return nil, unreadable(err)
		}
		if _, err := s.payload.Peek(1); errors.Is(err, io.EOF) {
			s.payload = nil
		} else if err != nil {
			return nil, unreadable(err)
		}
	}
	if s.payload != nil {
		return s.readHeader(s.payload)
	}
	if err := s.packets.next(); err != nil {
		return nil, err
	}
	if h, err := s.readHeader(s.packets); err != nil || h.EventType != replication.TRANSACTION_PAYLOAD_EVENT {
		return h, err
	}
	if err := s.openPayload(); err != nil {
		return nil, unreadable(err)
	}
	return s.readHeader(s.payload)
}

func (s *stream) readHeader(from io.Reader) (*replication.EventHeader, error) {
	if cap(s.read) > 1<<20 {
		s.read = nil
	}
	s.from, s.read = from, s.read[:0]
	if err := s.fill(headerBytes); err != nil {
		return nil, err
	}
	if err := s.header.Decode(s.read); err != nil {
		return nil, unreadable(err)
	}
	if kind := s.header.EventType; kind == replication.HEARTBEAT_EVENT || kind == replication.XID_EVENT {
		s.packets.patience.reset()
	}
	if s.payload != nil {
		s.header.LogPos = s.payloadEnd
	}
	return &s.header, nil
}

// fill reads the current event up to a size.
func (s *stream) fill(size int) error {
	have := len(s.read)
	if have >= size {
		return nil
	}
	s.read = slices.Grow(s.read, size-have)[:size]
	_, err := io.ReadFull(s.from, s.read[have:])
	return unreadable(err)
}

// peek returns the start of the current event's body, up to a size.
func (s *stream) peek(size int) ([]byte, error) {
	err := s.fill(min(headerBytes+size, int(s.header.EventSize)))
	return s.read[headerBytes:], err
}

// oversized reports whether parse would cut the current event short.
func (s *stream) oversized() bool { return s.header.EventSize > maxEventBytes }

// parse returns the current event, which keeps its memory.
func (s *stream) parse() (_ replication.Event, err error) {
	defer func() {
		if recover() != nil { // the library trusts the lengths in an event
			err = unreadable(fmt.Errorf("a %v is malformed", s.header.EventType))
		}
	}()
	if err := s.fill(int(min(s.header.EventSize, maxEventBytes))); err != nil {
		return nil, err
	}
	// The parser is never shown a checksum, as the events of a compressed transaction have none.
	raw := bytes.Clone(s.read)
	sum := len(raw) - replication.BinlogChecksumLength
	switch {
	case s.header.EventType == replication.FORMAT_DESCRIPTION_EVENT:
		s.checksummed = replication.BinlogChecksum(raw[sum-1]) == replication.BINLOG_CHECKSUM_ALG_CRC32
		raw[sum-1] = byte(replication.BINLOG_CHECKSUM_ALG_OFF)
	case s.checksummed && s.payload == nil && !s.oversized():
		if crc32.ChecksumIEEE(raw[:sum]) != binary.LittleEndian.Uint32(raw[sum:]) {
			return nil, unreadable(fmt.Errorf("a %v has a wrong checksum", s.header.EventType))
		}
		raw = raw[:sum]
	}
	const sizeField = 9
	binary.LittleEndian.PutUint32(raw[sizeField:], uint32(len(raw)))
	e, err := s.parser.Parse(raw)
	if err != nil {
		return nil, unreadable(fmt.Errorf("a %v is malformed", s.header.EventType)) // the library's message may quote a row
	}
	return e.Event, nil
}

// openPayload reads the fields that precede the events of a compressed transaction.
func (s *stream) openPayload() (err error) {
	fields := map[uint64]uint64{}
	for {
		field, err := readNumber(s.packets)
		if err != nil {
			return err
		}
		if field == replication.OTW_PAYLOAD_HEADER_END_MARK {
			break
		}
		if _, err := readNumber(s.packets); err != nil { // the size of the value, which is a number too
			return err
		}
		if fields[field], err = readNumber(s.packets); err != nil {
			return err
		}
	}
	events := io.LimitReader(s.packets, int64(fields[replication.OTW_PAYLOAD_SIZE_FIELD]))
	if fields[replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD] != replication.NONE {
		if s.decompressor == nil {
			s.decompressor, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
			if err != nil {
				return err
			}
		}
		events, err = s.decompressor, s.decompressor.Reset(events)
	}
	s.payload, s.payloadEnd = bufio.NewReader(events), s.header.LogPos
	return err
}

// readNumber reads a length-encoded integer.
func readNumber(from io.Reader) (uint64, error) {
	var b [9]byte
	if _, err := io.ReadFull(from, b[:1]); err != nil {
		return 0, err
	}
	n, _, size := protocol.LengthEncodedInt(b[:])
	if size == 1 {
		return n, nil
	}
	_, err := io.ReadFull(from, b[1:size])
	n, _, _ = protocol.LengthEncodedInt(b[:])
	return n, err
}

// unreadable turns an error that another connection would meet again into the loss of the log.
func unreadable(err error) error {
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[connectionError](err); ok {
		return err
	}
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return lostError("a transaction takes too much memory to decompress; keep binlog_transaction_compression_level_zstd at 20 or below")
	}
	return lostError("the binary log is damaged: " + err.Error())
}
