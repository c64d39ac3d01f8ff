package kafka

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

// dial opens a connection for the transport.
func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil || c.transport.SASL == nil {
		return conn, err
	}
	return &loginConn{Conn: conn}, nil
}

// loginConn bounds each step of a login. The transport lifts its deadline just before that, so a broker that fell
// silent then would hold it for ever.
type loginConn struct {
	net.Conn
	deadlines atomic.Int32 // how often one was set or lifted
}

func (c *loginConn) SetDeadline(t time.Time) error {
	c.deadlines.Add(1)
	return c.Conn.SetDeadline(t)
}

func (c *loginConn) Write(p []byte) (int, error) {
	const setAndLifted = 2
	if c.deadlines.Load() == setAndLifted {
		_ = c.Conn.SetDeadline(time.Now().Add(requestTimeout)) // it fails only where the write will too
	}
	return c.Conn.Write(p)
}
