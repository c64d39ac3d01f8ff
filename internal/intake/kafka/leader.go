package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go/protocol"
)

// noEpoch stands for a leader epoch that is not known. In a request, it lets whoever believes that it leads answer.
const noEpoch = -1

// leader is the broker that leads a partition. The epoch grows with each election.
type leader struct{ broker, epoch int32 }

// route picks the broker for a call.
type route func(protocol.Cluster) (protocol.Broker, error)

var errNoLeader = errors.New("no broker is known to lead it")

func toLeader(p partition) route {
	return func(known protocol.Cluster) (protocol.Broker, error) {
		led, exists := known.Topics[p.topic].Partitions[p.index]
		broker, alive := known.Brokers[led.Leader]
		if !exists || !alive {
			return broker, errNoLeader
		}
		return broker, nil
	}
}

func toBroker(id int32) route {
	return func(known protocol.Cluster) (protocol.Broker, error) {
		broker, alive := known.Brokers[id]
		if !alive {
			return broker, errors.New("its address is not known")
		}
		return broker, nil
	}
}

// confirmedSpan is span from a leader that is known to be the present one.
//
// A broker that has not heard of an election still answers as the leader, with a log that lacks the newest records.
// Its successor is one of the replicas, so each live replica must name the same leader and epoch.
func (c *Client) confirmedSpan(ctx context.Context, p partition) (span, error) {
	found, err := c.describe(ctx, p.topic)
	if err != nil {
		return span{}, err
	}
	named, exists := found.leaders[p]
	if !exists {
		return span{}, errNoLeader
	}
	for _, replica := range found.liveReplicas[p] {
		view, err := c.describeVia(ctx, toBroker(replica), p.topic)
		if err != nil {
			return span{}, fmt.Errorf("asking broker %d for the leader: %w", replica, err)
		}
		if other, exists := view.leaders[p]; !exists || other != named {
			return span{}, fmt.Errorf("broker %d does not agree that broker %d leads it in epoch %d", replica, named.broker, named.epoch)
		}
	}
	return c.spanInEpoch(ctx, p, named.epoch)
}
