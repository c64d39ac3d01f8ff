package tracker

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestTrackerThatFailsToStartLeavesKafkaAlone(t *testing.T) {
	listen := func() *net.TCPListener {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		testenv.Must(t, err)
		t.Cleanup(func() { listener.Close() })
		return listener
	}
	broker, dir := listen(), t.TempDir()
	path := filepath.Join(dir, "crossfade.yaml")
	testenv.Must(t, os.WriteFile(path, []byte("indexes: [{name: campaign}]\nrollups: [{name: clicks, index: campaign}]\n"), 0o600))
	cfg, err := config.Load(path)
	testenv.Must(t, err)
	cfg.Kafka = &config.Kafka{Brokers: []string{broker.Addr().String()}, Topics: []string{"events"}, Group: "g", DeadLetterTopic: "dead"}
	cfg.Alerts.Webhook = &config.Webhook{TLS: &config.TLS{CAFile: filepath.Join(dir, "missing.pem")}}
	stores, err := site.OpenStandIns(filepath.Join(dir, "old.db"), filepath.Join(dir, "new.db"))
	testenv.Must(t, err)
	defer stores.Close()
	s := site.New(cfg, stores, slog.New(slog.DiscardHandler))
	_, err = s.Init(t.Context())
	testenv.Must(t, err)
	_, err = s.Open(t.Context())
	testenv.Must(t, err)

	if err := Serve(t.Context(), s, Options{Listener: listen()}); err == nil || !strings.Contains(err.Error(), "alerts.webhook") {
		t.Fatalf("the start gave %v", err)
	}
	testenv.Must(t, broker.SetDeadline(time.Now().Add(200*time.Millisecond)))
	if conn, err := broker.Accept(); err == nil {
		conn.Close()
		t.Fatal("the consumer ran, although the tracker never started")
	}
}
