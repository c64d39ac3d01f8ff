package kafka

import (
	"encoding/hex"
	"fmt"
	"strings"
	"sync"

	kafkago "github.com/segmentio/kafka-go"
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
	// vanishedLog matches no log. It marks an offset that was past the end, which new records would hide.
	vanishedLog = logPrefix + "vanished"
)

// nowhere is the position in a partition that the group has not read.
var nowhere = position{offset: -1}

// newer reports whether a later release committed p. Such a position is neither followed nor overwritten.
func (p position) newer() bool {
	return strings.HasPrefix(p.log, ownPrefix) && !strings.HasPrefix(p.log, logPrefix)
}

func (p partition) at(offset int64) position {
	if p.topicID == (topicID{}) {
		return position{offset, ""}
	}
	return position{offset, logPrefix + hex.EncodeToString(p.topicID[:])}
}

// continues reports whether p is the log that from refers to, as far as the broker lets one tell.
func (p partition) continues(from position) bool {
	if p.topicID == (topicID{}) || from.log == "" {
		return from.log != vanishedLog
	}
	return from == p.at(from.offset)
}

// slot is a partition as the group knows it: by name alone.
type slot struct {
	topic string
	index int32
}

func (p partition) slot() slot { return slot{p.topic, p.index} }

// lostOffsets stops a partition whose next records no longer exist, or cannot be told.
type lostOffsets struct {
	partition partition
	from      position
	held      span
}

func (l lostOffsets) Error() string {
	if l.from.newer() {
		return fmt.Sprintf("%s is stopped: its offset was committed in a format that is newer than this release, so upgrade Crossfade", l.partition)
	}
	return fmt.Sprintf("%s is stopped: %s. Send them again if a copy exists; to go on from offset %d, restart with `tracker serve --accept-lost-offsets`",
		l.partition, l.what(), l.held.first)
}

func (l lostOffsets) what() string {
	if !l.partition.continues(l.from) {
		return fmt.Sprintf("the topic was recreated or cut short, and any records that it held from offset %d on are gone", l.from.offset)
	}
	return fmt.Sprintf("offsets %d to %d were deleted before they were stored", l.from.offset, l.held.first-1)
}

// AcceptLostOffsets is the operator's go-ahead to resume each stopped partition at its first remaining offset.
// Call it before Consume. It covers a partition only until this process has read from it, so a later loss stops it again.
func (c *Client) AcceptLostOffsets() {
	c.history.mu.Lock()
	defer c.history.mu.Unlock()
	c.history.acceptLoss = true
}

// history is what this process knows of partitions across rebalances.
type history struct {
	mu         sync.Mutex
	acceptLoss bool
	read       map[slot]bool
	// last outlives the commits, which Kafka deletes along with their topic.
	last map[slot]position
}

// notice records the logs that exist, whichever member owns them.
func (h *history) notice(found cluster) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for p := range found.leaders {
		if _, known := h.last[p.slot()]; !known {
			h.last[p.slot()] = p.at(0)
		}
	}
}

func (h *history) remember(claims []*claim) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, claim := range claims {
		if done := claim.progress(); done != nowhere && !done.newer() {
			h.last[claim.slot()] = done
		}
	}
}

// resume returns where the group stands in p.
func (h *history) resume(p partition, commit kafkago.OffsetFetchPartition) position {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch last := h.last[p.slot()]; {
	case commit.CommittedOffset >= 0 && strings.HasPrefix(commit.Metadata, ownPrefix):
		return position{commit.CommittedOffset, commit.Metadata}
	case commit.CommittedOffset >= 0: // set by another tool, such as an operator's reset
		return p.at(commit.CommittedOffset)
	case !p.continues(last):
		return last
	}
	return nowhere
}

func (h *history) markRead(p partition) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.read[p.slot()] = true
}

func (h *history) acceptsLoss(p partition) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.acceptLoss && !h.read[p.slot()]
}
