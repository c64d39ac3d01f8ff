package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

const (
	commitInterval = 250 * time.Millisecond
	// fetchedBytes bounds the responses in memory, however many partitions there are.
	fetchedBytes    = 16 << 20
	minFetchBytes   = 64 << 10
	classifierCount = 4
)

// generation works on the partitions that this member owns between two rebalances.
type generation struct {
	*Client
	pipeline    *ingest.Pipeline
	member      *kafkago.Generation
	partitions  []*ownedPartition
	fetchBytes  int32
	memory      *semaphore.Weighted // of fetchedBytes
	classifiers chan *classifier    // the idle ones
	committed   map[wire.Partition]position
}

func newGeneration(c *Client, pipeline *ingest.Pipeline, member *kafkago.Generation, ids map[string]wire.TopicID) *generation {
	g := &generation{
		Client: c, pipeline: pipeline, member: member,
		memory:      semaphore.NewWeighted(fetchedBytes),
		classifiers: make(chan *classifier, classifierCount),
		committed:   map[wire.Partition]position{},
	}
	for topic, assignments := range member.Assignments {
		for _, assignment := range assignments {
			name := wire.TopicPartition{Topic: topic, Index: int32(assignment.ID)}
			g.partitions = append(g.partitions, &ownedPartition{Partition: wire.Partition{TopicPartition: name, TopicID: ids[topic]}, done: noPosition})
		}
	}
	g.fetchBytes = int32(min(wire.MaxFetchBytes, max(minFetchBytes, fetchedBytes/max(1, len(g.partitions)))))
	for range cap(g.classifiers) {
		g.classifiers <- &classifier{unpacker: wire.Unpacker{Capped: true}, decoder: newDecoder(c.fields)}
	}
	return g
}

// run consumes until owning ends, and then drains and commits.
func (g *generation) run(owning context.Context) {
	defer g.problems.forget("offsets")
	if !g.keepTrying(owning, "offsets", func() error { return g.loadOffsets(owning) }) {
		return
	}
	g.log.Info("joined the consumer group", "group", g.config.Group, "partitions", len(g.partitions))
	g.current.Store(g)
	defer g.current.Store(nil)

	draining, giveUp := context.WithCancel(context.WithoutCancel(owning))
	defer giveUp()
	context.AfterFunc(owning, func() {
		_ = periodic.Sleep(draining, drainTimeout)
		giveUp()
	})
	var readers sync.WaitGroup
	for _, owned := range g.partitions {
		readers.Go(func() { g.consume(owning, draining, owned) })
	}
	periodic.Run(owning, periodic.Task{Interval: commitInterval, Do: func(context.Context) error {
		// The end of owning must not cancel a commit: it could then arrive after the last one, and move the offsets back.
		g.problems.report("offsets", g.commit(draining))
		return nil
	}})
	readers.Wait()

	g.history.remember(g.partitions)
	if err := g.commit(context.WithoutCancel(owning)); err != nil {
		g.log.Warn("the last commit failed, so some events will be delivered again", "error", err)
	}
}

// keepTrying repeats step until it succeeds, and shows its error in Status meanwhile. It returns false if ctx has ended.
func (g *generation) keepTrying(ctx context.Context, subject string, step func() error) bool {
	_ = retry.Outage.Do(ctx, func() error { // it gives up only when ctx ends
		err := step()
		if ctx.Err() == nil {
			g.problems.report(subject, err)
		}
		return err
	})
	return ctx.Err() == nil
}

// loadOffsets reads the group's commits. The assignment has them too, but without their metadata.
func (g *generation) loadOffsets(ctx context.Context) error {
	if len(g.partitions) == 0 {
		return nil
	}
	request := &kafkago.OffsetFetchRequest{GroupID: g.config.Group, Topics: map[string][]int{}}
	for _, owned := range g.partitions {
		request.Topics[owned.Topic] = append(request.Topics[owned.Topic], int(owned.Index))
	}
	ctx, cancel := context.WithTimeout(ctx, wire.RequestTimeout)
	defer cancel()
	response, err := g.api.OffsetFetch(ctx, request)
	if err != nil {
		return fmt.Errorf("reading the committed offsets: %w", err)
	}
	err = response.Error
	commits := map[wire.TopicPartition]kafkago.OffsetFetchPartition{}
	for topic, partitions := range response.Topics {
		for _, commit := range partitions {
			commits[wire.TopicPartition{Topic: topic, Index: int32(commit.Partition)}] = commit
			err = cmp.Or(err, commit.Error)
		}
	}
	if err == nil && len(commits) != len(g.partitions) {
		err = errors.New("the answer leaves out partitions")
	}
	if err != nil {
		return fmt.Errorf("reading the committed offsets: %w", err)
	}
	for _, owned := range g.partitions {
		owned.advance(g.history.resume(owned.Partition, commits[owned.TopicPartition]))
	}
	return nil
}

// commit sends the positions that have moved. It carries the generation, so a member that has lost a partition
// cannot move its offset.
func (g *generation) commit(ctx context.Context) error {
	moved := map[wire.Partition]position{}
	byTopic := map[string][]offsetcommit.RequestPartition{}
	for _, owned := range g.partitions {
		if done := owned.progress(); done.isCommittable() && done != g.committed[owned.Partition] {
			moved[owned.Partition] = done
			byTopic[owned.Topic] = append(byTopic[owned.Topic], offsetcommit.RequestPartition{
				PartitionIndex: owned.Index, CommittedOffset: done.offset, CommittedMetadata: done.log, CommittedLeaderEpoch: wire.NoEpoch,
			})
		}
	}
	if len(moved) == 0 {
		return nil
	}
	// kafka-go's OffsetCommit always sends leader epoch 0, from which another consumer would conclude that the log was truncated.
	const brokersRetention = -1
	request := &offsetcommit.Request{GroupID: g.config.Group, GenerationID: g.member.ID, MemberID: g.member.MemberID, RetentionTimeMs: brokersRetention}
	for topic, partitions := range byTopic {
		request.Topics = append(request.Topics, offsetcommit.RequestTopic{Name: topic, Partitions: partitions})
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	response, err := g.api.Transport.RoundTrip(ctx, g.api.Addr, request)
	if err != nil {
		return fmt.Errorf("committing offsets: %w", err)
	}
	for _, topic := range response.(*offsetcommit.Response).Topics {
		for _, result := range topic.Partitions {
			if err := wire.BrokerError(result.ErrorCode); err != nil {
				return fmt.Errorf("committing the offset of partition %d of %s: %w", result.PartitionIndex, topic.Name, err)
			}
		}
	}
	maps.Copy(g.committed, moved)
	return nil
}
