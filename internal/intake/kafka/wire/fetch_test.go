package wire

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// packBatch encodes a batch that spans first to last, of which only the given offsets are left.
func packBatch(attributes protocol.Attributes, producer, first, last int64, offsets ...int64) []byte {
	batch := kmsg.RecordBatch{
		FirstOffset: first, Magic: 2, Attributes: int16(attributes), LastOffsetDelta: int32(last - first),
		FirstTimestamp: 1000, MaxTimestamp: 2000, ProducerID: producer, NumRecords: int32(len(offsets)),
	}
	for _, offset := range offsets {
		r := kmsg.Record{OffsetDelta: int32(offset - first), Value: []byte("value")}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		batch.Records = r.AppendTo(batch.Records)
	}
	batch.Length = int32(49 + len(batch.Records))
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[magicAt+1:], crc32.Checksum(data[checksummedFrom:], castagnoli))
	return data
}

func TestUnpack(t *testing.T) {
	const inTransaction, marker = protocol.Transactional, protocol.Transactional | protocol.Control
	corrupt := packBatch(0, -1, 2, 2, 2)
	corrupt[len(corrupt)-2] ^= 1
	for name, test := range map[string]struct {
		batches [][]byte
		aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction
		from    int64
		want    []int64
		next    int64
		fails   bool
	}{
		"from the middle of a batch": {batches: [][]byte{packBatch(0, -1, 0, 2, 0, 1, 2)}, from: 2, want: []int64{2}, next: 3},
		"a compacted tail":           {batches: [][]byte{packBatch(0, -1, 0, 9, 1)}, from: 2, next: 10},
		"empty batches":              {batches: [][]byte{packBatch(0, 1, 5, 6), packBatch(0, 2, 7, 9)}, from: 5, next: 10},
		"never backwards":            {batches: [][]byte{packBatch(0, -1, 0, 1, 0, 1)}, from: 7, next: 7},
		"a cut last batch":           {batches: [][]byte{packBatch(0, -1, 0, 0, 0), packBatch(0, -1, 1, 1, 1)[:40]}, want: []int64{0}, next: 1},
		"a flipped bit":              {batches: [][]byte{packBatch(0, -1, 0, 1, 0, 1), corrupt}, want: []int64{0, 1}, next: 2, fails: true},
		"interleaved transactions": {
			batches: [][]byte{
				packBatch(inTransaction, 1, 10, 10, 10), // aborted, and begun before the fetch
				packBatch(inTransaction, 2, 11, 11, 11),
				packBatch(marker, 1, 12, 12, 12),
				packBatch(inTransaction, 1, 13, 13, 13),
				packBatch(marker, 2, 14, 14, 14),
				packBatch(inTransaction, 2, 15, 15, 15), // aborted
				packBatch(marker, 1, 16, 16, 16),
				packBatch(marker, 2, 17, 17, 17),
			},
			aborted: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 2, FirstOffset: 15}, {ProducerID: 1, FirstOffset: 3}},
			from:    10, want: []int64{11, 13}, next: 18,
		},
	} {
		var got []int64
		response := &Fetched{RecordBatches: slices.Concat(test.batches...), AbortedTransactions: test.aborted}
		next, err := new(Unpacker).Unpack(response, test.from, func(r *Record) error {
			got = append(got, r.Offset)
			return nil
		})
		if !slices.Equal(got, test.want) || next != test.next || (err != nil) != test.fails {
			t.Errorf("%s: offsets %v, next %d, error %v; want %v and %d", name, got, next, err, test.want, test.next)
		}
	}
}

func TestRecordTimeFollowsTheTopicsTimestampType(t *testing.T) {
	for attributes, want := range map[protocol.Attributes]int64{0: 1000, logAppendTime: 2000} {
		var got int64
		_, err := new(Unpacker).Unpack(&Fetched{RecordBatches: packBatch(attributes, -1, 0, 0, 0)}, 0, func(r *Record) error {
			got = r.Time.UnixMilli()
			return nil
		})
		if err != nil || got != want {
			t.Errorf("attributes %d: time %d, error %v; want %d", attributes, got, err, want)
		}
	}
}
