//go:build linux

package formats

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/test/rig"
)

func TestDeadLetters(t *testing.T) {
	eachFolder(t, func(t *testing.T, f folder) {
		config := rig.Config{Kafka: rig.SharedKafka(t)}
		config.Events.Fields = map[string][]string{"user_id": {"visitor", "member"}}
		site := f.newSite(t, config)
		site.Run("migrator init")
		var records []record
		for line := range strings.Lines(f.text(t, "dead-letters/topic.jsonl")) {
			var r record
			must(t, json.Unmarshal([]byte(line), &r))
			records = append(records, r)
		}
		client, topic := kafkaClient(t, config.Kafka), config.Kafka.Topics[0]+".dead"
		produce(t, client, topic, records...)
		f.play(t, site, "dead-letters/script.txt")

		newer := records[0]
		newer.Headers[len(newer.Headers)-1] = [2]string{"crossfade-format", "99"}
		produce(t, client, topic, newer)
		site.Try("tracker dead-letters list").Exits(2).Says(`format "99"`, "upgrade Crossfade")
		site.Try("tracker dead-letters replay").Exits(2).Says(`format "99"`, "upgrade Crossfade")
	})
}

// record is a Kafka record. Binary holds a value that is not plain text.
type record struct {
	Time    time.Time   `json:"time"`
	Key     string      `json:"key,omitempty"`
	Value   string      `json:"value,omitempty"`
	Binary  []byte      `json:"binary,omitempty"`
	Headers [][2]string `json:"headers"`
}

func kafkaClient(t *testing.T, config rig.Kafka) *kafka.Client {
	transport := &kafka.Transport{MetadataTTL: 100 * time.Millisecond}
	t.Cleanup(transport.CloseIdleConnections)
	return &kafka.Client{Addr: kafka.TCP(config.Brokers...), Transport: transport, Timeout: time.Minute}
}

func produce(t *testing.T, client *kafka.Client, topic string, records ...record) {
	t.Helper()
	batch := make([]kafka.Record, len(records))
	for i, r := range records {
		batch[i] = kafka.Record{Time: r.Time, Value: kafka.NewBytes(append([]byte(r.Value), r.Binary...))}
		if r.Key != "" {
			batch[i].Key = kafka.NewBytes([]byte(r.Key))
		}
		for _, header := range r.Headers {
			batch[i].Headers = append(batch[i].Headers, kafka.Header{Key: header[0], Value: []byte(header[1])})
		}
	}
	response, err := client.Produce(t.Context(), &kafka.ProduceRequest{Topic: topic, RequiredAcks: kafka.RequireAll, Records: kafka.NewRecordReader(batch...)})
	must(t, err)
	must(t, response.Error)
}

func fetch(t *testing.T, client *kafka.Client, topic string) (records []record) {
	t.Helper()
	response, err := client.Fetch(t.Context(), &kafka.FetchRequest{Topic: topic, MaxBytes: 1 << 20})
	must(t, err)
	must(t, response.Error)
	for {
		read, err := response.Records.ReadRecord()
		if errors.Is(err, io.EOF) {
			return records
		}
		must(t, err)
		key, keyErr := kafka.ReadAll(read.Key)
		value, valueErr := kafka.ReadAll(read.Value)
		must(t, errors.Join(keyErr, valueErr))
		r := record{Time: read.Time.UTC(), Key: string(key), Binary: value}
		if printable.Match(value) {
			r.Value, r.Binary = string(value), nil
		}
		for _, header := range read.Headers {
			r.Headers = append(r.Headers, [2]string{header.Key, string(header.Value)})
		}
		records = append(records, r)
	}
}
