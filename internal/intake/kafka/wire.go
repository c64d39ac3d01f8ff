package kafka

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

// call sends a kmsg request over one of the transport's connections.
//
// kafka-go's own messages fall short in two ways. They predate topic ids, which alone tell a recreated topic from
// the old one. And they unpack a whole fetch at once, taking 64 KiB or more for each batch however small it is.
type call struct {
	request kmsg.Request
	// route picks the broker. If it is nil, any broker will do.
	route route
	// admit, if set, may hold the response in the socket until there is room for its bytes.
	admit func(bytes int64) error
}

type reply struct{ kmsg.Response }

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID))

// send returns the response to a call, which must be of type R.
func send[R kmsg.Response](ctx context.Context, c *Client, request *call) (response R, err error) {
	message, err := c.api.Transport.RoundTrip(ctx, c.api.Addr, request)
	if err != nil {
		return response, err
	}
	return message.(reply).Response.(R), nil
}

func (r reply) ApiKey() protocol.ApiKey { return protocol.ApiKey(r.Key()) }

func (c *call) ApiKey() protocol.ApiKey { return protocol.ApiKey(c.request.Key()) }

// Required tells the transport to use RawExchange.
func (*call) Required(map[protocol.ApiKey]int16) bool { return true }

func (c *call) Broker(cluster protocol.Cluster) (protocol.Broker, error) {
	if c.route == nil {
		return protocol.Broker{ID: -1}, nil
	}
	return c.route(cluster)
}

// RawExchange has the connection to itself. The transport closes it after an error.
func (c *call) RawExchange(rw io.ReadWriter) (protocol.Message, error) {
	conn := rw.(net.Conn)
	defer func() { _ = conn.SetDeadline(time.Time{}) }()
	_ = conn.SetDeadline(time.Now().Add(requestTimeout)) // it fails only where the write will too
	if _, err := conn.Write(formatter.AppendRequest(nil, c.request, 0)); err != nil {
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
	if c.admit != nil {
		if err := c.admit(int64(size)); err != nil {
			return nil, err
		}
	}
	_ = conn.SetDeadline(time.Now().Add(transferTimeout(size)))
	body := make([]byte, size)
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, err
	}
	response := c.request.ResponseKind()
	if response.IsFlexible() {
		if body[0] != 0 {
			return nil, errors.New("the broker's answer has header fields that this release does not know")
		}
		body = body[1:]
	}
	if err := response.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("reading the broker's answer: %w", err)
	}
	return reply{response}, nil
}

// transferTimeout allows for a link as slow as 256 KiB a second.
func transferTimeout(bytes int) time.Duration {
	return requestTimeout + time.Duration(bytes>>18)*time.Second
}

// brokerError turns a response's error code into an error, or nil.
func brokerError(code int16) error {
	if code == 0 {
		return nil
	}
	return kafkago.Error(code)
}
