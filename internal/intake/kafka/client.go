// Package kafka feeds the ingest pipeline from a consumer group, produces events, and keeps the dead-letter topic.
//
// Consume keeps the process in the group. Between two rebalances a generation runs one reader for each partition that
// it owns, and commits the offsets whose events are stored.
package kafka

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

const (
	dialTimeout = 3 * time.Second
	// The transport learns of a new partition leader only when its metadata expires.
	metadataTTL = 3 * time.Second
)

// Client is one process's link to Kafka. It is safe for concurrent use, but runs one Consume at a time.
type Client struct {
	config    config.Kafka
	fields    events.Fields
	log       *slog.Logger
	erasures  func(context.Context) (*erasure.List, error) // nil until Heed
	dialer    *kafkago.Dialer                              // for group membership
	transport *kafkago.Transport
	api       *kafkago.Client // on transport, for everything else
	wire      wire.Client     // on api, for fetching

	current      atomic.Pointer[generation] // nil outside the group, and during a rebalance
	problems     problems
	history      history
	limit        sizeLimit
	deadLetters  atomic.Int64
	dropped      atomic.Int64
	formerMember atomic.Pointer[string] // the id of an ended membership, until it is known to have left the group
}

// New returns a client for a checked config. It connects to nothing.
func New(cfg config.Kafka, fields events.Fields, log *slog.Logger) (*Client, error) {
	encryption, err := cfg.TLS.Client()
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	login, err := mechanism(cfg.SASL)
	if err != nil {
		return nil, err
	}
	dial := new(net.Dialer).DialContext
	if login != nil {
		dial = dialForLogin
	}
	c := &Client{
		config: cfg, fields: fields, log: log,
		problems: problems{log: log, bySubject: map[string]string{}},
		history:  history{read: map[wire.TopicPartition]bool{}, last: map[wire.TopicPartition]position{}},
		limit:    sizeLimit{refresh: rate.Sometimes{Interval: limitTTL}},
	}
	// kafka-go has two ways to reach a broker, and each needs the TLS and SASL settings.
	c.dialer = &kafkago.Dialer{ClientID: wire.ClientID, DialFunc: dial, Timeout: dialTimeout, TLS: encryption, SASLMechanism: login}
	c.transport = &kafkago.Transport{
		ClientID: wire.ClientID, Dial: dial, DialTimeout: dialTimeout, TLS: encryption, SASL: login,
		MetadataTTL: metadataTTL, MetadataTopics: allTopics(cfg),
	}
	c.api = &kafkago.Client{Addr: kafkago.TCP(cfg.Brokers...), Transport: c.transport}
	c.wire = wire.Client{API: c.api, HasLogin: login != nil}
	return c, nil
}

func allTopics(cfg config.Kafka) []string {
	return append(slices.Clone(cfg.Topics), cfg.DeadLetterTopic)
}

// API returns the connection, for requests that this package has no method for.
func (c *Client) API() *kafkago.Client { return c.api }

// Close drops the connections. Call it after the other methods have returned.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Status describes this process's share of the consumer group.
type Status struct {
	// Joined is false during a rebalance too. Partitions is then empty, and Lag says nothing.
	Joined     bool              `json:"joined"`
	Partitions []PartitionStatus `json:"partitions"`
	Lag        int64             `json:"lag"`
	// DeadLetters counts the letters that this process has written since it started.
	DeadLetters int64    `json:"dead_letters"`
	Problems    []string `json:"problems"`
}

// PartitionStatus describes a partition that this process owns.
type PartitionStatus struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"` // everything before it is stored or a dead letter
	End       int64  `json:"end"`    // as of about a second ago
	Lag       int64  `json:"lag"`    // of a stopped partition, all that it holds
}

// Status returns the current figures, without asking Kafka.
func (c *Client) Status() Status {
	status := Status{Partitions: []PartitionStatus{}, DeadLetters: c.deadLetters.Load(), Problems: c.problems.list()}
	current := c.current.Load()
	if current == nil {
		return status
	}
	status.Joined = true
	for _, owned := range current.partitions {
		one := owned.status()
		status.Partitions = append(status.Partitions, one)
		status.Lag += one.Lag
	}
	slices.SortFunc(status.Partitions, func(a, b PartitionStatus) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return status
}

// problems holds what is wrong at present, for Status.
type problems struct {
	log *slog.Logger

	mu        sync.Mutex
	bySubject map[string]string
}

// report sets the problem with a subject, or clears it if err is nil. It logs only a problem's start and end.
func (p *problems) report(subject string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, known := p.bySubject[subject]
	if err == nil {
		if known {
			p.log.Info("a Kafka problem is over", "subject", subject)
		}
		delete(p.bySubject, subject)
		return
	}
	if !known {
		p.log.Warn("a Kafka problem began", "subject", subject, "error", err)
	}
	p.bySubject[subject] = err.Error()
}

// forget drops a problem that this process no longer watches, and that may not be over.
func (p *problems) forget(subject string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.bySubject, subject)
}

func (p *problems) list() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return append([]string{}, slices.Sorted(maps.Values(p.bySubject))...)
}
