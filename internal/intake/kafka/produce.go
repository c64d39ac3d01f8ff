package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

const (
	// maxBatchBytes is within Kafka's default limit, of 1 MiB and 12 bytes.
	maxBatchBytes    = 1_000_000
	messageOverhead  = 32 // at most, for lengths, offset and time
	parallelProduces = 8
)

var errTooLarge = errors.New("raise its max.message.bytes")

// message is a record to produce. A nil key or value is null.
type message struct {
	key, value []byte
	headers    []kafkago.Header
	time       time.Time // zero for the present
}

func (m *message) size() int {
	size := messageOverhead + len(m.key) + len(m.value)
	for _, header := range m.headers {
		size += messageOverhead + len(header.Key) + len(header.Value)
	}
	return size
}

// Write produces events to the first topic, keyed by user, and returns once every in-sync replica has them.
// It makes one attempt, at once. For retries, and to gather concurrent calls, put an ingest.Pipeline in front of it.
func (c *Client) Write(ctx context.Context, batch []events.Event) error {
	messages := make([]message, len(batch))
	var scratch []byte
	for i := range batch {
		user := len(batch[i].UserID)
		scratch = batch[i].AppendJSON(append(scratch[:0], batch[i].UserID...))
		both := slices.Clone(scratch)
		messages[i] = message{key: both[:user], value: both[user:]}
	}
	return c.produce(ctx, c.config.Topics[0], messages)
}

// produce spreads messages over a topic's partitions as Kafka's Java producer would.
func (c *Client) produce(ctx context.Context, topic string, messages []message) error {
	if len(messages) == 0 {
		return nil
	}
	indexes, err := c.partitionIndexes(ctx, topic)
	if err != nil {
		return err
	}
	shares := make([][]message, len(indexes))
	for _, m := range messages {
		index := kafkago.Murmur2Balancer{Consistent: true}.Balance(kafkago.Message{Key: m.key}, indexes...)
		shares[index] = append(shares[index], m)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelProduces)
	for index, share := range shares {
		if len(share) > 0 {
			group.Go(func() error { return c.produceTo(ctx, topic, index, share) })
		}
	}
	return group.Wait()
}

// partitionIndexes answers from the transport's cache.
func (c *Client) partitionIndexes(ctx context.Context, topic string) ([]int, error) {
	response, err := c.api.Metadata(ctx, &kafkago.MetadataRequest{Topics: []string{topic}})
	if err != nil {
		return nil, c.wire.Unreachable(err)
	}
	found := response.Topics[0]
	if len(found.Partitions) == 0 {
		return nil, wire.TopicError(topic, found.Error)
	}
	indexes := make([]int, len(found.Partitions))
	for i := range indexes {
		indexes[i] = i
	}
	return indexes, nil
}

// produceTo sends messages in order, halving them until each batch fits the topic.
func (c *Client) produceTo(ctx context.Context, topic string, index int, messages []message) error {
	size := 0
	for i := range messages {
		size += messages[i].size()
	}
	if size <= maxBatchBytes || len(messages) == 1 {
		switch err := c.produceBatch(ctx, topic, index, messages, size); {
		case err == nil:
			return nil
		case !errors.Is(err, kafkago.MessageSizeTooLarge):
			return fmt.Errorf("producing to partition %d of %s: %w", index, topic, err)
		case len(messages) == 1:
			return fmt.Errorf("topic %s refuses a record of about %d bytes: %w", topic, size, errTooLarge)
		}
	}
	half := len(messages) / 2
	if err := c.produceTo(ctx, topic, index, messages[:half]); err != nil {
		return err
	}
	return c.produceTo(ctx, topic, index, messages[half:])
}

func (c *Client) produceBatch(ctx context.Context, topic string, index int, messages []message, size int) error {
	records := make([]kafkago.Record, len(messages))
	for i, m := range messages {
		records[i] = kafkago.Record{Time: m.time, Key: kafkago.NewBytes(m.key), Value: kafkago.NewBytes(m.value), Headers: m.headers}
	}
	request := &kafkago.ProduceRequest{Topic: topic, Partition: index, RequiredAcks: kafkago.RequireAll, Records: kafkago.NewRecordReader(records...)}
	if size > maxBatchBytes { // such as a dead letter that fitted its own topic only because it was compressed
		request.Compression = kafkago.Zstd
	}
	ctx, cancel := context.WithTimeout(ctx, wire.TransferTimeout(min(size, 32*maxBatchBytes)))
	defer cancel()
	response, err := c.api.Produce(ctx, request)
	if err != nil {
		return err
	}
	return response.Error
}

const (
	batchOverhead = 61 // a record batch's header
	limitTTL      = 10 * time.Second
	limitTimeout  = 2 * time.Second
	// maxFieldBytes is more than a record takes beyond its event's attributes, even with every byte escaped.
	maxFieldBytes = 8 << 10
)

// sizeLimit caches the first topic's max.message.bytes.
type sizeLimit struct {
	refresh rate.Sometimes
	bytes   atomic.Int64 // 0 until a broker has told
}

// SizeCheck returns a test that refuses an event which is too large for Write. Such an event would fail every
// write that it shares, so keep it out of a pipeline. While the topic's limit is unknown, every event passes.
func (c *Client) SizeCheck(ctx context.Context) func(*events.Event) error {
	topic := c.config.Topics[0]
	c.limit.refresh.Do(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limitTimeout) // other callers share the answer
		defer cancel()
		if settings, err := c.askSettings(ctx, topic); err == nil { // an outage is Write's to report
			c.limit.bytes.Store(int64(messageLimit(settings)))
		}
	})
	limit := int(c.limit.bytes.Load())
	return func(e *events.Event) error {
		if limit == 0 || len(e.Attributes.JSON())+maxFieldBytes <= limit {
			return nil
		}
		if size := batchOverhead + messageOverhead + len(e.UserID) + len(e.AppendJSON(nil)); size > limit {
			return fmt.Errorf("the event takes %d bytes in Kafka, over the limit of %d: raise max.message.bytes of topic %s", size, limit, topic)
		}
		return nil
	}
}
