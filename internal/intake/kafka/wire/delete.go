package wire

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const deleteRecordsVersion = 1

// DeleteBefore deletes a partition's records before an offset, and returns once every live replica has.
func (c Client) DeleteBefore(ctx context.Context, p Partition, offset int64) error {
	request := &kmsg.DeleteRecordsRequest{Version: deleteRecordsVersion, TimeoutMillis: int32(RequestTimeout.Milliseconds() * 4 / 5)}
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.Index, Offset: offset}}}}
	response, err := Send[*kmsg.DeleteRecordsResponse](ctx, c, &Call{Request: request, Route: ToLeader(p)})
	if err != nil {
		return err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return errors.New("the broker's answer leaves out the partition")
	}
	return BrokerError(response.Topics[0].Partitions[0].ErrorCode)
}

// LacksDelete reports whether the brokers say that this account may not delete a topic's records. Those before 2.3 do not say.
func (c Client) LacksDelete(ctx context.Context, topic string) bool {
	const metadataWithRights = 8
	request := &kmsg.MetadataRequest{Version: metadataWithRights, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}, IncludeTopicAuthorizedOperations: true}
	response, err := Send[*kmsg.MetadataResponse](ctx, c, &Call{Request: request})
	if err != nil || len(response.Topics) == 0 || response.Topics[0].ErrorCode != 0 {
		return false
	}
	rights := response.Topics[0].AuthorizedOperations
	return rights >= 0 && rights&(1<<kmsg.ACLOperationDelete) == 0
}
