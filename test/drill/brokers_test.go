//go:build linux

package drill

import (
	"context"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/testenv"
)

// brokers are in the order of their ids, which start at 1.
func brokers() []string {
	if *full {
		return []string{"kafka", "kafka2", "kafka3"}
	}
	return []string{"kafka"}
}

// role says which broker has a duty, in the view of the broker that is asked. It is empty if that names none.
type role func(d *drill, f fault, asked string) string

// failoverKinds take a duty away from a broker. Each fault ends when Kafka has given the duty to another.
func failoverKinds(label string, holder role) []kind {
	var victim string
	remove := func(command string) injector {
		return func(d *drill, f fault) func() {
			d.awaitInSync()
			testenv.Await(d.T, "Kafka to name the "+label, func() bool {
				victim = holder(d, f, brokers()[0])
				return victim != ""
			})
			d.servers.Do(command + " " + victim)
			bystander := slices.DeleteFunc(brokers(), func(name string) bool { return name == victim })[0]
			return func() {
				testenv.Await(d.T, "another "+label, func() bool {
					successor := holder(d, f, bystander)
					return successor != "" && successor != victim
				})
			}
		}
	}
	// The site has to recover without the broker.
	restart := func(d *drill, _ fault) {
		d.servers.Do("start " + victim)
		d.awaitInSync()
	}
	// On waking, the broker believes for a moment that it still has the duty.
	freeze := func(d *drill, f fault) func() {
		awaitSuccessor := remove("pause")(d, f)
		return func() {
			awaitSuccessor()
			d.servers.Do("resume " + victim)
		}
	}
	return []kind{
		{name: "Kafka " + label + " killed", costly: true, inject: remove("kill"), tidy: restart},
		{name: "Kafka " + label + " stopped", weight: 1, costly: true, inject: remove("stop"), tidy: restart},
		{name: "Kafka " + label + " frozen", weight: 1, costly: true, inject: freeze},
	}
}

func leader(d *drill, f fault, asked string) string {
	for _, p := range d.partitionsBy(asked) {
		if p.ID == f.victim%partitions {
			return brokerName(p.Leader.ID)
		}
	}
	return ""
}

func coordinator(d *drill, _ fault, asked string) string {
	ctx, client, done := d.ask(asked)
	defer done()
	found, err := client.FindCoordinator(ctx, &kafka.FindCoordinatorRequest{Key: d.Config.Kafka.Group})
	if err != nil || found.Error != nil {
		return ""
	}
	return brokerName(found.Coordinator.NodeID)
}

func brokerName(id int) string {
	if id < 1 {
		return ""
	}
	return brokers()[id-1]
}

// ask returns a client of one broker that remembers nothing of the cluster.
func (d *drill) ask(broker string) (_ context.Context, _ *kafka.Client, done func()) {
	ctx, cancel := context.WithTimeout(d.T.Context(), 2*time.Second)
	transport := &kafka.Transport{}
	return ctx, &kafka.Client{Addr: kafka.TCP(d.addresses[broker]), Transport: transport}, func() {
		cancel()
		transport.CloseIdleConnections()
	}
}

// partitionsBy returns the source topic's partitions as a broker sees them, or none if it does not answer.
func (d *drill) partitionsBy(broker string) []kafka.Partition {
	ctx, client, done := d.ask(broker)
	defer done()
	metadata, err := client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{topic}})
	if err != nil {
		return nil
	}
	return metadata.Topics[0].Partitions
}

// awaitInSync waits until Kafka can spare a broker.
func (d *drill) awaitInSync() {
	testenv.Await(d.T, "every replica to be in sync", func() bool {
		ctx, client, done := d.ask(brokers()[0])
		defer done()
		metadata, err := client.Metadata(ctx, &kafka.MetadataRequest{}) // the group's offsets are a topic too
		if err != nil {
			return false
		}
		return !slices.ContainsFunc(metadata.Topics, func(t kafka.Topic) bool {
			return slices.ContainsFunc(t.Partitions, func(p kafka.Partition) bool { return len(p.Isr) < len(brokers()) })
		})
	})
}

// killKafka ends every broker. They answer before they have elected leaders, so the fault lasts until then.
func killKafka(d *drill, f fault) func() {
	start := interrupt("kill", "start", brokers()...)(d, f)
	return func() {
		start()
		d.awaitInSync()
	}
}
