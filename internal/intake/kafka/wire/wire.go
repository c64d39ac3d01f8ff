// Package wire fetches and unpacks Kafka records by hand. It sends kmsg requests over kafka-go's connections.
//
// It exists because kafka-go's own ways to fetch can lose events or exhaust memory:
//   - Reader and Conn deliver aborted transactions, check no checksums, and fail on the empty batches that compaction
//     leaves. Reader also skips offsets that retention has deleted, without an error.
//   - Client.Fetch unpacks a whole response at once, and takes 64 KiB or more for each batch, however small.
//   - None of them knows topic ids, which are the only way to tell a recreated topic from the old one.
//
// Group membership, commits and producing are left to kafka-go.
package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// ClientID names Crossfade in the brokers' logs and quotas.
	ClientID = "crossfade"
	// RequestTimeout is how long a broker has to begin its answer.
	RequestTimeout = 5 * time.Second
)

// Client sends this package's requests.
type Client struct {
	API *kafkago.Client
	// HasLogin says whether the connections use SASL.
	HasLogin bool
}

// Call is a kmsg request in the form that kafka-go's transport can send.
type Call struct {
	Request kmsg.Request
	// Route picks the broker. If it is nil, any broker will do.
	Route Route
	// Admit, if set, may leave the response in the socket until there is memory for it.
	Admit func(bytes int64) error
}

// Reply is the answer to a Call.
type Reply struct{ kmsg.Response }

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID(ClientID))

// Send returns the response to a call, which must be of type R.
func Send[R kmsg.Response](ctx context.Context, c Client, request *Call) (response R, err error) {
	message, err := c.API.Transport.RoundTrip(ctx, c.API.Addr, request)
	if err != nil {
		return response, err
	}
	return message.(Reply).Response.(R), nil
}

// ApiKey implements protocol.Message.
func (r Reply) ApiKey() protocol.ApiKey { return protocol.ApiKey(r.Key()) }

// ApiKey implements protocol.Message.
func (c *Call) ApiKey() protocol.ApiKey { return protocol.ApiKey(c.Request.Key()) }

// Required tells the transport to use RawExchange.
func (*Call) Required(map[protocol.ApiKey]int16) bool { return true }

// Broker tells the transport where to send the call.
func (c *Call) Broker(cluster protocol.Cluster) (protocol.Broker, error) {
	if c.Route == nil {
		return protocol.Broker{ID: -1}, nil
	}
	return c.Route(cluster)
}

// RawExchange sends the request and reads its answer. The transport gives it the connection to itself, and closes
// that after an error.
func (c *Call) RawExchange(rw io.ReadWriter) (protocol.Message, error) {
	conn := rw.(net.Conn)
	defer func() { _ = conn.SetDeadline(time.Time{}) }()
	_ = conn.SetDeadline(time.Now().Add(RequestTimeout)) // if this fails, so does the write
	if _, err := conn.Write(formatter.AppendRequest(nil, c.Request, 0)); err != nil {
		return nil, err
	}
	var head [8]byte // the size, and the correlation id that it includes
	if _, err := io.ReadFull(conn, head[:]); err != nil {
		return nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(head[:]))) - 4
	if size < 1 || binary.BigEndian.Uint32(head[4:]) != 0 {
		return nil, errors.New("the broker's answer does not match the request")
	}
	if c.Admit != nil {
		if err := c.Admit(int64(size)); err != nil {
			return nil, err
		}
	}
	_ = conn.SetDeadline(time.Now().Add(TransferTimeout(size)))
	body := make([]byte, size)
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, err
	}
	response := c.Request.ResponseKind()
	if response.IsFlexible() {
		if body[0] != 0 {
			return nil, errors.New("the broker's answer has header fields that this release does not know")
		}
		body = body[1:]
	}
	if err := response.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("reading the broker's answer: %w", err)
	}
	return Reply{response}, nil
}

// TransferTimeout allows for a link as slow as 256 KiB a second.
func TransferTimeout(bytes int) time.Duration {
	return RequestTimeout + time.Duration(bytes>>18)*time.Second
}

// BrokerError turns a response's error code into an error, or nil.
func BrokerError(code int16) error {
	if code == 0 {
		return nil
	}
	return kafkago.Error(code)
}

// Route picks the broker for a call.
type Route func(protocol.Cluster) (protocol.Broker, error)

var errNoLeader = errors.New("no broker is known to lead it")

// ToLeader routes a call to the leader of a partition.
func ToLeader(p Partition) Route {
	return func(known protocol.Cluster) (protocol.Broker, error) {
		led, exists := known.Topics[p.Topic].Partitions[p.Index]
		broker, alive := known.Brokers[led.Leader]
		if !exists || !alive {
			return broker, errNoLeader
		}
		return broker, nil
	}
}

func toBroker(id int32) Route {
	return func(known protocol.Cluster) (protocol.Broker, error) {
		broker, alive := known.Brokers[id]
		if !alive {
			return broker, errors.New("its address is not known")
		}
		return broker, nil
	}
}
