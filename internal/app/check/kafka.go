package check

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

var errHasLetters = errors.New("there are dead letters")

// checkKafka reads the dead-letter topic, which takes a login but joins no group and moves no offset.
func checkKafka(ctx context.Context, cfg *config.Config, n *notes) {
	client, err := kafka.New(*cfg.Kafka, cfg.Events.Fields, slog.New(slog.DiscardHandler))
	if err != nil {
		n.fail("connection", "%v", err).fix("correct the kafka section")
		return
	}
	defer client.Close()
	reading, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err = client.DeadLetters(reading, false, func(kafka.DeadLetter) error { return errHasLetters })
	if errors.Is(err, wire.ErrUnreachable) {
		n.fail("connection", "%v", err).fix("check brokers, tls and sasl in the kafka section")
		return
	}
	n.ok("connection", "%s answers", strings.Join(cfg.Kafka.Brokers, ", "))
	switch {
	case errors.Is(err, errHasLetters):
		n.warn("topics", "%s holds records that were not valid events", cfg.Kafka.DeadLetterTopic).fix("see `tracker dead-letters list`")
	case err != nil && reading.Err() == nil: // a timeout only means that the topic is long
		n.warn("topics", "%v", err).fix("`migrator init` creates the topics that are missing; this account must be allowed to read this one")
	}
	if dead := cfg.Kafka.DeadLetterTopic; (wire.Client{API: client.API()}).LacksDelete(ctx, dead) {
		n.warn("privileges", "this account cannot erase a user's dead letters").fix("allow the trackers' account Delete on the topic %s", dead)
	}
	if err := checkTopics(ctx, client.API(), cfg.Kafka.Topics, n); err != nil {
		n.warn("topics", "the source topics could not be described: %v", err).fix("look at their replicas and retention with Kafka's own tools")
	}
}

// shortRetention is less than an outage over a weekend needs.
const shortRetention = 3 * 24 * time.Hour

// topic is a source topic as a broker describes it.
type topic struct {
	kafkago.Topic
	settings map[string]string // empty if the account may not see them
}

// checkTopics describes the source topics, and never creates one.
func checkTopics(ctx context.Context, client *kafkago.Client, names []string, n *notes) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	metadata, err := client.Metadata(ctx, &kafkago.MetadataRequest{Topics: names})
	if err != nil {
		return err
	}
	for _, described := range metadata.Topics {
		t := topic{described, map[string]string{}}
		resources := []kafkago.DescribeConfigRequestResource{{ResourceType: kafkago.ResourceTypeTopic, ResourceName: t.Name}}
		response, err := client.DescribeConfigs(ctx, &kafkago.DescribeConfigsRequest{Resources: resources})
		if err != nil {
			return err
		}
		for _, entry := range response.Resources[0].ConfigEntries {
			t.settings[entry.ConfigName] = entry.ConfigValue
		}
		t.check(n)
	}
	return nil
}

func (t topic) check(n *notes) {
	switch {
	case errors.Is(t.Error, kafkago.UnknownTopicOrPartition):
		n.warn("topics", "%s does not exist", t.Name).fix("`migrator init` creates it; if your producers already write to a topic, correct kafka.topics")
		return
	case t.Error != nil || len(t.Partitions) == 0:
		n.warn("topics", "%s cannot be described: %v", t.Name, t.Error).fix("allow this account to describe it")
		return
	}
	replicas := len(t.Partitions[0].Replicas)
	behind := 0
	for _, p := range t.Partitions {
		replicas = min(replicas, len(p.Replicas))
		if len(p.Isr) < len(p.Replicas) {
			behind++
		}
	}
	n.ok("topics", "%s has %d partitions, which as many trackers can share, and a replication factor of %d", t.Name, len(t.Partitions), replicas)
	if behind > 0 {
		n.warn("replication", "%d partitions of %s have a replica that is out of sync", behind, t.Name).fix("bring every broker up")
	}
	if replicas == 1 {
		n.warn("replication", "%s has a single replica, so events that wait in it are lost with a broker's disk", t.Name).fix("for production, give it 3 replicas")
	} else if t.settings["min.insync.replicas"] == "1" {
		n.warn("durability", "%s may acknowledge an event that only one broker has", t.Name).fix("give it 3 replicas and min.insync.replicas=2")
	}
	if t.settings["unclean.leader.election.enable"] == "true" {
		n.warn("durability", "%s may elect a leader that lacks acknowledged events", t.Name).fix("set its unclean.leader.election.enable to false")
	}
	t.checkRetention(n)
}

func (t topic) checkRetention(n *notes) {
	if strings.Contains(t.settings["cleanup.policy"], "compact") {
		n.warn("retention", "%s is compacted, which drops a user's earlier events before a tracker that lags has read them", t.Name).fix("set its cleanup.policy to delete")
	}
	if size, _ := strconv.ParseInt(t.settings["retention.bytes"], 10, 64); size > 0 {
		n.warn("retention", "%s keeps about %d bytes a partition, so a long outage loses events", t.Name, size).fix("make sure that this holds days of events, or set its retention.bytes to -1")
	}
	switch millis, err := strconv.ParseInt(t.settings["retention.ms"], 10, 64); {
	case err != nil:
		n.warn("privileges", "the settings of %s cannot be read", t.Name).fix("allow this account DescribeConfigs on it")
	case millis >= 0 && millis < shortRetention.Milliseconds():
		n.warn("retention", "%s keeps records for %s, so a longer outage loses events", t.Name, config.Duration(time.Duration(millis)*time.Millisecond)).
			fix("raise its retention.ms to %s or more", config.Duration(shortRetention))
	}
}
