package wire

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

// TopicID is new each time that a topic is created. It is zero on a broker that has none.
type TopicID [16]byte

// TopicPartition names a partition, as a consumer group knows it.
type TopicPartition struct {
	Topic string
	Index int32
}

// Partition is one log. A topic that is deleted and created again has partitions of the same names, with another TopicID.
type Partition struct {
	TopicPartition
	TopicID TopicID
}

func (p TopicPartition) String() string { return fmt.Sprintf("partition %d of %s", p.Index, p.Topic) }

// Cluster is what a broker says about some topics.
type Cluster struct {
	Brokers int
	Leaders map[Partition]Leader
	// liveReplicas leaves out the brokers that the cluster counts as down.
	liveReplicas map[Partition][]int32
	// Unusable holds the reason for each topic that has no entry in Leaders.
	Unusable map[string]error
}

// ErrNoTopic is wrapped by the error for a topic that does not exist.
var ErrNoTopic = errors.New("does not exist: run `migrator init` to create it, or correct its name in the config")

// TopicError says why a topic has no partitions.
func TopicError(topic string, cause error) error {
	if cause == nil || errors.Is(cause, kafkago.UnknownTopicOrPartition) {
		return fmt.Errorf("topic %s %w", topic, ErrNoTopic)
	}
	return fmt.Errorf("topic %s: %w", topic, cause)
}

// ErrUnreachable is wrapped by the error of a request that no broker answered.
var ErrUnreachable = errors.New("cannot reach Kafka")

// Unreachable wraps the error of a request that no broker answered.
func (c Client) Unreachable(cause error) error {
	// A broker that wants a login, or TLS, just hangs up.
	if !c.HasLogin && (errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF)) {
		cause = fmt.Errorf("%w (if the broker is up, it may need kafka.sasl or kafka.tls)", cause)
	}
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.API.Addr, cause)
}

// Describe asks a broker about topics. It never creates one.
func (c Client) Describe(ctx context.Context, topics ...string) (Cluster, error) {
	return c.describeVia(ctx, nil, topics...)
}

func (c Client) describeVia(ctx context.Context, via Route, topics ...string) (Cluster, error) {
	response, err := c.metadata(ctx, via, topics)
	if err != nil {
		return Cluster{}, c.Unreachable(err)
	}
	found := Cluster{Brokers: len(response.Brokers), Leaders: map[Partition]Leader{}, liveReplicas: map[Partition][]int32{}, Unusable: map[string]error{}}
	alive := map[int32]bool{}
	for _, broker := range response.Brokers {
		alive[broker.NodeID] = true
	}
	for _, topic := range response.Topics {
		if len(topic.Partitions) == 0 {
			found.Unusable[*topic.Topic] = TopicError(*topic.Topic, BrokerError(topic.ErrorCode))
		}
		for _, p := range topic.Partitions {
			name := Partition{TopicPartition{*topic.Topic, p.Partition}, topic.TopicID}
			found.Leaders[name] = Leader{p.Leader, p.LeaderEpoch}
			found.liveReplicas[name] = slices.DeleteFunc(p.Replicas, func(id int32) bool { return !alive[id] })
		}
	}
	return found, nil
}

func (c Client) metadata(ctx context.Context, via Route, topics []string) (*kmsg.MetadataResponse, error) {
	versions, err := Send[*kmsg.ApiVersionsResponse](ctx, c, &Call{Request: kmsg.NewPtrApiVersionsRequest(), Route: via})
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
	return Send[*kmsg.MetadataResponse](ctx, c, &Call{Request: request, Route: via})
}

// Offsets returns the first offset or the end (kafkago.FirstOffset or LastOffset) of partitions that share a leader.
// A broker that is in another leader epoch refuses.
func (c Client) Offsets(ctx context.Context, which int64, epoch int32, partitions ...Partition) (map[Partition]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.Version = listOffsetsVersion
	ids := map[string]TopicID{}
	indexes := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, p := range partitions {
		ids[p.Topic] = p.TopicID
		indexes[p.Topic] = append(indexes[p.Topic], kmsg.ListOffsetsRequestTopicPartition{Partition: p.Index, CurrentLeaderEpoch: epoch, Timestamp: which})
	}
	for topic, wanted := range indexes {
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: wanted})
	}
	response, err := Send[*kmsg.ListOffsetsResponse](ctx, c, &Call{Request: request, Route: ToLeader(partitions[0])})
	if err != nil {
		return nil, err
	}
	offsets := map[Partition]int64{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				err = BrokerError(p.ErrorCode)
				continue
			}
			offsets[Partition{TopicPartition{topic.Topic, p.Partition}, ids[topic.Topic]}] = p.Offset
		}
	}
	return offsets, err
}

// Range is the offsets that a partition holds: from First up to, but not including, End.
type Range struct{ First, End int64 }

// Range returns the offsets that a partition holds, according to any broker that believes that it leads it.
func (c Client) Range(ctx context.Context, p Partition) (Range, error) {
	return c.rangeInEpoch(ctx, p, NoEpoch)
}

func (c Client) rangeInEpoch(ctx context.Context, p Partition, epoch int32) (Range, error) {
	first, err := c.Offsets(ctx, kafkago.FirstOffset, epoch, p)
	if err != nil {
		return Range{}, err
	}
	end, err := c.Offsets(ctx, kafkago.LastOffset, epoch, p)
	return Range{first[p], end[p]}, err
}

// NoEpoch stands for a leader epoch that is not known. In a request, it lets whoever believes that it leads answer.
const NoEpoch = -1

// Leader is the broker that leads a partition. The epoch grows with each election.
type Leader struct{ Broker, Epoch int32 }

// ConfirmedRange is Range, answered by a leader that is known to be the present one.
//
// A broker that has not heard of an election still answers as the leader, with a log that lacks the newest records.
// Its successor is one of the replicas, so each live replica must name the same leader and epoch.
func (c Client) ConfirmedRange(ctx context.Context, p Partition) (Range, error) {
	found, err := c.Describe(ctx, p.Topic)
	if err != nil {
		return Range{}, err
	}
	named, exists := found.Leaders[p]
	if !exists {
		return Range{}, errNoLeader
	}
	for _, replica := range found.liveReplicas[p] {
		view, err := c.describeVia(ctx, toBroker(replica), p.Topic)
		if err != nil {
			return Range{}, fmt.Errorf("asking broker %d for the leader: %w", replica, err)
		}
		if other, exists := view.Leaders[p]; !exists || other != named {
			return Range{}, fmt.Errorf("broker %d does not agree that broker %d leads it in epoch %d", replica, named.Broker, named.Epoch)
		}
	}
	return c.rangeInEpoch(ctx, p, named.Epoch)
}

const offsetForEpochVersion = 2

// WasTruncated reports whether the log has lost records before offset, which were read in the given leader epoch or
// an earlier one. The log's end does not show this once new records have taken their offsets.
func (c Client) WasTruncated(ctx context.Context, p Partition, offset int64, epoch int32) (bool, error) {
	if epoch < 0 {
		return false, nil
	}
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.Version = offsetForEpochVersion
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: p.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
		{Partition: p.Index, CurrentLeaderEpoch: NoEpoch, LeaderEpoch: epoch},
	}}}
	response, err := Send[*kmsg.OffsetForLeaderEpochResponse](ctx, c, &Call{Request: request, Route: ToLeader(p)})
	if err != nil {
		return false, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return false, errors.New("the broker's answer leaves out the partition")
	}
	// A leader that is out of date has not heard of the epoch, and answers -1.
	answer := response.Topics[0].Partitions[0]
	return answer.EndOffset >= 0 && answer.EndOffset < offset, BrokerError(answer.ErrorCode)
}
