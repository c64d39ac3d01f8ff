//go:build linux

package console

import (
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/test/rig"
)

func TestWayBackWhileCassandraHangs(t *testing.T) {
	t.Parallel()
	browserPath(t)
	stores := rig.SharedStores(t)
	east, west := stores.MySQL.Servers[0].DSN, stores.MySQL.Servers[1].DSN
	db, err := sql.Open("mysql", east)
	must(t, err)
	defer db.Close()
	for _, statement := range []string{
		"CREATE TABLE clicks (id INT PRIMARY KEY, visitor VARCHAR(64), at DATETIME, KEY (visitor, at))",
		"INSERT INTO clicks VALUES (1, 'u-1', '2026-01-01'), (2, NULL, '2026-01-02')",
	} {
		_, err := db.ExecContext(t.Context(), statement)
		must(t, err)
	}
	settings := func(hosts ...string) string {
		return fmt.Sprintf(`
mysql:
  servers: [{name: east, dsn: %q}, {name: west, dsn: %q}]
  tables: [{name: clicks, user_id: visitor, time: at, type_value: click, servers: [east]}]
cassandra: {hosts: [%s], keyspace: %s}
`, east, west, strings.Join(hosts, ","), stores.Cassandra.Keyspace)
	}
	s := configured(t, settings(stores.Cassandra.Hosts...)).initialise().serve()
	s.move(phase.At(phase.DualWrite))

	// A job of which one server's part is done stays in sight.
	partial := s.Worker()
	partial.Only = func(span driver.Span) bool { return span.Server == "west" }
	if _, err := partial.Backfill(t.Context(), composite.New, false); !errors.Is(err, job.ErrPartial) {
		t.Fatalf("the backfill of one server gave %v", err)
	}
	b := open(t, s.url())
	b.sees("#jobs", "backfill", "no worker", "in all", "east 0 of", "west 1 of 1 range")
	b.fits("job")

	s.complete()
	b.sees("[data-gate=quarantine][data-state=shut]", "1 rows cannot be events")
	b.click(`a.tile[href$=quarantine]`)
	b.sees("#results", "east/clicks/2", "visitor", "migrator quarantine accept")
	b.fits("quarantine")
	_, err = reconcile.AcceptQuarantine(t.Context(), s.Control, "a test row")
	must(t, err)
	s.move(phase.At(phase.AllReads)) // the one rung that the fleet does not leave by itself while Cassandra hangs
	s.stop()

	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0") // it never answers
	must(t, err)
	defer silent.Close()
	cut := configured(t, settings(silent.Addr().String()))
	cut.address = s.address
	cut.serve()
	b.visit("")
	b.sees(".hero", "Reading from Cassandra, with no fallback", "Cassandra is failing", "Cassandra cannot be relied on")
	b.fits("cassandra-down")
	b.click("#back")
	b.confirmMove("dual-write")
	cut.standsAt(phase.At(phase.DualWrite))
	b.visit("events?value=u-1")
	b.sees("#results", "Cassandra did not answer", "east/clicks/1")
}

func TestMySQLAloneWithDeadLetters(t *testing.T) {
	t.Parallel()
	browserPath(t)
	topics := rig.SharedKafka(t)
	s := configured(t, usual+fmt.Sprintf("mysql: {servers: [{name: east, dsn: %q}]}\nkafka: {brokers: [%s], topics: [%s], group: %s}",
		testenv.MySQL(t)[0], strings.Join(topics.Brokers, ","), topics.Topics[0], topics.Group)).initialise()
	broker, err := kafka.New(*s.Config.Kafka, events.Fields{}, s.Log)
	must(t, err)
	defer broker.Close()
	_, err = broker.EnsureTopics(t.Context())
	must(t, err)
	s.serve()
	transport := &kafkago.Transport{}
	defer transport.CloseIdleConnections()
	producer := &kafkago.Writer{
		Addr: kafkago.TCP(topics.Brokers...), Topic: topics.Topics[0], Transport: transport,
		RequiredAcks: kafkago.RequireAll, BatchSize: 1, MaxAttempts: 50,
	}
	defer producer.Close()
	must(t, producer.WriteMessages(t.Context(),
		kafkago.Message{Value: []byte(`{"n":` + bigCount + `,"text":"` + markup + strings.Repeat("x", 5000) + `"}`)}, kafkago.Message{Value: []byte{0xff, 0xfe}}))
	s.expect(http.StatusAccepted, http.MethodPost, "/v1/events", "", `{"user_id":"u-1"}`)

	b := open(t, s.url())
	b.sees(".hero", "Running on MySQL", "add a cassandra section")
	b.sees("#kafka", topics.Topics[0]+"/0")
	b.sees(`a.tile[href$=dead-letters] strong`, "2")
	b.fits("mysql-only")
	b.click(`a.tile[href$=dead-letters]`)
	b.sees("#results", "2 in all", "user_id", bigCount, markup, "cut at 4 KiB", "value, in base64 //4=", "tracker dead-letters replay")
	b.hasNoMarkup()
	b.fits("dead-letters")
}
