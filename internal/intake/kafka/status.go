package kafka

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
)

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
	claims, joined := c.board.owned()
	status := Status{Joined: joined, Partitions: make([]PartitionStatus, len(claims)), DeadLetters: c.deadLetters.Load(), Problems: c.board.list()}
	for i, claim := range claims {
		status.Partitions[i] = claim.status()
		status.Lag += status.Partitions[i].Lag
	}
	slices.SortFunc(status.Partitions, func(a, b PartitionStatus) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return status
}

// board is where the consumer's goroutines post what Status shows.
type board struct {
	log *slog.Logger

	mu       sync.Mutex
	joined   bool
	claims   []*claim
	problems map[string]string // by subject
}

func (b *board) own(claims []*claim, joined bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.claims, b.joined = claims, joined
}

func (b *board) owned() (claims []*claim, joined bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.claims, b.joined
}

// report sets the problem with a subject, or clears it if err is nil. It logs only a problem's start and end.
func (b *board) report(subject string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, known := b.problems[subject]
	if err == nil {
		if known {
			b.log.Info("a Kafka problem is over", "subject", subject)
		}
		delete(b.problems, subject)
		return
	}
	if !known {
		b.log.Warn("a Kafka problem began", "subject", subject, "error", err)
	}
	b.problems[subject] = err.Error()
}

// forget drops a problem that this process no longer watches, and that may not be over.
func (b *board) forget(subject string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.problems, subject)
}

func (b *board) list() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	problems := slices.AppendSeq([]string{}, maps.Values(b.problems))
	slices.Sort(problems)
	return problems
}
