package kafka

import (
	"encoding/hex"
	"fmt"
	"strings"
	"sync"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// position is an offset, and the log that it is an offset of. The log is committed as the offset's metadata,
// so that no member, now or after a restart, applies the offset to another log of the same name.
type position struct {
	offset int64
	log    string
}

const (
	ownPrefix = "crossfade:"
	logPrefix = ownPrefix + "1:"
	// vanishedLog matches no log. It is committed for an offset past the end, so the loss still shows once the log has grown.
	vanishedLog = logPrefix + "vanished"
)

// noPosition is the position in a partition that the group has not read.
var noPosition = position{offset: -1}

// isNewerFormat reports whether a later release committed the position. It is then neither followed nor overwritten.
func (at position) isNewerFormat() bool {
	return strings.HasPrefix(at.log, ownPrefix) && !strings.HasPrefix(at.log, logPrefix)
}

// isCommittable reports whether the position is known, and in this release's format.
func (at position) isCommittable() bool { return at != noPosition && !at.isNewerFormat() }

// positionIn returns the position of an offset in p.
func positionIn(p wire.Partition, offset int64) position {
	if p.TopicID == (wire.TopicID{}) {
		return position{offset, ""}
	}
	return position{offset, logPrefix + hex.EncodeToString(p.TopicID[:])}
}

// isIn reports whether the position refers to the log p. Without topic ids that cannot be checked, and is assumed.
func (at position) isIn(p wire.Partition) bool {
	if p.TopicID == (wire.TopicID{}) || at.log == "" {
		return at.log != vanishedLog
	}
	return at == positionIn(p, at.offset)
}

// lostOffsets is the error that stops a partition: its next records no longer exist, or its position cannot be read.
type lostOffsets struct {
	partition wire.Partition
	from      position
	held      wire.Range
}

func (l lostOffsets) Error() string {
	if l.from.isNewerFormat() {
		return fmt.Sprintf("%s is stopped: its offset was committed in a format that is newer than this release, so upgrade Crossfade", l.partition)
	}
	return fmt.Sprintf("%s is stopped: %s. Send them again if a copy exists; to go on from offset %d, restart with `tracker serve --accept-lost-offsets`",
		l.partition, l.what(), l.held.First)
}

func (l lostOffsets) what() string {
	if !l.from.isIn(l.partition) {
		return fmt.Sprintf("the topic was recreated or cut short, and any records that it held from offset %d on are gone", l.from.offset)
	}
	return fmt.Sprintf("offsets %d to %d were deleted before they were stored", l.from.offset, l.held.First-1)
}

// AcceptLostOffsets lets each stopped partition resume at its first remaining offset. Call it before Consume.
// It covers a partition only until this process has read from it, so a later loss stops the partition again.
func (c *Client) AcceptLostOffsets() { c.history.acceptLoss = true }

// history is what this process knows of partitions across rebalances.
type history struct {
	acceptLoss bool

	mu   sync.Mutex
	read map[wire.TopicPartition]bool
	// last is the latest position in each partition. Kafka deletes the commits along with their topic, and this survives.
	last map[wire.TopicPartition]position
}

// recordLogs remembers the logs that exist, whichever member owns them, so that a recreated topic is noticed.
func (h *history) recordLogs(found wire.Cluster) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for p := range found.Leaders {
		if _, known := h.last[p.TopicPartition]; !known {
			h.last[p.TopicPartition] = positionIn(p, 0)
		}
	}
}

func (h *history) remember(partitions []*ownedPartition) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, owned := range partitions {
		if done := owned.progress(); done.isCommittable() {
			h.last[owned.TopicPartition] = done
		}
	}
}

// resume returns where the group stands in p.
func (h *history) resume(p wire.Partition, commit kafkago.OffsetFetchPartition) position {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch last := h.last[p.TopicPartition]; {
	case commit.CommittedOffset >= 0 && strings.HasPrefix(commit.Metadata, ownPrefix):
		return position{commit.CommittedOffset, commit.Metadata}
	case commit.CommittedOffset >= 0: // set by another tool, such as an operator's reset
		return positionIn(p, commit.CommittedOffset)
	case !last.isIn(p):
		return last
	}
	return noPosition
}

func (h *history) markRead(p wire.Partition) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.read[p.TopicPartition] = true
}

func (h *history) acceptsLoss(p wire.Partition) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.acceptLoss && !h.read[p.TopicPartition]
}
