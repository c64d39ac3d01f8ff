// Package kafka feeds the ingest pipeline from a consumer group, produces events, and keeps the dead-letter topic.
package kafka

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
)

const (
	clientID       = "crossfade"
	dialTimeout    = 3 * time.Second
	requestTimeout = 5 * time.Second
	// The transport learns of a new partition leader only when its metadata expires.
	metadataTTL = 3 * time.Second
)

// Client is one process's link to Kafka. It is safe for concurrent use, but runs one Consume at a time.
type Client struct {
	config    config.Kafka
	fields    events.Fields
	log       *slog.Logger
	dialer    *kafkago.Dialer // for group membership
	transport *kafkago.Transport
	api       *kafkago.Client // on transport, for everything else

	board        board
	history      history
	limit        sizeLimit
	deadLetters  atomic.Int64
	formerMember atomic.Pointer[string] // the id of an ended membership, until it is known to have left the group
}

// New checks the configuration. It connects to nothing.
func New(cfg config.Kafka, fields events.Fields, log *slog.Logger) (*Client, error) {
	switch {
	case len(cfg.Brokers) == 0:
		return nil, errors.New("kafka.brokers is empty")
	case len(cfg.Topics) == 0:
		return nil, errors.New("kafka.topics is empty")
	case cfg.Group == "":
		return nil, errors.New("kafka.group is empty")
	case cfg.DeadLetterTopic == "":
		return nil, errors.New("kafka.dead_letter_topic is empty")
	case slices.Contains(cfg.Topics, cfg.DeadLetterTopic):
		return nil, fmt.Errorf("kafka.dead_letter_topic %q is also in kafka.topics, so bad records would circle for ever", cfg.DeadLetterTopic)
	}
	c := &Client{config: cfg, fields: fields, log: log, board: board{log: log, problems: map[string]string{}}}
	c.history.read, c.history.last = map[slot]bool{}, map[slot]position{}
	c.limit.refresh.Interval = limitTTL
	var err error
	if c.dialer, c.transport, err = connections(cfg); err != nil {
		return nil, err
	}
	c.transport.Dial = c.dial
	c.api = &kafkago.Client{Addr: kafkago.TCP(cfg.Brokers...), Transport: c.transport}
	return c, nil
}

// connections builds both of kafka-go's ways to reach a broker. Whatever secures one must secure the other.
func connections(cfg config.Kafka) (*kafkago.Dialer, *kafkago.Transport, error) {
	encryption, err := cfg.TLS.Client()
	if err != nil {
		return nil, nil, fmt.Errorf("kafka: %w", err)
	}
	login, err := mechanism(cfg.SASL)
	if err != nil {
		return nil, nil, err
	}
	dialer := &kafkago.Dialer{ClientID: clientID, Timeout: dialTimeout, TLS: encryption, SASLMechanism: login}
	transport := &kafkago.Transport{
		ClientID:       clientID,
		DialTimeout:    dialTimeout,
		MetadataTTL:    metadataTTL,
		MetadataTopics: allTopics(cfg),
		TLS:            encryption,
		SASL:           login,
	}
	return dialer, transport, nil
}

func allTopics(cfg config.Kafka) []string {
	return append(slices.Clone(cfg.Topics), cfg.DeadLetterTopic)
}

// API returns the connection, for requests that this package has no method for.
func (c *Client) API() *kafkago.Client { return c.api }

// Close drops the connections. Call it after the other methods have returned.
func (c *Client) Close() { c.transport.CloseIdleConnections() }
