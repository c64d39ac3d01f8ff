package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Request versions. The plain ones work from Kafka 2.1 on, those with topic ids from 3.1.
const (
	metadataPlain, metadataWithIDs = 7, 10
	fetchPlain, fetchWithIDs       = 10, 13
	listOffsetsVersion             = 4
)

// topicID is new each time that a topic is created. It is zero on a broker that has none.
type topicID [16]byte

// partition names one log.
type partition struct {
	topic   string
	topicID topicID
	index   int32
}

func (p partition) String() string { return fmt.Sprintf("partition %d of %s", p.index, p.topic) }

// cluster is what a broker says about some topics.
type cluster struct {
	brokers int
	leaders map[partition]leader
	// liveReplicas leaves out the brokers that the cluster has given up for dead.
	liveReplicas map[partition][]int32
	// unusable holds the reason for each topic that has no entry in leaders.
	unusable map[string]error
}

var errNoTopic = errors.New("does not exist: run `migrator init` to create it, or correct its name in the config")

// topicError says why a topic has no partitions.
func topicError(topic string, cause error) error {
	if cause == nil || errors.Is(cause, kafkago.UnknownTopicOrPartition) {
		return fmt.Errorf("topic %s %w", topic, errNoTopic)
	}
	return fmt.Errorf("topic %s: %w", topic, cause)
}

// ErrUnreachable is wrapped by the error of a request that no broker answered.
var ErrUnreachable = errors.New("cannot reach Kafka")

func (c *Client) unreachable(cause error) error {
	// A broker that wants a login, or TLS, just hangs up.
	if c.transport.SASL == nil && (errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF)) {
		cause = fmt.Errorf("%w (if the broker is up, it may need kafka.sasl or kafka.tls)", cause)
	}
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.api.Addr, cause)
}

// describe asks a broker, and never creates a topic.
func (c *Client) describe(ctx context.Context, topics ...string) (cluster, error) {
	return c.describeVia(ctx, nil, topics...)
}

func (c *Client) describeVia(ctx context.Context, via route, topics ...string) (cluster, error) {
	response, err := c.metadata(ctx, via, topics)
	if err != nil {
		return cluster{}, c.unreachable(err)
	}
	found := cluster{brokers: len(response.Brokers), leaders: map[partition]leader{}, liveReplicas: map[partition][]int32{}, unusable: map[string]error{}}
	alive := map[int32]bool{}
	for _, broker := range response.Brokers {
		alive[broker.NodeID] = true
	}
	for _, topic := range response.Topics {
		if len(topic.Partitions) == 0 {
			found.unusable[*topic.Topic] = topicError(*topic.Topic, brokerError(topic.ErrorCode))
		}
		for _, p := range topic.Partitions {
			name := partition{*topic.Topic, topic.TopicID, p.Partition}
			found.leaders[name] = leader{p.Leader, p.LeaderEpoch}
			found.liveReplicas[name] = slices.DeleteFunc(p.Replicas, func(id int32) bool { return !alive[id] })
		}
	}
	return found, nil
}

func (c *Client) metadata(ctx context.Context, via route, topics []string) (*kmsg.MetadataResponse, error) {
	versions, err := send[*kmsg.ApiVersionsResponse](ctx, c, &call{request: kmsg.NewPtrApiVersionsRequest(), route: via})
	if err != nil {
		return nil, err
	}
	request := &kmsg.MetadataRequest{Version: metadataPlain}
	if slices.ContainsFunc(versions.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
		return api.ApiKey == kmsg.Fetch.Int16() && api.MaxVersion >= fetchWithIDs
	}) {
		request.Version = metadataWithIDs
	}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return send[*kmsg.MetadataResponse](ctx, c, &call{request: request, route: via})
}

// offsets returns the first offset or the end (kafkago.FirstOffset or LastOffset) of partitions that share a leader.
// A broker that is in another leader epoch refuses.
func (c *Client) offsets(ctx context.Context, which int64, epoch int32, partitions ...partition) (map[partition]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.Version = listOffsetsVersion
	ids, indexes := map[string]topicID{}, map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, p := range partitions {
		ids[p.topic] = p.topicID
		indexes[p.topic] = append(indexes[p.topic], kmsg.ListOffsetsRequestTopicPartition{Partition: p.index, CurrentLeaderEpoch: epoch, Timestamp: which})
	}
	for topic, wanted := range indexes {
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: wanted})
	}
	response, err := send[*kmsg.ListOffsetsResponse](ctx, c, &call{request: request, route: toLeader(partitions[0])})
	if err != nil {
		return nil, err
	}
	offsets := map[partition]int64{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				err = brokerError(p.ErrorCode)
				continue
			}
			offsets[partition{topic.Topic, ids[topic.Topic], p.Partition}] = p.Offset
		}
	}
	return offsets, err
}

// span is the offsets that a partition holds: from first up to, but not including, end.
type span struct{ first, end int64 }

func (c *Client) span(ctx context.Context, p partition) (span, error) {
	return c.spanInEpoch(ctx, p, noEpoch)
}

func (c *Client) spanInEpoch(ctx context.Context, p partition, epoch int32) (span, error) {
	first, err := c.offsets(ctx, kafkago.FirstOffset, epoch, p)
	if err != nil {
		return span{}, err
	}
	end, err := c.offsets(ctx, kafkago.LastOffset, epoch, p)
	return span{first[p], end[p]}, err
}
