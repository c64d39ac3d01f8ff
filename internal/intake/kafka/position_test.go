package kafka

import (
	"testing"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

func (s *site) deleteRecordsBefore(offset int64) {
	p, _ := s.partition(0)
	response, err := wire.Send[*kmsg.DeleteRecordsResponse](s.Context(), s.admin.wire, &wire.Call{Route: wire.ToLeader(p), Request: &kmsg.DeleteRecordsRequest{
		Version: 1, TimeoutMillis: 4000,
		Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: s.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}}},
	}})
	s.must(err)
	s.must(wire.BrokerError(response.Topics[0].Partitions[0].ErrorCode))
}

// reset commits an offset of partition 0 from outside the group.
func (s *site) reset(offset int64, metadata string) {
	s.await("the reset", func() bool {
		response, err := s.admin.api.OffsetCommit(s.Context(), &kafkago.OffsetCommitRequest{
			GroupID: s.config.Group, GenerationID: -1, Topics: map[string][]kafkago.OffsetCommit{s.topic: {{Offset: offset, Metadata: metadata}}},
		})
		return err == nil && response.Topics[s.topic][0].Error == nil
	})
}

func TestNewerOffsetFormatStopsThePartitionAndIsKept(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	s.put(0, clicks("a", 5)...)
	s.reset(9, "crossfade:2:anything")
	for range 2 { // the second member would go on if the first had overwritten the commit
		member := s.start(db, (*Client).AcceptLostOffsets)
		member.awaitProblem("upgrade Crossfade")
		s.await("a lag of all that the partition holds", func() bool { return member.Status().Lag == 5 })
		member.stop()
	}
	if db.count("") != 0 || s.committed() != 9 {
		t.Fatalf("stored %d events, and committed %d", db.count(""), s.committed())
	}
}

func TestDeletedOffsetsStopThePartitionUntilAccepted(t *testing.T) {
	s, db := readySite(t, 2), newStore()
	s.put(0, clicks("read", 5)...)
	first := s.start(db)
	first.awaitOffsets(5)
	first.stop()
	s.put(0, append(clicks("gone", 5), clicks("left", 5)...)...)
	s.deleteRecordsBefore(10)

	stopped := s.start(db)
	stopped.awaitProblem("offsets 5 to 9 were deleted")
	stopped.awaitProblem("--accept-lost-offsets")
	s.put(1, clicks("other", 5)...)
	s.await("the other partition", func() bool { return db.count("other") == 5 })
	stopped.stop()
	if db.count("left") != 0 || s.committed() != 5 {
		t.Fatalf("stored %d events past the gap, and committed %d", db.count("left"), s.committed())
	}

	var wire link
	accepting := s.start(db, (*Client).AcceptLostOffsets, wire.attach)
	accepting.awaitOffsets(20)
	if got := db.count("left"); got != 5 {
		t.Fatalf("stored %d events past the gap, want 5", got)
	}

	// The go-ahead does not cover the next loss.
	s.await("the commit", func() bool { return s.committed() == 15 })
	wire.setDown(true)
	s.put(0, clicks("gone", 5)...)
	s.deleteRecordsBefore(18)
	wire.setDown(false)
	accepting.awaitProblem("offsets 15 to 17 were deleted")
}

func TestRecreatedTopicStopsEvenIfItHasGrownPastTheOffset(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	var wire link
	first := s.start(db, wire.attach)
	s.put(0, clicks("old", 5)...)
	first.awaitOffsets(5)
	s.await("the commit", func() bool { return s.committed() == 5 }) // or its absence below would prove nothing
	old, _ := s.partition(0)

	wire.setDown(true)
	_, err := s.admin.api.DeleteTopics(t.Context(), &kafkago.DeleteTopicsRequest{Topics: []string{s.topic}})
	s.must(err)
	s.await("the group's offsets to go with the topic", func() bool { return s.committed() < 0 })
	s.create(1, nil)
	// The controller answers before a broker has acted, and until then the broker takes records into the old log.
	s.await("the broker to serve the new topic", func() bool { p, _ := s.partition(0); return p != old })
	s.put(0, clicks("new", 20)...)
	wire.setDown(false)
	first.awaitProblem("recreated or cut short, and any records that it held from offset 5 on")
	first.stop()

	restarted := s.start(db)
	restarted.awaitProblem("recreated")
	restarted.stop()
	if got := db.count("new"); got != 0 {
		t.Fatalf("stored %d events of the new topic without a go-ahead", got)
	}
	s.start(db, (*Client).AcceptLostOffsets).awaitOffsets(20)
	if got := db.count("new"); got != 20 {
		t.Fatalf("stored %d events of the new topic, want 20", got)
	}
}

func TestAReaderOfADeletedTopicTakesNoPositionFromItsSuccessor(t *testing.T) {
	s := readySite(t, 1)
	deleted, _ := s.partition(0)
	deleted.TopicID[0]++
	r := &reader{generation: &generation{Client: s.admin}, owned: &ownedPartition{Partition: deleted}, next: noPosition, unstored: make(chan submission, 1)}
	if err := r.checkPosition(t.Context()); err == nil || r.next != noPosition {
		t.Fatalf("it went on from %v: %v", r.next, err)
	}
}

func TestOffsetPastTheEndStaysStoppedWhenTheLogGrows(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	s.reset(10, "")
	for range 2 {
		member := s.start(db)
		member.awaitProblem("from offset 10 on")
		member.stop()
		s.put(0, clicks("a", 20)...)
	}
	if got := db.count(""); got != 0 {
		t.Fatalf("stored %d events", got)
	}
	s.reset(0, "") // an operator's own reset is a go-ahead too
	s.start(db).awaitOffsets(40)
}
