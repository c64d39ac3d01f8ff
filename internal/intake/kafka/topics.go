package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

const (
	sourcePartitions = 12 // shared evenly by 1, 2, 3, 4, 6 or 12 trackers
	maxReplication   = 3
	// A dead letter has more headers than its record, and may compress less well.
	deadLetterSizeFactor = 4
	// maxLetterLimit is the most that Confluent Cloud and MSK Serverless allow. A larger letter is written in parts.
	maxLetterLimit = 8 << 20
	adminTimeout   = 30 * time.Second
)

// EnsureTopics creates the source topics and the dead-letter topic where they are missing, and returns their names.
// It changes no topic that exists, but warns of a dead-letter topic that could lose or refuse letters.
func (c *Client) EnsureTopics(ctx context.Context) (created []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	found, err := c.wire.Describe(ctx, allTopics(c.config)...)
	if err != nil {
		return nil, err
	}
	ensure := func(topic string, partitions int, settings map[string]string) error {
		if !errors.Is(found.Unusable[topic], wire.ErrNoTopic) {
			return found.Unusable[topic]
		}
		err := c.createTopic(ctx, topic, partitions, min(maxReplication, found.Brokers), settings)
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
		"max.message.bytes": strconv.Itoa(min(deadLetterSizeFactor*largest, maxLetterLimit)),
	}
	if err := ensure(c.config.DeadLetterTopic, 1, wanted); err != nil {
		return created, err
	}
	return created, c.checkDeadLetterTopic(ctx, wanted)
}

func (c *Client) checkDeadLetterTopic(ctx context.Context, wanted map[string]string) error {
	actual, err := c.topicSettings(ctx, c.config.DeadLetterTopic)
	if err != nil {
		return err
	}
	for name, value := range wanted {
		fine := actual[name] == value
		if name == "max.message.bytes" {
			fine = messageLimit(actual) >= minLetterLimit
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

// createTopic leaves out the settings that the cluster refuses, and warns where the cluster's own differ.
func (c *Client) createTopic(ctx context.Context, topic string, partitions, replication int, settings map[string]string) error {
	wanted := map[string]string{
		// An acknowledged record then survives the loss of one broker in three, and producing does too.
		"min.insync.replicas":            strconv.Itoa(max(1, replication-1)),
		"unclean.leader.election.enable": "false",
	}
	maps.Copy(wanted, settings)
	layout := kafkago.TopicConfig{Topic: topic, NumPartitions: partitions, ReplicationFactor: replication}
	if err := c.askToCreate(ctx, layout, wanted, false); !isRefusal(err) {
		return err
	}

	// A refusal does not say in any fixed form which setting it is about, so each is tried alone.
	if err := c.askToCreate(ctx, layout, nil, true); err != nil {
		return fmt.Errorf("%w; create the topic yourself, as the cluster's rules demand", err)
	}
	allowed := map[string]string{}
	for name, value := range wanted {
		switch err := c.askToCreate(ctx, layout, map[string]string{name: value}, true); {
		case err == nil:
			allowed[name] = value
		case !isRefusal(err):
			return err
		case name == "retention.ms":
			return fmt.Errorf("the cluster refuses to keep its records for ever (%w); create the topic yourself, with the longest retention.ms allowed", err)
		}
	}
	if err := c.askToCreate(ctx, layout, allowed, false); err != nil {
		return err
	}
	actual, err := c.topicSettings(ctx, topic)
	if err != nil {
		return err
	}
	for name, value := range wanted {
		if actual[name] != value {
			c.log.Warn("the cluster refuses a setting that guards the topic's records: check that its own is safe",
				"topic", topic, "setting", name, "is", actual[name], "want", value)
		}
	}
	return nil
}

func (c *Client) askToCreate(ctx context.Context, topic kafkago.TopicConfig, settings map[string]string, validateOnly bool) error {
	for name, value := range settings {
		topic.ConfigEntries = append(topic.ConfigEntries, kafkago.ConfigEntry{ConfigName: name, ConfigValue: value})
	}
	response, err := c.api.CreateTopics(ctx, &kafkago.CreateTopicsRequest{Topics: []kafkago.TopicConfig{topic}, ValidateOnly: validateOnly})
	if err != nil {
		return err
	}
	return response.Errors[topic.Topic]
}

func isRefusal(err error) bool {
	return errors.Is(err, kafkago.PolicyViolation) || errors.Is(err, kafkago.InvalidConfiguration) || errors.Is(err, kafkago.InvalidRequest)
}

// topicSettings retries, since a broker hears of a new topic a moment after it is created.
func (c *Client) topicSettings(ctx context.Context, topic string) (settings map[string]string, err error) {
	err = briefRetry.Do(ctx, func() error {
		settings, err = c.askSettings(ctx, topic)
		return err
	})
	return settings, err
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

// briefRetry repeats a step of a command for long enough to outlast a change of leader.
var briefRetry = retry.Policy{First: retry.Outage.First, Max: retry.Outage.Max, GiveUpAfter: 2 * metadataTTL}
