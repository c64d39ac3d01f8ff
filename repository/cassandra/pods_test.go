package cassandra

import (
	"net"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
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
	if err != nil || len(c.addresses) == 0 {
		t.Fatalf("with one host up: %v", err)
	}
	c.close()
	if _, err := visit(t.Context(), lost); err == nil {
		t.Error("with none up, the visit succeeded")
	}
}

func TestAPodTakesALongWrite(t *testing.T) {
	s, batch := sharedStore(t), clicks(3, shortWriteRows)
	must(t, s.Pod(s.options.LocalDC).Put(t.Context(), batch))
	last := batch.Entries[len(batch.Entries)-1]
	if slice, err := s.Read(t.Context(), last.Partition, driver.Only(last.Key)); err != nil || len(slice.Rows) != 1 {
		t.Errorf("the last entry reads as %+v (%v)", slice.Rows, err)
	}
}
