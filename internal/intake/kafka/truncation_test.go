package kafka

import (
	"sync/atomic"
	"testing"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// refusingOnce refuses one fetch after refuse is set, although the log holds its offset by the time that anybody looks.
func refusingOnce(refuse *atomic.Bool, edit func(*kmsg.OffsetForLeaderEpochResponseTopicPartition)) func(*Client) {
	return editing(func(answer kmsg.Response, _ bool) {
		switch answer := answer.(type) {
		case *kmsg.FetchResponse:
			if refuse.Swap(false) {
				answer.Topics[0].Partitions[0].ErrorCode = int16(kafkago.OffsetOutOfRange)
			}
		case *kmsg.OffsetForLeaderEpochResponse:
			edit(&answer.Topics[0].Partitions[0])
		}
	})
}

func TestLogThatWasCutAndHasGrownAgainStopsThePartition(t *testing.T) {
	s := readySite(t, 1)
	s.put(0, clicks("a", 5)...)
	var refuse atomic.Bool
	member := s.start(newStore(), refusingOnce(&refuse, func(epoch *kmsg.OffsetForLeaderEpochResponseTopicPartition) {
		epoch.EndOffset -= 2
	}))
	member.awaitOffsets(5)
	refuse.Store(true)
	member.awaitProblem("cut short")
}

func TestOneRefusedFetchStopsNothing(t *testing.T) {
	s := readySite(t, 1)
	s.put(0, clicks("a", 5)...)
	var refuse, asked atomic.Bool
	member := s.start(newStore(), refusingOnce(&refuse, func(*kmsg.OffsetForLeaderEpochResponseTopicPartition) { asked.Store(true) }))
	member.awaitOffsets(5)
	refuse.Store(true)
	s.await("a question about the epoch", asked.Load)
	s.put(0, clicks("b", 5)...)
	member.awaitOffsetsWithoutLoss(10)
}
