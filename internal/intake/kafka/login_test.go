package kafka

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// clientOf returns the client of a broker that tells its versions, and then does only what is given.
func clientOf(t *testing.T, login *config.SASL, then func(net.Conn)) *Client {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				if version, id, _, _, err := protocol.ReadRequest(conn); err == nil {
					_ = protocol.WriteResponse(conn, version, id, &apiversions.Response{})
					then(conn)
				}
			}()
		}
	}()
	cfg := config.Kafka{Brokers: []string{listener.Addr().String()}, Topics: []string{"t"}, Group: "g", DeadLetterTopic: "d", SASL: login}
	client, err := New(cfg, events.Fields{}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// describeThrough returns the error of a request to such a broker.
func describeThrough(t *testing.T, login *config.SASL, then func(net.Conn)) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := clientOf(t, login, then).wire.Describe(ctx, "t")
	return err
}

func TestSilentLoginTimesOut(t *testing.T) {
	t.Parallel()
	login := &config.SASL{Mechanism: config.Plain, Username: "u", Password: "p"}
	err := describeThrough(t, login, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want the connection to time out", err)
	}
}

func TestSilentLoginForTheGroupTimesOut(t *testing.T) {
	t.Parallel()
	client := clientOf(t, &config.SASL{Mechanism: config.Plain, Username: "u", Password: "p"}, func(conn net.Conn) {
		_ = conn.SetDeadline(time.Now().Add(4 * wire.RequestTimeout)) // hangs up on a client that would wait for ever
		_, _ = io.Copy(io.Discard, conn)
	})
	if _, err := client.dialer.DialContext(t.Context(), "tcp", client.config.Brokers[0]); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want the connection to time out", err)
	}
}

func TestHangUpSuggestsLogin(t *testing.T) {
	t.Parallel()
	err := describeThrough(t, nil, func(conn net.Conn) { _, _, _, _, _ = protocol.ReadRequest(conn) })
	if err == nil || !strings.Contains(err.Error(), "kafka.sasl") {
		t.Fatalf("got %v, want a hint at kafka.sasl", err)
	}
}
