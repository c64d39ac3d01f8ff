//go:build linux

package drill

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

// link is the state of the network to a server.
type link int

const (
	healthy link = iota
	slow         // each chunk is delayed, either way
	narrow       // all such links together carry 1 MB a second, each way
	cut          // connections are closed, new ones too
	// halfOpen silences every connection that exists meanwhile, for good: neither side hears of the other again, as
	// after a firewall has lost its state. Only connections made afterwards work.
	halfOpen
)

const (
	slowDelay  = 300 * time.Millisecond
	chunkBytes = 32 << 10
)

// The bandwidth of the narrow links.
var toServers, toClients = rate.NewLimiter(1e6, chunkBytes), rate.NewLimiter(1e6, chunkBytes)

// proxy forwards TCP connections to one server.
type proxy struct {
	mu      sync.Mutex
	back    string
	state   link
	logs    link             // for the connections that read a binary log, while state is healthy
	tunnels map[*tunnel]bool // whether each has been silenced
}

type tunnel struct {
	client, server net.Conn
	readsLog       bool // guarded by the proxy's mu
}

func (t *tunnel) close() {
	t.client.Close()
	t.server.Close()
}

func startProxy(t testing.TB, front, back string) *proxy {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", front)
	must(t, err)
	p := &proxy{back: back, tunnels: map[*tunnel]bool{}}
	t.Cleanup(func() {
		listener.Close()
		p.set(cut)
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(t.Context(), client)
		}
	}()
	return p
}

func (p *proxy) set(state link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
	for t := range p.tunnels {
		p.impair(t)
	}
}

// setLogs cuts or silences just the connections that read a binary log.
func (p *proxy) setLogs(state link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.logs = state
	for t := range p.tunnels {
		p.impair(t)
	}
}

func (p *proxy) carriesLog() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t, silenced := range p.tunnels {
		if t.readsLog && !silenced {
			return true
		}
	}
	return false
}

// redirect closes all connections, and leads new ones to another server.
func (p *proxy) redirect(back string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.back = back
	for t := range p.tunnels {
		t.close()
	}
}

// asksForLog reports whether a client's chunk is MySQL's COM_BINLOG_DUMP or COM_BINLOG_DUMP_GTID.
func asksForLog(chunk []byte) bool {
	const header = 4 // a length of three bytes, and a sequence number of zero
	return len(chunk) > header && int(binary.LittleEndian.Uint32(chunk)) == len(chunk)-header && (chunk[header] == 0x12 || chunk[header] == 0x1e)
}

// impair needs p.mu.
func (p *proxy) impair(t *tunnel) {
	state := p.state
	if state == healthy && t.readsLog {
		state = p.logs
	}
	p.tunnels[t] = p.tunnels[t] || state == halfOpen
	if state == cut {
		t.close()
	}
}

func (p *proxy) serve(ctx context.Context, client net.Conn) {
	p.mu.Lock()
	back := p.back
	p.mu.Unlock()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", back)
	if err != nil {
		client.Close()
		return
	}
	t := &tunnel{client: client, server: server}
	p.mu.Lock()
	p.impair(t)
	p.mu.Unlock()

	var directions sync.WaitGroup
	directions.Go(func() { p.forward(t, client, server, toServers) })
	p.forward(t, server, client, toClients)
	directions.Wait()
	t.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.tunnels, t)
}

func (p *proxy) forward(t *tunnel, from, to net.Conn, bandwidth *rate.Limiter) {
	buffer := make([]byte, chunkBytes)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		if from == t.client && asksForLog(buffer[:n]) {
			t.readsLog = true
			p.impair(t)
		}
		silenced, state := p.tunnels[t], p.state
		p.mu.Unlock()
		if !silenced {
			if state == slow {
				time.Sleep(slowDelay)
			}
			if state == narrow {
				time.Sleep(bandwidth.ReserveN(time.Now(), n).Delay())
			}
			if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
				t.close()
			}
		}
		if err != nil {
			return
		}
	}
}
