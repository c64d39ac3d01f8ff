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

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/intake/ingest"
)

const (
	commitInterval = 250 * time.Millisecond
	// fetchedBytes bounds the responses in memory, however many partitions there are.
	fetchedBytes  = 16 << 20
	minFetchBytes = 64 << 10
	sorterCount   = 4
)

// generation works on the partitions that this member owns between two rebalances.
type generation struct {
	*Client
	pipeline   *ingest.Pipeline
	member     *kafkago.Generation
	claims     []*claim
	fetchBytes int32
	room       *semaphore.Weighted // of fetchedBytes
	sorters    chan *sorter        // the idle ones
	committed  map[partition]position
}

func newGeneration(c *Client, pipeline *ingest.Pipeline, member *kafkago.Generation, ids map[string]topicID) *generation {
	g := &generation{
		Client: c, pipeline: pipeline, member: member,
		room:      semaphore.NewWeighted(fetchedBytes),
		sorters:   make(chan *sorter, sorterCount),
		committed: map[partition]position{},
	}
	for topic, assignments := range member.Assignments {
		for _, assignment := range assignments {
			g.claims = append(g.claims, &claim{partition: partition{topic, ids[topic], int32(assignment.ID)}, done: nowhere})
		}
	}
	g.fetchBytes = int32(min(maxFetchBytes, max(minFetchBytes, fetchedBytes/max(1, len(g.claims)))))
	for range cap(g.sorters) {
		g.sorters <- &sorter{unpacker: unpacker{capped: true}, decoder: newDecoder(c.fields)}
	}
	return g
}

// run consumes until owning ends, and then drains and commits.
func (g *generation) run(owning context.Context) {
	defer g.board.forget("offsets")
	if !g.retry(owning, "offsets", func() error { return g.loadOffsets(owning) }) {
		return
	}
	g.log.Info("joined the consumer group", "group", g.config.Group, "partitions", len(g.claims))
	g.board.own(g.claims, true)
	defer g.board.own(nil, false)

	draining, giveUp := context.WithCancel(context.WithoutCancel(owning))
	defer giveUp()
	context.AfterFunc(owning, func() { pause(draining, drainTimeout); giveUp() })
	var readers sync.WaitGroup
	for _, claim := range g.claims {
		readers.Go(func() { g.consume(owning, draining, claim) })
	}
	for ; owning.Err() == nil; pause(owning, commitInterval) {
		// Not cut short by owning: an abandoned commit could land after the last one, and move the offsets back.
		g.board.report("offsets", g.commit(draining))
	}
	readers.Wait()

	g.history.remember(g.claims)
	if err := g.commit(context.WithoutCancel(owning)); err != nil {
		g.log.Warn("the last commit failed, so some events will be delivered again", "error", err)
	}
}

// retry repeats step until it succeeds, showing its error meanwhile. It returns false if ctx ends first.
func (g *generation) retry(ctx context.Context, subject string, step func() error) bool {
	for pauses := retry.Outage.Pauses(); ctx.Err() == nil; pause(ctx, pauses.NextBackOff()) {
		err := step()
		if ctx.Err() != nil {
			break
		}
		if g.board.report(subject, err); err == nil {
			return true
		}
	}
	return false
}

// loadOffsets asks for the commits again, since the group's own answer leaves out their metadata.
func (g *generation) loadOffsets(ctx context.Context) error {
	if len(g.claims) == 0 {
		return nil
	}
	request := &kafkago.OffsetFetchRequest{GroupID: g.config.Group, Topics: map[string][]int{}}
	for _, claim := range g.claims {
		request.Topics[claim.topic] = append(request.Topics[claim.topic], int(claim.index))
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := g.api.OffsetFetch(ctx, request)
	if err != nil {
		return fmt.Errorf("reading the committed offsets: %w", err)
	}
	err = response.Error
	commits := map[slot]kafkago.OffsetFetchPartition{}
	for topic, partitions := range response.Topics {
		for _, commit := range partitions {
			commits[slot{topic, int32(commit.Partition)}], err = commit, cmp.Or(err, commit.Error)
		}
	}
	if err == nil && len(commits) != len(g.claims) {
		err = errors.New("the answer leaves out partitions")
	}
	if err != nil {
		return fmt.Errorf("reading the committed offsets: %w", err)
	}
	for _, claim := range g.claims {
		claim.advance(g.history.resume(claim.partition, commits[claim.slot()]))
	}
	return nil
}

// commit sends the positions that have moved. It carries the generation, so a member that has lost a partition
// cannot move its offset.
func (g *generation) commit(ctx context.Context) error {
	moved := map[partition]position{}
	byTopic := map[string][]offsetcommit.RequestPartition{}
	for _, claim := range g.claims {
		if done := claim.progress(); done != nowhere && !done.newer() && done != g.committed[claim.partition] {
			moved[claim.partition] = done
			byTopic[claim.topic] = append(byTopic[claim.topic], offsetcommit.RequestPartition{
				PartitionIndex: claim.index, CommittedOffset: done.offset, CommittedMetadata: done.log, CommittedLeaderEpoch: noEpoch,
			})
		}
	}
	if len(moved) == 0 {
		return nil
	}
	// Not kafka-go's OffsetCommit, which claims leader epoch 0. A consumer that took over would see a truncated log in that.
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
			if err := brokerError(result.ErrorCode); err != nil {
				return fmt.Errorf("committing the offset of partition %d of %s: %w", result.PartitionIndex, topic.Name, err)
			}
		}
	}
	maps.Copy(g.committed, moved)
	return nil
}
