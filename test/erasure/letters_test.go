//go:build linux

package erasure

import (
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/test/rig"
)

func TestLettersAreNotListedWhileTheirRemovalIsOwed(t *testing.T) {
	config := rig.Config{Kafka: rig.SharedKafka(t)}
	s := rig.NewSite(t, config)
	s.Run("migrator init")
	transport := &kafka.Transport{}
	defer transport.CloseIdleConnections()
	writer := kafka.Writer{
		Addr: kafka.TCP(config.Kafka.Brokers...), Transport: transport, Topic: config.Kafka.Topics[0] + ".dead", BatchSize: 1, RequiredAcks: kafka.RequireAll,
	}
	defer writer.Close()
	for _, user := range []string{"zebra", "okapi"} {
		must(t, writer.WriteMessages(t.Context(), kafka.Message{Value: []byte(`{"user_id":"` + user + `","time":"soon"}`)}))
	}
	s.Run("migrator throttle --pause")
	s.Try("tracker erase zebra").Exits(1).Says("is hidden")
	if listed := s.Run("tracker dead-letters list").Says("okapi").Stdout; strings.Contains(listed, "zebra") {
		t.Errorf("the erased user's letter is listed: %s", listed)
	}
}
