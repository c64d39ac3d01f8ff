// Command producer sends one event to the Kafka topic that trackers consume.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/events"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092", "Kafka's addresses, with commas between them")
	topic := flag.String("topic", "events", "the topic")
	flag.Parse()
	if err := produce(context.Background(), strings.Split(*brokers, ","), *topic); err != nil {
		log.Fatal(err)
	}
}

func produce(ctx context.Context, brokers []string, topic string) error {
	writer := &kafka.Writer{
		Addr: kafka.TCP(brokers...), Topic: topic, Balancer: &kafka.Hash{}, BatchTimeout: 10 * time.Millisecond,
		RequiredAcks: kafka.RequireAll, // the default waits for no broker, and so can lose events
	}
	defer writer.Close()

	attributes, err := events.ParseAttributes([]byte(`{"campaign_id": 17, "cost": 0.35}`))
	if err != nil {
		return err
	}
	// With an id and a time of its own, an event is kept once however often the writer retries.
	click := events.Event{ID: rand.Text(), UserID: "u-9", Time: time.Now(), Type: "click", Version: 1, Attributes: attributes}
	value, err := json.Marshal(click) // refuses an event that a tracker would
	if err != nil {
		return err
	}
	if err := writer.WriteMessages(ctx, kafka.Message{Key: []byte(click.UserID), Value: value}); err != nil {
		return err
	}
	fmt.Println(click.ID)
	return nil
}
