//go:build linux

package rig

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/testenv"
)

// SharedKafka returns a section with new names on the shared brokers, and removes the topics after the test.
func SharedKafka(t testing.TB) Kafka {
	t.Helper()
	name := testenv.Name()
	config := Kafka{Brokers: testenv.Kafka(t), Topics: []string{name}, Group: name}
	client := config.connect(t)
	t.Cleanup(func() {
		_, _ = client.DeleteTopics(context.Background(), &kafka.DeleteTopicsRequest{Topics: []string{name, name + ".dead"}})
		_, _ = client.DeleteGroups(context.Background(), &kafka.DeleteGroupsRequest{GroupIDs: []string{name}})
	})
	return config
}

func (k Kafka) connect(t testing.TB) *kafka.Client {
	transport := &kafka.Transport{MetadataTTL: time.Second} // to follow a new leader soon
	t.Cleanup(transport.CloseIdleConnections)
	return &kafka.Client{Addr: kafka.TCP(k.Brokers...), Transport: transport, Timeout: testenv.Timeout}
}

// topic produces to Kafka as another program would, and acknowledges what the trackers' group has committed.
type topic struct {
	client      *kafka.Client
	name, group string
	partitions  []int
	ledger      *Ledger

	mu      sync.Mutex
	turn    int
	waiting []record
}

type record struct {
	Event
	partition int
	offset    int64
}

func openTopic(t testing.TB, config Kafka, ledger *Ledger) *topic {
	t.Helper()
	k := &topic{client: config.connect(t), name: config.Topics[0], group: config.Group, ledger: ledger}
	testenv.Await(t, "the topic's partitions", func() bool {
		metadata, err := k.client.Metadata(t.Context(), &kafka.MetadataRequest{Topics: config.Topics[:1]})
		must(t, err)
		for _, partition := range metadata.Topics[0].Partitions {
			k.partitions = append(k.partitions, partition.ID)
		}
		return len(k.partitions) > 0
	})
	return k
}

// send gives each batch to the next partition, so that every tracker writes for every user.
func (k *topic) send(ctx context.Context, batch []Event) error {
	k.mu.Lock()
	k.turn++
	partition := k.partitions[k.turn%len(k.partitions)]
	k.mu.Unlock()
	return k.sendTo(ctx, partition, batch)
}

func (k *topic) sendTo(ctx context.Context, partition int, batch []Event) error {
	values := make([][]byte, len(batch))
	for i, event := range batch {
		values[i] = JSONLines(event)
	}
	first, err := k.produce(ctx, partition, values...)
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for i, event := range batch {
		k.waiting = append(k.waiting, record{event, partition, first + int64(i)})
	}
	return nil
}

func (k *topic) produce(ctx context.Context, partition int, values ...[]byte) (first int64, err error) {
	records := make([]kafka.Record, len(values))
	for i, value := range values {
		records[i].Value = kafka.NewBytes(value)
	}
	response, err := k.client.Produce(ctx, &kafka.ProduceRequest{
		Topic: k.name, Partition: partition, RequiredAcks: kafka.RequireAll, Records: kafka.NewRecordReader(records...),
	})
	if err != nil {
		return 0, err
	}
	return response.BaseOffset, response.Error
}

func (k *topic) acknowledgeCommitted(ctx context.Context) {
	response, err := k.client.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: k.group, Topics: map[string][]int{k.name: k.partitions}})
	if err != nil || response.Error != nil {
		return // the next round asks again
	}
	committed := map[int]int64{}
	for _, partition := range response.Topics[k.name] {
		if partition.Error == nil {
			committed[partition.Partition] = partition.CommittedOffset
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.waiting = slices.DeleteFunc(k.waiting, func(r record) bool {
		if r.offset < committed[r.partition] {
			k.ledger.Acknowledge(r.Event)
			return true
		}
		return false
	})
}

// drained reports whether the group has committed all that was produced.
func (k *topic) drained() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.waiting) == 0
}

// SendToOnePartition produces events from the ledger, which one tracker then has to store. It returns when Kafka has them.
func (t *Traffic) SendToOnePartition(events ...Event) {
	t.site.T.Helper()
	const perBatch = 50
	for batch := range slices.Chunk(events, perBatch) {
		testenv.Await(t.site.T, "Kafka to take a batch", func() bool { return t.topic.sendTo(t.life, t.topic.partitions[0], batch) == nil })
	}
}

// Produce puts one record, with no key, on a site's topic. The ledger does not follow it.
func (t *Traffic) Produce(value []byte) (partition int, offset int64) {
	t.site.T.Helper()
	partition = t.topic.partitions[0]
	offset, err := t.topic.produce(t.life, partition, value)
	must(t.site.T, err)
	return partition, offset
}

// Rewind moves the group back to offset 0 of every partition. No tracker may be running.
func (t *Traffic) Rewind() {
	t.site.T.Helper()
	request := &kafka.OffsetCommitRequest{GroupID: t.topic.group, GenerationID: -1, Topics: map[string][]kafka.OffsetCommit{}}
	for _, partition := range t.topic.partitions {
		request.Topics[t.topic.name] = append(request.Topics[t.topic.name], kafka.OffsetCommit{Partition: partition})
	}
	testenv.AwaitNoError(t.site.T, func() error { // Kafka refuses while the group has a member
		response, err := t.topic.client.OffsetCommit(t.life, request)
		if err != nil {
			return err
		}
		for _, partition := range response.Topics[t.topic.name] {
			err = errors.Join(err, partition.Error)
		}
		return err
	})
}

// Drain waits until the group has read all that the topic has now, by sending one more event to each partition.
func (t *Traffic) Drain() {
	t.site.T.Helper()
	for _, partition := range t.topic.partitions {
		must(t.site.T, t.topic.sendTo(t.life, partition, []Event{t.site.Ledger.New("", time.Now())}))
	}
	t.Settle()
}
