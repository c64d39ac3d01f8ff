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

	"github.com/crossfade/crossfade/internal/intake/ingest"
)

const (
	watchInterval = 500 * time.Millisecond
	// unreadyGrace spares the group a rebalance when a lease is lost for only a moment.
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
// It outlasts every outage and shows it in Status. It joins the group only while ready reports true,
// and leaves when that has been false for several seconds.
func (c *Client) Consume(ctx context.Context, pipeline *ingest.Pipeline, ready func() bool) error {
	var current *membership
	defer func() { current.leave() }()
	defer c.board.forget("group")
	brokers := c.config.Brokers
	var lastReady time.Time
	for ; ctx.Err() == nil; pause(ctx, watchInterval) {
		if ready() {
			lastReady = time.Now()
		}
		if time.Since(lastReady) > unreadyGrace {
			c.board.report("readiness", errors.New("not consuming, because this tracker is not ready"))
			current.leave()
			current = nil
			c.board.forget("group")
			continue
		}
		c.board.report("readiness", nil)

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
func (c *Client) survey(ctx context.Context) (cluster, error) {
	found, err := c.describe(ctx, c.config.Topics...)
	if ctx.Err() != nil {
		return found, ctx.Err()
	}
	if c.board.report("brokers", err); err != nil {
		return found, err
	}
	for _, topic := range c.config.Topics {
		c.board.report("topic "+topic, found.unusable[topic])
	}
	c.history.notice(found)
	claims, _ := c.board.owned()
	c.refreshEnds(ctx, found, claims)
	return found, nil
}

// refreshEnds keeps the lag true while a stalled store has stopped the fetches.
func (c *Client) refreshEnds(ctx context.Context, found cluster, claims []*claim) {
	byLeader := map[int32][]*claim{}
	for _, claim := range claims {
		if leader, exists := found.leaders[claim.partition]; exists {
			byLeader[leader.broker] = append(byLeader[leader.broker], claim)
		}
	}
	var requests sync.WaitGroup
	for _, led := range byLeader {
		requests.Go(func() {
			partitions := make([]partition, len(led))
			for i, claim := range led {
				partitions[i] = claim.partition
			}
			ends, _ := c.offsets(ctx, kafkago.LastOffset, noEpoch, partitions...) // the partition's own loop reports errors
			for _, claim := range led {
				claim.sawEnd(ends[claim.partition])
			}
		})
	}
	requests.Wait()
}

// membership is a stay in the group, for one set of partitions. A nil one stands for being outside the group.
type membership struct {
	cluster cluster
	end     context.CancelFunc
	ended   chan struct{}
	failed  atomic.Bool
}

// covers reports whether m goes on, and the same partitions exist as when it began.
func (m *membership) covers(found cluster) bool {
	return m != nil && !m.failed.Load() && maps.EqualFunc(m.cluster.leaders, found.leaders, func(_, _ leader) bool { return true })
}

func (m *membership) leave() {
	if m != nil {
		m.end()
		<-m.ended
	}
}

// removeFormerMember makes up for a leave that an outage swallowed, since a join waits for that member's session
// to expire. Consume repeats it during the join: a new coordinator refuses requests while it loads the group.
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

// join subscribes to the topics that exist, since a missing one would void the whole group's assignment.
// kafka-go's own watch for new partitions stays off: it spins on a deleted topic, and may create it again.
func (c *Client) join(ctx context.Context, pipeline *ingest.Pipeline, found cluster, brokers []string) (*membership, error) {
	ids := map[string]topicID{}
	for p := range found.leaders {
		ids[p.topic] = p.topicID
	}
	if len(ids) == 0 {
		c.board.forget("group")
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
		Timeout:           requestTimeout,
	})
	if err != nil {
		return nil, fmt.Errorf("joining group %s: %w", c.config.Group, err)
	}
	ctx, end := context.WithCancel(ctx)
	m := &membership{cluster: found, end: end, ended: make(chan struct{})}
	go func() {
		defer close(m.ended)
		if err := c.followGenerations(ctx, group, pipeline, ids); err != nil {
			c.board.report("group", fmt.Errorf("cannot join group %s: %w", c.config.Group, err))
			m.failed.Store(true)
		}
		// Closing waits for any join in progress. If that takes long, the session's timeout frees the partitions.
		closing, closed := context.WithCancel(context.Background())
		go func() { _ = group.Close(); closed() }()
		pause(closing, leaveTimeout)
	}()
	return m, nil
}

// followGenerations works until ctx ends, or a join fails.
func (c *Client) followGenerations(ctx context.Context, group *kafkago.ConsumerGroup, pipeline *ingest.Pipeline, ids map[string]topicID) error {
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
			c.board.report("group", nil)
			c.formerMember.Store(nil) // the group has gone on without it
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

// balancer deals out partitions in turn. It adds those that the coordinator has not heard of yet, which
// nobody would read until the next rebalance.
type balancer struct {
	kafkago.RoundRobinGroupBalancer
	known cluster
}

func (b balancer) AssignGroups(members []kafkago.GroupMember, partitions []kafkago.Partition) kafkago.GroupMemberAssignments {
	counts := map[string]int{}
	for _, p := range partitions {
		counts[p.Topic] = max(counts[p.Topic], p.ID+1)
	}
	for p := range b.known.leaders {
		counts[p.topic] = max(counts[p.topic], int(p.index)+1)
	}
	var all []kafkago.Partition
	for topic, count := range counts {
		for index := range count {
			all = append(all, kafkago.Partition{Topic: topic, ID: index})
		}
	}
	return b.RoundRobinGroupBalancer.AssignGroups(members, all)
}

// pause waits for the duration, or until ctx ends.
func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
