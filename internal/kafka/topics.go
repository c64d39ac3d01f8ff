package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/ingest"
)

const (
	sourcePartitions = 12 // shared evenly by 1, 2, 3, 4, 6 or 12 trackers
	maxReplication   = 3
	// A dead letter has more headers than its record, and may compress less well.
	deadLetterSizeFactor = 4
	adminTimeout         = 30 * time.Second
)

// EnsureTopics creates the source topics and the dead-letter topic where they are missing, and returns their names.
// It changes no topic that exists, but warns of a dead-letter topic that could lose or refuse letters.
func (c *Client) EnsureTopics(ctx context.Context) (created []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	found, err := c.describe(ctx, allTopics(c.config)...)
	if err != nil {
		return nil, err
	}
	ensure := func(topic string, partitions int, settings map[string]string) error {
		if !errors.Is(found.unusable[topic], errNoTopic) {
			return found.unusable[topic]
		}
		err := c.createTopic(ctx, topic, partitions, min(maxReplication, found.brokers), settings)
		if err == nil {
			created = append(created, topic)
		} else if !errors.Is(err, kafkago.TopicAlreadyExists) {
			return fmt.Errorf("creating topic %s: %w", topic, err)
		}
		return nil
	}

	largest := maxBatchBytes
	for _, topic := range c.config.Topics {
		if err := ensure(topic, sourcePartitions, nil); err != nil {
			return created, err
		}
		settings, err := c.topicSettings(ctx, topic)
		if err != nil {
			return created, err
		}
		largest = max(largest, messageLimit(settings))
	}
	wanted := map[string]string{
		"cleanup.policy":    "delete", // compaction would keep one letter a key
		"retention.ms":      "-1",
		"retention.bytes":   "-1",
		"compression.type":  "producer",
		"max.message.bytes": strconv.Itoa(min(deadLetterSizeFactor*largest, 1<<31-1)),
	}
	if err := ensure(c.config.DeadLetterTopic, 1, wanted); err != nil {
		return created, err
	}
	return created, c.checkDeadLetterTopic(ctx, wanted, largest)
}

func (c *Client) checkDeadLetterTopic(ctx context.Context, wanted map[string]string, largestSource int) error {
	actual, err := c.topicSettings(ctx, c.config.DeadLetterTopic)
	if err != nil {
		return err
	}
	for name, value := range wanted {
		fine := actual[name] == value
		if name == "max.message.bytes" {
			fine = messageLimit(actual) > largestSource
		}
		if !fine {
			c.log.Warn("the dead-letter topic could lose or refuse letters: change this setting",
				"topic", c.config.DeadLetterTopic, "setting", name, "is", actual[name], "want", value)
		}
	}
	return nil
}

func messageLimit(settings map[string]string) int {
	limit, _ := strconv.Atoi(settings["max.message.bytes"]) // 0 where the broker does not tell
	return limit
}

func (c *Client) createTopic(ctx context.Context, topic string, partitions, replication int, settings map[string]string) error {
	entries := []kafkago.ConfigEntry{
		// An acknowledged record then survives the loss of one broker in three, and producing does too.
		{ConfigName: "min.insync.replicas", ConfigValue: strconv.Itoa(max(1, replication-1))},
		{ConfigName: "unclean.leader.election.enable", ConfigValue: "false"},
	}
	for name, value := range settings {
		entries = append(entries, kafkago.ConfigEntry{ConfigName: name, ConfigValue: value})
	}
	response, err := c.api.CreateTopics(ctx, &kafkago.CreateTopicsRequest{Topics: []kafkago.TopicConfig{
		{Topic: topic, NumPartitions: partitions, ReplicationFactor: replication, ConfigEntries: entries},
	}})
	if err != nil {
		return err
	}
	return response.Errors[topic]
}

// topicSettings retries, since a broker hears of a new topic a moment after it is created.
func (c *Client) topicSettings(ctx context.Context, topic string) (map[string]string, error) {
	return briefly(ctx, func() (map[string]string, error) { return c.askSettings(ctx, topic) })
}

func (c *Client) askSettings(ctx context.Context, topic string) (map[string]string, error) {
	request := &kafkago.DescribeConfigsRequest{Resources: []kafkago.DescribeConfigRequestResource{
		{ResourceType: kafkago.ResourceTypeTopic, ResourceName: topic},
	}}
	response, err := c.api.DescribeConfigs(ctx, request)
	if err == nil {
		err = response.Resources[0].Error
	}
	if err != nil {
		return nil, fmt.Errorf("reading the settings of topic %s: %w", topic, err)
	}
	settings := map[string]string{}
	for _, entry := range response.Resources[0].ConfigEntries {
		settings[entry.ConfigName] = entry.ConfigValue
	}
	return settings, nil
}

// briefly retries a step of a command for long enough to outlast a change of leader.
func briefly[T any](ctx context.Context, step func() (T, error)) (T, error) {
	return backoff.Retry(ctx, step, backoff.WithBackOff(ingest.NewBackoff()), backoff.WithMaxElapsedTime(2*metadataTTL))
}
