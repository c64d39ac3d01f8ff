package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

const (
	watchInterval = 500 * time.Millisecond
	// unreadyGrace avoids a rebalance when the tracker loses its lease for only a moment.
	unreadyGrace = 5 * time.Second
	// A killed member's partitions move after sessionTimeout and a heartbeat. Brokers refuse less than 6 s by default.
	sessionTimeout    = 7 * time.Second
	heartbeatInterval = 500 * time.Millisecond
	rebalanceTimeout  = 10 * time.Second
	// Heartbeats stop when a rebalance begins, so these two must add up to less than sessionTimeout.
	drainTimeout  = 4 * time.Second
	commitTimeout = 2 * time.Second
	leaveTimeout  = 2 * time.Second
)

// Consume feeds the pipeline from the source topics until ctx ends. It then waits a few seconds at most for the
// events in flight, commits what is stored and leaves the group. Close the pipeline only after it has returned.
//
// It retries through every outage, which Status shows. It joins the group only while ready reports true,
// and leaves when that has been false for several seconds.
func (c *Client) Consume(ctx context.Context, pipeline *ingest.Pipeline, ready func() bool) error {
	var current *membership
	defer func() { current.leave() }()
	defer c.problems.forget("group")
	brokers := c.config.Brokers
	var lastReady time.Time
	for wait := time.Duration(0); periodic.Sleep(ctx, wait) == nil; wait = watchInterval {
		if ready() {
			lastReady = time.Now()
		}
		if time.Since(lastReady) > unreadyGrace {
			c.problems.report("readiness", errors.New("not consuming, because this tracker is not ready"))
			current.leave()
			current = nil
			c.problems.forget("group")
			continue
		}
		c.problems.report("readiness", nil)

		found, err := c.survey(ctx)
		if err != nil {
			continue
		}
		if current.covers(found) {
			c.removeFormerMember(ctx)
			continue
		}
		current.leave()
		c.removeFormerMember(ctx)
		if current, err = c.join(ctx, pipeline, found, brokers); err != nil {
			return err
		}
		// kafka-go asks only the first broker that takes a connection for the coordinator, even if it never answers.
		brokers = slices.Concat(brokers[1:], brokers[:1])
	}
	return nil
}

// survey describes the source topics, reports what is wrong with them, and refreshes the lag.
func (c *Client) survey(ctx context.Context) (wire.Cluster, error) {
	found, err := c.wire.Describe(ctx, c.config.Topics...)
	if ctx.Err() != nil {
		return found, ctx.Err()
	}
	c.problems.report("brokers", err)
	if err != nil {
		return found, err
	}
	for _, topic := range c.config.Topics {
		c.problems.report("topic "+topic, found.Unusable[topic])
	}
	c.history.recordLogs(found)
	if current := c.current.Load(); current != nil {
		c.refreshEnds(ctx, found, current.partitions)
	}
	return found, nil
}

// refreshEnds keeps the lag up to date even while a stalled store has stopped the fetches.
func (c *Client) refreshEnds(ctx context.Context, found wire.Cluster, all []*ownedPartition) {
	byLeader := map[int32][]*ownedPartition{}
	for _, owned := range all {
		if leader, exists := found.Leaders[owned.Partition]; exists {
			byLeader[leader.Broker] = append(byLeader[leader.Broker], owned)
		}
	}
	var requests sync.WaitGroup
	for _, led := range byLeader {
		requests.Go(func() {
			partitions := make([]wire.Partition, len(led))
			for i, owned := range led {
				partitions[i] = owned.Partition
			}
			ends, _ := c.wire.Offsets(ctx, kafkago.LastOffset, wire.NoEpoch, partitions...) // the partition's own loop reports errors
			for _, owned := range led {
				owned.sawEnd(ends[owned.Partition])
			}
		})
	}
	requests.Wait()
}

// membership is one period in the group, during which the topics keep the same partitions. It is nil outside the group.
type membership struct {
	cluster wire.Cluster
	end     context.CancelFunc
	ended   chan struct{}
	failed  atomic.Bool
}

// covers reports whether m is still running, and the same partitions exist as when it began.
func (m *membership) covers(found wire.Cluster) bool {
	return m != nil && !m.failed.Load() && maps.EqualFunc(m.cluster.Leaders, found.Leaders, func(_, _ wire.Leader) bool { return true })
}

func (m *membership) leave() {
	if m != nil {
		m.end()
		<-m.ended
	}
}

// removeFormerMember repeats a request to leave that was lost in an outage. Otherwise the next join waits for the old
// member's session to expire. Consume also calls it during the join, since a new coordinator refuses requests at first.
func (c *Client) removeFormerMember(ctx context.Context) {
	id := c.formerMember.Load()
	if id == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	response, err := c.api.LeaveGroup(ctx, &kafkago.LeaveGroupRequest{GroupID: c.config.Group, Members: []kafkago.LeaveGroupRequestMember{{ID: *id}}})
	if err == nil && response.Error == nil {
		c.formerMember.CompareAndSwap(id, nil)
	}
}

// join subscribes only to the topics that exist, since a missing one would empty the whole group's assignment.
// kafka-go's own watch for new partitions stays off: it spins on a deleted topic, and may create it again.
func (c *Client) join(ctx context.Context, pipeline *ingest.Pipeline, found wire.Cluster, brokers []string) (*membership, error) {
	ids := map[string]wire.TopicID{}
	for p := range found.Leaders {
		ids[p.Topic] = p.TopicID
	}
	if len(ids) == 0 {
		c.problems.forget("group")
		return nil, nil
	}
	group, err := kafkago.NewConsumerGroup(kafkago.ConsumerGroupConfig{
		ID:                c.config.Group,
		Brokers:           brokers,
		Dialer:            c.dialer,
		Topics:            slices.Sorted(maps.Keys(ids)),
		GroupBalancers:    []kafkago.GroupBalancer{balancer{known: found}},
		HeartbeatInterval: heartbeatInterval,
		SessionTimeout:    sessionTimeout,
		RebalanceTimeout:  rebalanceTimeout,
		Timeout:           wire.RequestTimeout,
	})
	if err != nil {
		return nil, fmt.Errorf("joining group %s: %w", c.config.Group, err)
	}
	ctx, end := context.WithCancel(ctx)
	m := &membership{cluster: found, end: end, ended: make(chan struct{})}
	go func() {
		defer close(m.ended)
		if err := c.followGenerations(ctx, group, pipeline, ids); err != nil {
			c.problems.report("group", fmt.Errorf("cannot join group %s: %w", c.config.Group, err))
			m.failed.Store(true)
		}
		// Closing waits for any join in progress. If that takes long, the session's timeout frees the partitions.
		closing, closed := context.WithCancel(context.Background())
		go func() {
			defer closed()
			_ = group.Close()
		}()
		_ = periodic.Sleep(closing, leaveTimeout)
	}()
	return m, nil
}

// followGenerations works until ctx ends, or a join fails.
func (c *Client) followGenerations(ctx context.Context, group *kafkago.ConsumerGroup, pipeline *ingest.Pipeline, ids map[string]wire.TopicID) error {
	var memberID string
	defer func() {
		if memberID != "" {
			c.formerMember.Store(new(memberID))
		}
	}()
	for {
		assigned, err := group.Next(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, kafkago.RebalanceInProgress):
		case err != nil:
			return err
		default:
			c.problems.report("group", nil)
			c.formerMember.Store(nil) // the group has rebalanced without it
			memberID = assigned.MemberID
			ended := make(chan struct{})
			// The group rejoins only after this function has returned, which leaves time to drain and commit.
			assigned.Start(func(untilRebalance context.Context) {
				defer close(ended)
				owning, stop := context.WithCancel(ctx)
				defer stop()
				defer context.AfterFunc(untilRebalance, stop)()
				newGeneration(c, pipeline, assigned, ids).run(owning)
			})
			<-ended
		}
	}
}

// balancer assigns partitions round-robin. It includes those that the coordinator has not heard of yet, which
// nobody would otherwise read until the next rebalance.
type balancer struct {
	kafkago.RoundRobinGroupBalancer
	known wire.Cluster
}

func (b balancer) AssignGroups(members []kafkago.GroupMember, partitions []kafkago.Partition) kafkago.GroupMemberAssignments {
	counts := map[string]int{}
	for _, p := range partitions {
		counts[p.Topic] = max(counts[p.Topic], p.ID+1)
	}
	for p := range b.known.Leaders {
		counts[p.Topic] = max(counts[p.Topic], int(p.Index)+1)
	}
	var all []kafkago.Partition
	for topic, count := range counts {
		for index := range count {
			all = append(all, kafkago.Partition{Topic: topic, ID: index})
		}
	}
	return b.RoundRobinGroupBalancer.AssignGroups(members, all)
}
