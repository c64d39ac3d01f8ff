package ingest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/frequent"
)

const (
	// warnInterval is the least time between two warnings about a failing store.
	warnInterval = 10 * time.Second
	// stallAfter is how long events may wait while none is stored, before that is reported.
	stallAfter = 5 * time.Second
	watchEvery = time.Second
)

// Stats describes a pipeline. Its counts start at New.
type Stats struct {
	Written        int64 `json:"written"` // events, repeats included
	FailedAttempts int64 `json:"failed_attempts"`
	PendingBytes   int64 `json:"pending_bytes"`
	// Stalled is how long events have waited since one was last stored. It is zero while that is brief, or none waits.
	Stalled time.Duration `json:"-"`
	// Failure is the error of the latest attempt, and empty if that attempt succeeded.
	Failure      string    `json:"failure,omitempty"`
	FailingSince time.Time `json:"failing_since,omitzero"`
	HotUsers     []HotUser `json:"hot_users,omitempty"` // the busiest first
}

// Stats returns the current figures. It is cheap.
func (p *Pipeline) Stats() Stats {
	m := &p.meter
	stats := Stats{Written: p.Written(), PendingBytes: m.pendingBytes.Load(), HotUsers: p.hot.top()}
	m.mu.Lock()
	defer m.mu.Unlock()
	stats.FailedAttempts = m.failedAttempts
	if m.waited >= stallAfter && stats.PendingBytes > 0 {
		stats.Stalled = m.waited
	}
	if m.failure != nil {
		stats.Failure, stats.FailingSince = m.failure.Error(), m.failingSince
	}
	return stats
}

// Written returns Stats.Written alone.
func (p *Pipeline) Written() int64 { return p.meter.written.Load() }

// meter counts and logs the outcomes of attempts.
type meter struct {
	log          *slog.Logger
	pendingBytes atomic.Int64
	written      atomic.Int64

	mu             sync.Mutex
	failedAttempts int64
	failure        error
	failingSince   time.Time
	warnedAt       time.Time
	// waited adds up, since the last success, the time for which events were pending. So a stall is noticed even
	// if each submitter gives up before an attempt has failed.
	waited time.Duration
}

// checkStall runs every watchEvery, to notice a store that neither accepts a write nor fails it.
func (m *meter) checkStall(context.Context) error {
	if m.pendingBytes.Load() == 0 {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waited += watchEvery
	if m.waited >= stallAfter && m.failure == nil && time.Since(m.warnedAt) >= warnInterval {
		m.warnedAt = time.Now()
		m.log.Warn("events are waiting, and no write has finished", "for", m.waited)
	}
	return nil
}

func (m *meter) succeeded(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure != nil && !m.warnedAt.Before(m.failingSince) {
		m.log.Info("writes succeed again", "after", time.Since(m.failingSince).Round(time.Millisecond))
	} else if m.waited >= stallAfter {
		m.log.Info("writes succeed again", "after", m.waited)
	}
	m.waited = 0
	m.written.Add(int64(count))
	m.failure = nil
}

func (m *meter) failed(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.failure == nil {
		m.failingSince = now
	}
	m.failure = err
	m.failedAttempts++
	if now.Sub(m.warnedAt) >= warnInterval {
		m.warnedAt = now
		m.log.Warn("a write failed and will be retried", "error", err, "since", m.failingSince)
	}
}

// explain adds the store's latest error to the reason why a submitter stopped waiting.
func (m *meter) explain(cause error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure == nil {
		return cause
	}
	return fmt.Errorf("%w; the last write failed: %w", cause, m.failure)
}

const (
	sampleEvery = 32 // events, on average
	hotCounters = 64 // so a user is noticed from about one event in 64
	hotPeriod   = 30 * time.Second
	minSamples  = 8 // fewer may be chance
	maxHotUsers = 5
)

// HotUser is a user who sent many of the events of the last minute or so. The figures are estimates from a sample.
type HotUser struct {
	UserID string  `json:"user_id"`
	Events int64   `json:"events"`
	Share  float64 `json:"share"` // of all events, from 0 to 1
}

// hotUsers finds the most frequent users of this period and the one before, in constant memory.
type hotUsers struct {
	mu                sync.Mutex
	skip              int // events until the next sample
	started           time.Time
	current, previous tally
}

// tally is the samples of one period.
type tally struct {
	samples int64
	counts  frequent.Counts[string]
}

func (h *hotUsers) sample(batch []events.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rotate()
	// The stride is random, so that a periodic pattern in the traffic does not bias the sample.
	for ; h.skip < len(batch); h.skip += 1 + rand.IntN(2*sampleEvery-1) {
		h.current.samples++
		h.current.counts.Add(strings.Clone(batch[h.skip].UserID), hotCounters) // the id may share its memory with a large event
	}
	h.skip -= len(batch)
}

func (h *hotUsers) rotate() {
	age := time.Since(h.started)
	if age < hotPeriod {
		return
	}
	h.previous, h.current = h.current, tally{counts: map[string]int64{}}
	h.started = time.Now()
	if age >= 2*hotPeriod {
		h.previous = tally{}
	}
}

func (h *hotUsers) top() []HotUser {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rotate()
	counts := maps.Clone(h.current.counts)
	for user, count := range h.previous.counts {
		counts[user] += count
	}
	var hot []HotUser
	for user, count := range counts {
		if count >= minSamples {
			hot = append(hot, HotUser{user, count * sampleEvery, float64(count) / float64(h.current.samples+h.previous.samples)})
		}
	}
	slices.SortFunc(hot, func(a, b HotUser) int {
		return cmp.Or(cmp.Compare(b.Events, a.Events), cmp.Compare(a.UserID, b.UserID))
	})
	return hot[:min(len(hot), maxHotUsers)]
}
