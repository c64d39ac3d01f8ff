package kafka

import (
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

func TestFetchWithoutTopicIDs(t *testing.T) {
	s := readySite(t, 1)
	s.put(0, clicks("a", 3)...)
	response, err := s.admin.wire.Fetch(t.Context(), wire.Partition{TopicPartition: wire.TopicPartition{Topic: s.topic}}, 0, wire.MaxFetchBytes, nil)
	s.must(err)
	if next, err := new(wire.Unpacker).Unpack(response, 0, func(*wire.Record) error { return nil }); err != nil || next != 3 {
		t.Fatalf("next %d, error %v", next, err)
	}
}

func TestRecordThatExpandsTooFarIsKeptPacked(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	huge := message{key: []byte("u"), value: make([]byte, wire.MaxExpandedBytes)}
	good := clicks("a", 3)
	s.partition(0)
	s.must(s.admin.produceBatch(t.Context(), s.topic, 0, []message{good[0], huge, good[1], huge, good[2]}, 2*huge.size()))
	member := s.start(db)
	member.awaitOffsets(5)
	letters := s.letters(false)
	if db.count("a") != 3 || len(letters) != 2 {
		t.Fatalf("stored %d events and %d letters, want 3 and 2", db.count("a"), len(letters))
	}
	for i, l := range letters {
		if l.Offset != int64(2*i+1) || l.Time.IsZero() || !strings.Contains(l.Reason, "expands to") || (l.ValueBase64 != nil) != (i == 0) {
			t.Errorf("letter %d: offset %d, time %v, %d bytes, reason %s", i, l.Offset, l.Time, len(l.ValueBase64), l.Reason)
		}
	}
	kept := 0
	_, err := new(wire.Unpacker).Unpack(&wire.Fetched{RecordBatches: letters[0].ValueBase64}, 0, func(r *wire.Record) error {
		kept += len(r.Value) / wire.MaxExpandedBytes
		return nil
	})
	if err != nil || kept != 2 {
		t.Errorf("the letter's batch holds %d whole large records, error %v", kept, err)
	}
	if result, err := s.admin.Replay(t.Context(), member.pipeline); err != nil || result != (ReplayResult{StillBad: 2}) {
		t.Errorf("replay: %+v, %v", result, err)
	}
}
