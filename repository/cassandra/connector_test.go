package cassandra

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/repotest"
)

// proxy stands between a store and the test server. It hangs up on callers until it is told to forward.
type proxy struct {
	net.Listener
	mu               sync.Mutex
	target           string
	clients, servers []net.Conn
}

func newProxy(t *testing.T) *proxy {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{Listener: listener}
	t.Cleanup(func() {
		listener.Close()
		p.cut()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.serve(t.Context(), client)
		}
	}()
	return p
}

func (p *proxy) serve(ctx context.Context, client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.target != "" {
		if server, err := new(net.Dialer).DialContext(ctx, "tcp", p.target); err == nil {
			p.clients, p.servers = append(p.clients, client), append(p.servers, server)
			go func() { _, _ = io.Copy(server, client) }()
			go func() { _, _ = io.Copy(client, server) }()
			return
		}
	}
	client.Close()
}

func (p *proxy) forward(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// silence leaves the open connections half open: their clients hear nothing more.
func (p *proxy) silence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, server := range p.servers {
		server.Close()
	}
}

func (p *proxy) cut() {
	p.forward("")
	p.silence()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range p.clients {
		client.Close()
	}
}

func TestOutages(t *testing.T) {
	options, p := sharedStore(t).options, newProxy(t)
	server := options.Hosts[0]
	if len(options.Hosts) > 1 {
		t.Skip("the driver would go round the proxy to the other nodes")
	}
	options.Hosts, options.Username, options.Password = []string{p.Addr().String()}, "crossfade", "hunter2"
	s, batch := open(t, options), repotest.Batch(repotest.Event(testenv.Name(), "e", 0, `{}`))
	put := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return s.Put(ctx, batch)
	}
	expectFailure := func() {
		t.Helper()
		err := s.Put(t.Context(), batch)
		if err == nil || !strings.Contains(err.Error(), options.Hosts[0]) || strings.Contains(err.Error(), options.Password) {
			t.Fatalf("with the server away: %v", err)
		}
	}

	expectFailure()
	p.forward(server)
	testenv.AwaitNoError(t, put)

	p.silence()
	if err := put(); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("on silent connections: %v", err)
	}
	testenv.AwaitNoError(t, put)

	p.cut()
	expectFailure()
	p.forward(server)
	testenv.AwaitNoError(t, put)
}

func TestHangUpSuggestsTLS(t *testing.T) {
	_, err := dial(t.Context(), Options{Hosts: []string{newProxy(t).Addr().String()}, Keyspace: "none"})
	if err == nil || !strings.Contains(err.Error(), "cassandra.tls") {
		t.Fatalf("got %v, want a hint at cassandra.tls", err)
	}
}
