package kafka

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
	maxFetchBytes = 1 << 20
	// fetchWait is how long a broker holds a fetch that has nothing to return. It answers as soon as a record arrives.
	fetchWait = time.Second
	// maxExpandedBytes is the largest record that a tracker decompresses. Each sorter may hold one, and its letter.
	maxExpandedBytes = 2 * events.MaxRecordBytes
)

// The layout of a record batch: https://kafka.apache.org/documentation/#recordbatch
const (
	lengthAt, lengthEnd = 8, 12
	magicAt             = 16
	checksummedFrom     = 21
	logAppendTime       = 1 << 3 // an attribute
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fetched is a run of a partition's batches, still packed.
type fetched = kmsg.FetchResponseTopicPartition

// fetch reads about maxBytes from offset on, and always at least one whole batch. It stops before any open transaction.
func (c *Client) fetch(ctx context.Context, p partition, offset int64, maxBytes int32, admit func(int64) error) (*fetched, error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = p.index, offset, maxBytes
	request := kmsg.NewPtrFetchRequest()
	request.Version = fetchWithIDs
	if p.topicID == (topicID{}) {
		request.Version = fetchPlain
	}
	request.MinBytes, request.MaxBytes, request.MaxWaitMillis = 1, maxBytes, int32(fetchWait.Milliseconds())
	request.IsolationLevel = int8(kafkago.ReadCommitted)
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.topic, TopicID: p.topicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}

	response, err := send[*kmsg.FetchResponse](ctx, c, &call{request: request, route: toLeader(p), admit: admit})
	switch {
	case err != nil:
		return nil, err
	case len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0: // also how a quota throttles
		return &fetched{}, brokerError(response.ErrorCode)
	}
	result := &response.Topics[0].Partitions[0]
	return result, brokerError(result.ErrorCode)
}

// record is one Kafka record. A null key or value is nil.
type record struct {
	offset     int64
	time       time.Time // zero if the record has none
	key, value []byte
	headers    []kmsg.Header
	// skipped, if not nil, says why the record was left packed. It then has only an offset and a time of its own.
	skipped error
}

// recordTime converts a timestamp, unless it is absent or no real time.
func recordTime(millis int64) time.Time {
	if millis < 0 || millis > events.MaxTime.UnixMilli() {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}

// unpacker reads records one at a time, so a batch that expands a thousandfold costs only its largest record.
type unpacker struct {
	capped bool // skip records that expand past maxExpandedBytes
	stream bufio.Reader
	buffer []byte
	parsed kmsg.Record
	record record
}

// unpack visits each committed record at or after from. A record is valid only during its visit.
// It returns the offset to go on from, also after an error, and that is never below from.
func (u *unpacker) unpack(f *fetched, from int64, visit func(*record) error) (next int64, err error) {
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

func (u *unpacker) unpackBatch(batch *kmsg.RecordBatch, packed []byte, from int64, visit func(*record) error) error {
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
		skippedBytes, err := u.readRecord(u.capped && compression != 0)
		if err != nil {
			return fmt.Errorf("unpacking the batch at offset %d: %w", batch.FirstOffset, err)
		}
		millis := batch.FirstTimestamp + u.parsed.TimestampDelta64
		if batch.Attributes&logAppendTime != 0 {
			millis = batch.MaxTimestamp
		}
		u.record = record{batch.FirstOffset + int64(u.parsed.OffsetDelta), recordTime(millis), u.parsed.Key, u.parsed.Value, u.parsed.Headers, nil}
		if u.record.offset < from { // a fetch starts with the whole batch that holds its offset
			continue
		}
		if skippedBytes > 0 {
			u.record.skipped = fmt.Errorf("the record expands to %d bytes, over the limit of %d: its batch, which starts at offset %d, is kept as Kafka sent it",
				skippedBytes, maxExpandedBytes, batch.FirstOffset)
			u.record.value, packed = packed, nil // once, however many such records it holds
		}
		if err := visit(&u.record); err != nil {
			return err
		}
	}
	return nil
}

// readRecord fills u.parsed. It returns the record's length if it skipped the content.
func (u *unpacker) readRecord(capped bool) (skippedBytes int64, err error) {
	length, err := binary.ReadVarint(&u.stream)
	switch {
	case err != nil:
		return 0, err
	case length < 0 || length != int64(int32(length)):
		return 0, errors.New("a record has an impossible length")
	case capped && length > maxExpandedBytes:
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
func (u *unpacker) skipRecord(length int) error {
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

// forget lets go of the batch, and of a buffer that an unusually large record grew.
func (u *unpacker) forget() {
	u.stream.Reset(nil)
	if cap(u.buffer) > maxFetchBytes {
		*u = unpacker{capped: u.capped}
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
