package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossfade/crossfade/events"
)

const (
	// MaxFetchBytes is the most that one fetch asks for.
	MaxFetchBytes = 1 << 20
	// fetchWait is how long a broker holds a fetch that has nothing to return. It answers as soon as a record arrives.
	fetchWait = time.Second
	// MaxExpandedBytes is the largest record that a tracker decompresses. Each Unpacker may hold one.
	MaxExpandedBytes = 2 * events.MaxRecordBytes
)

// The layout of a record batch: https://kafka.apache.org/documentation/#recordbatch
const (
	lengthAt, lengthEnd = 8, 12
	magicAt             = 16
	checksummedFrom     = 21
	logAppendTime       = 1 << 3 // an attribute
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Fetched is a run of a partition's batches, still packed.
type Fetched = kmsg.FetchResponseTopicPartition

// Fetch reads about maxBytes from offset on, and always at least one whole batch. It stops before any open transaction.
func (c Client) Fetch(ctx context.Context, p Partition, offset int64, maxBytes int32, admit func(int64) error) (*Fetched, error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition = p.Index
	wanted.FetchOffset = offset
	wanted.PartitionMaxBytes = maxBytes
	request := kmsg.NewPtrFetchRequest()
	request.Version = fetchWithIDs
	if p.TopicID == (TopicID{}) {
		request.Version = fetchPlain
	}
	request.MinBytes, request.MaxBytes = 1, maxBytes
	request.MaxWaitMillis = int32(fetchWait.Milliseconds())
	request.IsolationLevel = int8(kafkago.ReadCommitted)
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: p.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}

	response, err := Send[*kmsg.FetchResponse](ctx, c, &Call{Request: request, Route: ToLeader(p), Admit: admit})
	switch {
	case err != nil:
		return nil, err
	case len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0: // also how a quota throttles
		return &Fetched{}, BrokerError(response.ErrorCode)
	}
	result := &response.Topics[0].Partitions[0]
	return result, BrokerError(result.ErrorCode)
}

// Record is one Kafka record. A null key or value is nil.
type Record struct {
	Offset     int64
	Time       time.Time // zero if the record has none
	Key, Value []byte
	Headers    []kmsg.Header
	// Skipped, if not nil, says why the record was left packed. It then has only an offset and a time of its own.
	Skipped error
}

// RecordTime converts a timestamp, unless it is absent or no real time.
func RecordTime(millis int64) time.Time {
	if millis < 0 || millis > events.MaxTime.UnixMilli() {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}

// Unpacker reads records one at a time, so it needs memory only for the largest, however far a batch expands.
type Unpacker struct {
	Capped bool // skip records that expand past MaxExpandedBytes
	stream bufio.Reader
	buffer []byte
	parsed kmsg.Record
	record Record
}

// Unpack visits each committed record at or after from. A record is valid only during its visit.
// It returns the offset to go on from, also after an error, and that is never below from.
func (u *Unpacker) Unpack(f *Fetched, from int64, visit func(*Record) error) (next int64, err error) {
	next = from
	aborts := newAborts(f.AbortedTransactions)
	for rest := f.RecordBatches; len(rest) > magicAt; {
		size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
		if size > len(rest) { // the broker cuts the last batch at the size limit
			break
		}
		batch, err := parseBatch(rest[:size])
		if err == nil && aborts.keeps(&batch) {
			err = u.unpackBatch(&batch, rest[:size], next, visit)
		}
		if err != nil {
			return next, err
		}
		// The header's last offset counts, not the last record's: compaction may have removed any of the records.
		next = max(next, batch.FirstOffset+int64(batch.LastOffsetDelta)+1)
		rest = rest[size:]
	}
	return next, nil
}

func parseBatch(data []byte) (batch kmsg.RecordBatch, err error) {
	if len(data) > magicAt && data[magicAt] != 2 {
		return batch, fmt.Errorf("a batch has message format %d, and only format 2 (Kafka 0.11 and later) is read", data[magicAt])
	}
	if batch.ReadFrom(data) != nil || uint32(batch.CRC) != crc32.Checksum(data[checksummedFrom:], castagnoli) {
		return batch, fmt.Errorf("the batch at offset %d is corrupt", batch.FirstOffset)
	}
	return batch, nil
}

func (u *Unpacker) unpackBatch(batch *kmsg.RecordBatch, packed []byte, from int64, visit func(*Record) error) error {
	var source io.Reader = bytes.NewReader(batch.Records)
	compression := protocol.Attributes(batch.Attributes).Compression()
	if compression != 0 {
		codec := compression.Codec()
		if codec == nil {
			return fmt.Errorf("the batch at offset %d has the unknown compression %d", batch.FirstOffset, compression)
		}
		decompressor := codec.NewReader(source)
		defer decompressor.Close()
		source = decompressor
	}
	u.stream.Reset(source)
	defer u.forget()
	for range batch.NumRecords {
		skippedBytes, err := u.readRecord(u.Capped && compression != 0)
		if err != nil {
			return fmt.Errorf("unpacking the batch at offset %d: %w", batch.FirstOffset, err)
		}
		millis := batch.FirstTimestamp + u.parsed.TimestampDelta64
		if batch.Attributes&logAppendTime != 0 {
			millis = batch.MaxTimestamp
		}
		u.record = Record{batch.FirstOffset + int64(u.parsed.OffsetDelta), RecordTime(millis), u.parsed.Key, u.parsed.Value, u.parsed.Headers, nil}
		if u.record.Offset < from { // a fetch starts with the whole batch that holds its offset
			continue
		}
		if skippedBytes > 0 {
			u.record.Skipped = fmt.Errorf("the record expands to %d bytes, over the limit of %d: its batch, which starts at offset %d, is kept as Kafka sent it",
				skippedBytes, MaxExpandedBytes, batch.FirstOffset)
			u.record.Value = packed
			packed = nil // only the first such record of a batch carries it
		}
		if err := visit(&u.record); err != nil {
			return err
		}
	}
	return nil
}

// readRecord fills u.parsed. It returns the record's length if it skipped the content.
func (u *Unpacker) readRecord(capped bool) (skippedBytes int64, err error) {
	length, err := binary.ReadVarint(&u.stream)
	switch {
	case err != nil:
		return 0, err
	case length < 0 || length != int64(int32(length)):
		return 0, errors.New("a record has an impossible length")
	case capped && length > MaxExpandedBytes:
		return length, u.skipRecord(int(length))
	}
	u.buffer = binary.AppendVarint(u.buffer[:0], length)
	body := len(u.buffer)
	u.buffer = slices.Grow(u.buffer, int(length))[:body+int(length)]
	if _, err := io.ReadFull(&u.stream, u.buffer[body:]); err != nil {
		return 0, err
	}
	return 0, u.parsed.ReadFrom(u.buffer)
}

// skipRecord reads only the time and the offset, which follow one byte of attributes.
func (u *Unpacker) skipRecord(length int) error {
	head, err := u.stream.Peek(1 + 2*binary.MaxVarintLen64)
	if err != nil {
		return err
	}
	deltas := bytes.NewReader(head[1:])
	millis, timeErr := binary.ReadVarint(deltas)
	offset, offsetErr := binary.ReadVarint(deltas)
	u.parsed = kmsg.Record{TimestampDelta64: millis, OffsetDelta: int32(offset)}
	_, err = u.stream.Discard(length)
	return cmp.Or(timeErr, offsetErr, err)
}

// forget drops the reference to the batch, and a buffer that an unusually large record has grown.
func (u *Unpacker) forget() {
	u.stream.Reset(nil)
	if cap(u.buffer) > MaxFetchBytes {
		*u = Unpacker{Capped: u.Capped}
	}
}

// aborts follows aborted transactions through a fetch. The broker only lists them: their records still arrive.
type aborts struct {
	ahead     []kmsg.FetchResponseTopicPartitionAbortedTransaction // by first offset
	producers map[int64]bool                                       // those inside an aborted transaction
}

func newAborts(listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) aborts {
	slices.SortFunc(listed, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	return aborts{ahead: listed, producers: map[int64]bool{}}
}

// keeps reports whether the next batch holds committed records.
func (a *aborts) keeps(batch *kmsg.RecordBatch) bool {
	for len(a.ahead) > 0 && a.ahead[0].FirstOffset <= batch.FirstOffset+int64(batch.LastOffsetDelta) {
		a.producers[a.ahead[0].ProducerID] = true
		a.ahead = a.ahead[1:]
	}
	attributes := protocol.Attributes(batch.Attributes)
	if attributes.Control() { // the marker that ends the producer's transaction
		delete(a.producers, batch.ProducerID)
		return false
	}
	return !attributes.Transactional() || !a.producers[batch.ProducerID]
}

// LastEpoch returns the leader epoch in which the last batch of a fetch was written, or NoEpoch.
func LastEpoch(f *Fetched) int32 {
	epoch := int32(NoEpoch)
	for rest := f.RecordBatches; len(rest) > magicAt; {
		epoch = int32(binary.BigEndian.Uint32(rest[lengthEnd:]))
		size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
		rest = rest[min(size, len(rest)):]
	}
	return epoch
}
