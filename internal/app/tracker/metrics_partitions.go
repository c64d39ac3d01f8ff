package tracker

import (
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/internal/intake/kafka"
)

var (
	joinedGauge       = newScrapedGauge("crossfade_kafka_joined", "1 while this tracker is in the consumer group.")
	partitionLagGauge = newScrapedGauge("crossfade_kafka_partition_lag", "Records that wait in a partition.", "topic", "partition")
	stalledGauge      = newScrapedGauge("crossfade_kafka_partition_stalled_seconds",
		"Time since a partition last moved while records wait in it, or 0 if none do.", "topic", "partition")
)

// partitionMetrics times a standstill from the first scrape that saw it, which costs the consumer nothing.
type partitionMetrics struct {
	status func() kafka.Status

	mu      sync.Mutex
	waiting map[standstill]time.Time
}

// standstill is a place in a partition at which records wait.
type standstill struct {
	topic     string
	partition int32
	offset    int64
}

func (*partitionMetrics) Describe(descs chan<- *prometheus.Desc) {
	describeGauges(descs, joinedGauge, partitionLagGauge, stalledGauge)
}

func (m *partitionMetrics) Collect(metrics chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	status, now := m.status(), time.Now()
	if metrics <- joinedGauge.at(oneIf(status.Joined)); !status.Joined {
		return // a rebalance does not restart the clocks
	}
	waiting := map[standstill]time.Time{}
	for _, p := range status.Partitions {
		place := standstill{p.Topic, p.Partition, p.Offset}
		since, seen := m.waiting[place]
		if !seen || p.Lag == 0 {
			since = now
		}
		if p.Lag > 0 {
			waiting[place] = since
		}
		number := strconv.Itoa(int(p.Partition))
		metrics <- partitionLagGauge.at(p.Lag, p.Topic, number)
		metrics <- stalledGauge.at(int64(now.Sub(since).Seconds()), p.Topic, number)
	}
	m.waiting = waiting
}
