package kafka

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// roundTripper lets a test change what a client asks of the real broker, and what it hears.
type roundTripper func(context.Context, net.Addr, kafkago.Request) (kafkago.Response, error)

func (r roundTripper) RoundTrip(ctx context.Context, addr net.Addr, request kafkago.Request) (kafkago.Response, error) {
	return r(ctx, addr, request)
}

// secondBroker is the id of a replica that a test makes up. The real broker answers for it.
const secondBroker = 1000

// editing passes each answer through edit, which learns whether it was secondBroker that was asked.
func editing(edit func(answer kmsg.Response, fromSecond bool)) func(*Client) {
	return func(c *Client) {
		c.api.Transport = roundTripper(func(ctx context.Context, addr net.Addr, request kafkago.Request) (kafkago.Response, error) {
			own, ok := request.(*wire.Call)
			if !ok {
				return c.transport.RoundTrip(ctx, addr, request)
			}
			_, err := own.Broker(protocol.Cluster{Brokers: map[int32]protocol.Broker{secondBroker: {}}})
			fromSecond := own.Route != nil && err == nil
			if fromSecond {
				own.Route = nil
			}
			answer, err := c.transport.RoundTrip(ctx, addr, own)
			if err == nil {
				edit(answer.(wire.Reply).Response, fromSecond)
			}
			return answer, err
		})
	}
}

// awaitOffsetsWithoutLoss is awaitOffsets for a partition that must not stop.
func (t *tracker) awaitOffsetsWithoutLoss(want int64) {
	t.site.Helper()
	t.site.await("the partition to go on", func() bool {
		status := t.Status()
		if problems := strings.Join(status.Problems, "\n"); strings.Contains(problems, "is stopped") {
			t.site.Fatal(problems)
		}
		return len(status.Partitions) == 1 && status.Partitions[0].Offset == want
	})
}

func TestOneLowEndOffsetStopsNothing(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	s.put(0, clicks("a", 10)...)
	s.reset(5, "")
	var told atomic.Bool
	s.start(db, editing(func(answer kmsg.Response, _ bool) {
		if offsets, ok := answer.(*kmsg.ListOffsetsResponse); ok && offsets.Topics[0].Partitions[0].Offset == 10 && !told.Swap(true) {
			offsets.Topics[0].Partitions[0].Offset = 3
		}
	})).awaitOffsetsWithoutLoss(10)
	if got := db.count(""); got != 5 {
		t.Fatalf("stored %d events, want 5", got)
	}
}

// The stale leader believes that it leads, and only another replica knows better.
func TestStaleLeaderHoldsThePartitionOnlyWhileItIsStale(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	s.put(0, clicks("a", 5)...)
	var stale atomic.Bool
	var refusals atomic.Int64
	member := s.start(db, editing(func(answer kmsg.Response, fromSecond bool) {
		if !stale.Load() {
			return
		}
		switch answer := answer.(type) {
		case *kmsg.FetchResponse:
			answer.Topics[0].Partitions[0].ErrorCode = int16(kafkago.OffsetOutOfRange)
			refusals.Add(1)
		case *kmsg.ListOffsetsResponse:
			answer.Topics[0].Partitions[0].Offset = min(3, answer.Topics[0].Partitions[0].Offset)
		case *kmsg.MetadataResponse:
			answer.Brokers = append(answer.Brokers, kmsg.MetadataResponseBroker{NodeID: secondBroker})
			p := &answer.Topics[0].Partitions[0]
			p.Replicas = append(p.Replicas, secondBroker)
			if fromSecond {
				p.Leader = secondBroker
				p.LeaderEpoch++
			}
		}
	}))
	member.awaitOffsets(5)
	stale.Store(true)
	s.await("a refusal, and a problem", func() bool { return refusals.Load() > 0 && len(member.Status().Problems) > 0 })
	if problem := member.Status().Problems[0]; !strings.Contains(problem, "is held at offset 5") {
		t.Fatal(problem)
	}
	stale.Store(false)
	s.put(0, clicks("b", 5)...)
	member.awaitOffsetsWithoutLoss(10)
	member.awaitNoProblem()
}

func TestCommitsClaimNoLeaderEpoch(t *testing.T) {
	s := readySite(t, 1)
	s.put(0, clicks("a", 5)...)
	s.start(newStore())
	s.await("the commit", func() bool { return s.committed() == 5 })
	answer, err := s.admin.transport.RoundTrip(t.Context(), s.admin.api.Addr, &offsetfetch.Request{
		GroupID: s.config.Group, Topics: []offsetfetch.RequestTopic{{Name: s.topic, PartitionIndexes: []int32{0}}},
	})
	s.must(err)
	if epoch := answer.(*offsetfetch.Response).Topics[0].Partitions[0].ComittedLeaderEpoch; epoch != -1 {
		t.Fatalf("the commit has leader epoch %d, want -1", epoch)
	}
}

// A load balancer in front of a dead broker takes connections, and closes them.
func TestGroupIsJoinedPastAFirstBrokerThatHangsUp(t *testing.T) {
	s := readySite(t, 1)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	s.must(err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	member := s.start(newStore(), func(c *Client) { c.config.Brokers = append([]string{listener.Addr().String()}, c.config.Brokers...) })
	member.awaitPartitions(1)
	member.awaitNoProblem()
}

// Otherwise the group waits a whole session for the member that the tracker was before the outage.
func TestTrackerTakesItsFormerMemberOutOfTheGroup(t *testing.T) {
	s := readySite(t, 1)
	var wire link
	var removed atomic.Bool
	member := s.start(newStore(), wire.attach, func(c *Client) {
		c.api.Transport = roundTripper(func(ctx context.Context, addr net.Addr, request kafkago.Request) (kafkago.Response, error) {
			answer, err := c.transport.RoundTrip(ctx, addr, request)
			if left, ok := answer.(*leavegroup.Response); ok && err == nil && left.ErrorCode == 0 {
				removed.Store(true)
			}
			return answer, err
		})
	})
	member.awaitPartitions(1)
	wire.setDown(true)
	member.awaitProblem("cannot join group")
	wire.setDown(false)
	member.awaitPartitions(1)
	if !removed.Load() {
		t.Fatal("the former member was left to expire")
	}
}
