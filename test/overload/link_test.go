//go:build linux

package overload

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/test/rig"
)

const packetBytes = 4 << 10

// link is a network whose connections take turns at one rate in each direction. It is unlimited at first.
type link struct {
	t        testing.TB
	up, down *rate.Limiter
	carried  atomic.Int64
}

func newLink(t testing.TB) *link {
	return &link{t: t, up: rate.NewLimiter(rate.Inf, packetBytes), down: rate.NewLimiter(rate.Inf, packetBytes)}
}

func (l *link) limit(bytesPerSecond rate.Limit) {
	for _, direction := range []*rate.Limiter{l.up, l.down} {
		direction.SetLimit(bytesPerSecond)
		direction.SetBurst(8 * packetBytes) // makes up for timers that fire late
	}
}

// toMySQL puts the servers behind the link, the control server included.
func (l *link) toMySQL(servers []rig.Server) {
	for i := range servers {
		dsn, err := mysql.ParseDSN(servers[i].DSN)
		must(l.t, err)
		dsn.Addr = l.to(dsn.Addr)
		servers[i].DSN = dsn.FormatDSN()
	}
}

// to returns an address that leads to the server over the link.
func (l *link) to(server string) string {
	ctx, cancel := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	must(l.t, err)
	l.t.Cleanup(func() {
		cancel()
		listener.Close()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(ctx, client, server)
		}
	}()
	return listener.Addr().String()
}

func (l *link) serve(ctx context.Context, client net.Conn, address string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(ctx)
	go func() {
		l.forward(ctx, l.up, client, server)
		hangUp()
	}()
	go func() {
		l.forward(ctx, l.down, server, client)
		hangUp()
	}()
	<-ctx.Done()
}

func (l *link) forward(ctx context.Context, direction *rate.Limiter, from, to net.Conn) {
	packet := make([]byte, packetBytes)
	for {
		n, err := from.Read(packet)
		if err != nil || direction.WaitN(ctx, n) != nil {
			return
		}
		l.carried.Add(int64(n))
		if _, err := to.Write(packet[:n]); err != nil {
			return
		}
	}
}
