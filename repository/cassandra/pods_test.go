package cassandra

import (
	"net"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
)

func TestAVisitGetsPastTheHostsOfALostPod(t *testing.T) {
	options := Options{Replication: map[string]int{"east": 1, "west": 1}}
	listeners := make([]net.Listener, 4) // which never accept
	for i := range listeners {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		listeners[i], options.Hosts = listener, append(options.Hosts, listener.Addr().String())
	}
	lost := options
	options.Hosts = append(options.Hosts, testenv.Cassandra(t)...)
	c, err := visit(t.Context(), options)
	if err != nil || len(c.nodes) == 0 {
		t.Fatalf("with one host up: %v", err)
	}
	c.close()
	if _, err := visit(t.Context(), lost); err == nil {
		t.Error("with none up, the visit succeeded")
	}
}
