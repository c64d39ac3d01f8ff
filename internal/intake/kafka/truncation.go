package kafka

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const offsetForEpochVersion = 2

// lastEpoch returns the leader epoch in which the last batch of a fetch was written, or noEpoch.
func lastEpoch(f *fetched) int32 {
	epoch := int32(noEpoch)
	for rest := f.RecordBatches; len(rest) > magicAt; {
		epoch = int32(binary.BigEndian.Uint32(rest[lengthEnd:]))
		size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
		rest = rest[min(size, len(rest)):]
	}
	return epoch
}

// wasTruncated reports whether records before offset, which were read in that leader epoch or an earlier one, have left
// the log. Its end does not show that once new records have taken their offsets.
func (c *Client) wasTruncated(ctx context.Context, p partition, offset int64, epoch int32) (bool, error) {
	if epoch < 0 {
		return false, nil
	}
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.Version = offsetForEpochVersion
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: p.topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
		{Partition: p.index, CurrentLeaderEpoch: noEpoch, LeaderEpoch: epoch},
	}}}
	response, err := send[*kmsg.OffsetForLeaderEpochResponse](ctx, c, &call{request: request, route: toLeader(p)})
	if err != nil {
		return false, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return false, errors.New("the broker's answer leaves out the partition")
	}
	// A leader that is out of date has not heard of the epoch, and answers -1.
	answer := response.Topics[0].Partitions[0]
	return answer.EndOffset >= 0 && answer.EndOffset < offset, brokerError(answer.ErrorCode)
}
