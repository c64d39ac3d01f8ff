//go:build linux

package drill

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"
)

// link is the state of the network to a server.
type link int

const (
	healthy link = iota
	slow         // each chunk is delayed, either way
	cut          // connections are closed, new ones too
	// halfOpen silences every connection that exists meanwhile, for good: neither side hears of the other again, as
	// after a firewall has lost its state. Only connections made afterwards work.
	halfOpen
)

const slowDelay = 300 * time.Millisecond

// proxy forwards TCP connections to one server.
type proxy struct {
	mu      sync.Mutex
	state   link
	tunnels map[*tunnel]bool // whether each has been silenced
}

type tunnel struct{ client, server net.Conn }

func (t *tunnel) close() {
	t.client.Close()
	t.server.Close()
}

func startProxy(t testing.TB, front, back string) *proxy {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", front)
	must(t, err)
	p := &proxy{tunnels: map[*tunnel]bool{}}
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
			go p.serve(t.Context(), client, back)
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

// impair needs p.mu.
func (p *proxy) impair(t *tunnel) {
	p.tunnels[t] = p.tunnels[t] || p.state == halfOpen
	if p.state == cut {
		t.close()
	}
}

func (p *proxy) serve(ctx context.Context, client net.Conn, back string) {
	server, err := new(net.Dialer).DialContext(ctx, "tcp", back)
	if err != nil {
		client.Close()
		return
	}
	t := &tunnel{client, server}
	p.mu.Lock()
	p.impair(t)
	p.mu.Unlock()

	var directions sync.WaitGroup
	directions.Go(func() { p.forward(t, client, server) })
	p.forward(t, server, client)
	directions.Wait()
	t.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.tunnels, t)
}

func (p *proxy) forward(t *tunnel, from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		silenced, state := p.tunnels[t], p.state
		p.mu.Unlock()
		if !silenced {
			if state == slow {
				time.Sleep(slowDelay)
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
